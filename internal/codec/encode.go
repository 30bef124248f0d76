package codec

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"
)

// cycleDepth is where the search for cycles begins. Shallow values do not pay
// for it, and a cycle gets there soon enough.
const cycleDepth = 32

// An encoder writes one value. Every reflect.Value that it is given is addressable.
type encoder struct {
	buf   []byte
	limit int // of len(buf)
	depth int
	path  map[reference]bool // the references being followed, from cycleDepth on
}

type reference struct {
	typ     reflect.Type
	address uintptr
	length  int
}

func (s *schema) append(buf []byte, v reflect.Value) ([]byte, error) {
	e := encoder{buf: buf, limit: len(buf) + MaxSize}
	if err := e.value(s.root, v); err != nil {
		return nil, fmt.Errorf("codec: cannot store this %v exactly: %w", s.root.typ, err)
	}
	return e.buf, nil
}

func (e *encoder) value(p *plan, v reflect.Value) (err error) {
	switch p.kind {
	case reflect.Bool:
		e.flag(v.Bool())
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		e.int(v.Int())
	case reflect.Uint8:
		e.buf = append(e.buf, byte(v.Uint()))
	case reflect.Uint, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		e.uint(v.Uint())
	case reflect.Float32:
		f := float32(v.Float())
		if math.IsNaN(v.Float()) {
			f = *pointerTo[float32](v) // the trip through float64 may change a NaN's bits
		}
		e.float32(f)
	case reflect.Float64:
		e.float64(v.Float())
	case reflect.Complex64:
		c := *pointerTo[complex64](v)
		e.float32(real(c))
		e.float32(imag(c))
	case reflect.Complex128:
		e.float64(real(v.Complex()))
		e.float64(imag(v.Complex()))
	case reflect.String:
		if v.Len() > MaxSize {
			return errLarge
		}
		e.string(v.String())
	case reflect.Array:
		if v.Len() == 0 {
			e.flag(false)
		}
		err = e.elements(p.elem, v)
	case reflect.Struct:
		err = e.fields(p, v)
	case kindTime:
		err = e.time(*v.Addr().Interface().(*time.Time))
	case kindOpaque:
		err = e.opaque(v)
	default:
		err = e.reference(p, v)
	}
	if err == nil && len(e.buf) > e.limit {
		return errLarge
	}
	return err
}

func (e *encoder) fields(p *plan, v reflect.Value) error {
	if len(p.fields) == 0 {
		e.flag(false) // nothing is free, so the input's length bounds a decoder's work
	}
	for _, f := range p.fields {
		if err := e.value(f.plan, v.Field(f.index)); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) elements(elem *plan, v reflect.Value) error {
	if v.Len() > MaxSize {
		return errLarge
	}
	if elem.kind == reflect.Uint8 {
		e.buf = append(e.buf, v.Bytes()...)
		return nil
	}
	for i := range v.Len() {
		if err := e.value(elem, v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

// reference writes a pointer, slice, map or interface.
func (e *encoder) reference(p *plan, v reflect.Value) error {
	if v.IsNil() {
		e.uint(0)
		return nil
	}
	if e.depth == MaxDepth {
		return errDeep
	}
	if e.depth >= cycleDepth && p.kind != reflect.Interface {
		ref := reference{typ: p.typ, address: v.Pointer()}
		if p.kind == reflect.Slice {
			ref.length = v.Len()
		}
		if e.path[ref] {
			return errCycle
		}
		if e.path == nil {
			e.path = map[reference]bool{}
		}
		e.path[ref] = true
		defer delete(e.path, ref)
	}
	e.depth++
	defer func() { e.depth-- }()

	switch p.kind {
	case reflect.Pointer:
		e.uint(1)
		return e.value(p.elem, v.Elem())
	case reflect.Slice:
		e.uint(uint64(v.Len()) + 1)
		return e.elements(p.elem, v)
	case reflect.Map:
		e.uint(uint64(v.Len()) + 1)
		return e.pairs(p, v)
	default:
		return e.dynamic(v.Elem())
	}
}

func (e *encoder) pairs(p *plan, v reflect.Value) error {
	key, elem := reflect.New(p.key.typ).Elem(), reflect.New(p.elem.typ).Elem()
	for it := v.MapRange(); it.Next(); {
		key.SetIterKey(it)
		elem.SetIterValue(it)
		start := len(e.buf)
		if err := e.value(p.key, key); err != nil {
			return err
		}
		if p.key.identity {
			again := reflect.New(p.key.typ).Elem()
			if decode(e.buf[start:], p.key, again) != nil || !again.Equal(key) {
				return fmt.Errorf("a key of a %v would not equal its copy", p.typ)
			}
		}
		if err := e.value(p.elem, elem); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) dynamic(held reflect.Value) error {
	t := held.Type()
	index := slices.Index(dynamicTypes, t)
	if index < 0 {
		return fmt.Errorf("an interface holds a %v, which a reader could not rebuild; use a concrete type or set a Codec", t)
	}
	s, err := schemaOf(t)
	if err != nil {
		return err
	}
	v := reflect.New(t).Elem()
	v.Set(held)
	e.uint(uint64(index))
	return e.value(s.root, v)
}

func (e *encoder) flag(set bool) {
	var b byte
	if set {
		b = 1
	}
	e.buf = append(e.buf, b)
}

func (e *encoder) int(n int64)   { e.buf = binary.AppendVarint(e.buf, n) }
func (e *encoder) uint(n uint64) { e.buf = binary.AppendUvarint(e.buf, n) }

func (e *encoder) float32(f float32) {
	e.buf = binary.LittleEndian.AppendUint32(e.buf, math.Float32bits(f))
}

func (e *encoder) float64(f float64) {
	e.buf = binary.LittleEndian.AppendUint64(e.buf, math.Float64bits(f))
}

func (e *encoder) string(s string) {
	e.uint(uint64(len(s)))
	e.buf = append(e.buf, s...)
}

// pointerTo returns the address of v, whose underlying type is T.
func pointerTo[T any](v reflect.Value) *T {
	return v.Addr().Convert(reflect.TypeFor[*T]()).Interface().(*T)
}
