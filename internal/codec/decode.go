package codec

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"time"
)

// A decoder reads one value into an addressable zero value. After the first
// error every read yields zero, so that only loops need to check.
type decoder struct {
	data []byte
	err  error
	// credit is the input not yet promised to something allocated. Comparing a
	// length with the bytes left would not do: each of many nested slices could
	// claim the same bytes.
	credit int
	depth  int
}

func (s *schema) decode(data []byte, v reflect.Value) error {
	if err := decode(data, s.root, v); err != nil {
		return fmt.Errorf("codec: reading a %v: %w", s.root.typ, err)
	}
	return nil
}

func decode(data []byte, p *plan, v reflect.Value) error {
	if len(data) > MaxSize {
		return errLarge
	}
	d := decoder{data: data, credit: len(data)}
	d.value(p, v)
	d.require(len(d.data) == 0)
	return d.err
}

func (d *decoder) value(p *plan, v reflect.Value) {
	switch p.kind {
	case reflect.Bool:
		b := d.byte()
		d.require(b <= 1)
		v.SetBool(b == 1)
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		n := d.int()
		d.require(!v.OverflowInt(n))
		v.SetInt(n)
	case reflect.Uint8:
		v.SetUint(uint64(d.byte()))
	case reflect.Uint, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		n := d.uint()
		d.require(!v.OverflowUint(n))
		v.SetUint(n)
	case reflect.Float32:
		if f := d.float32(); math.IsNaN(float64(f)) {
			*pointerTo[float32](v) = f
		} else {
			v.SetFloat(float64(f))
		}
	case reflect.Float64:
		v.SetFloat(d.float64())
	case reflect.Complex64:
		*pointerTo[complex64](v) = complex(d.float32(), d.float32())
	case reflect.Complex128:
		v.SetComplex(complex(d.float64(), d.float64()))
	case reflect.String:
		v.SetString(d.string())
	case reflect.Array:
		d.require(v.Len() > 0 || d.byte() == 0)
		d.elements(p.elem, v)
	case reflect.Struct:
		d.require(len(p.fields) > 0 || d.byte() == 0)
		for _, f := range p.fields {
			d.value(f.plan, v.Field(f.index))
		}
	case kindTime:
		*v.Addr().Interface().(*time.Time) = d.time()
	case kindOpaque:
		d.opaque(v)
	default:
		d.reference(p, v)
	}
}

func (d *decoder) elements(elem *plan, v reflect.Value) {
	if elem.kind == reflect.Uint8 {
		copy(v.Bytes(), d.take(uint64(v.Len())))
		return
	}
	for i := 0; i < v.Len() && d.err == nil; i++ {
		d.value(elem, v.Index(i))
	}
}

// reference reads a pointer, slice, map or interface.
func (d *decoder) reference(p *plan, v reflect.Value) {
	head := d.uint()
	if head == 0 {
		return
	}
	if d.depth == MaxDepth {
		d.fail(errDeep)
		return
	}
	d.depth++
	switch p.kind {
	case reflect.Pointer:
		if d.require(head == 1) && d.claim(1, p.elem.least) {
			v.Set(reflect.New(p.elem.typ))
			d.value(p.elem, v.Elem())
		}
	case reflect.Slice:
		if head == 1 {
			v.Set(reflect.MakeSlice(p.typ, 0, 0))
		} else if d.claim(head-1, p.elem.least) {
			v.Grow(int(head - 1)) // unlike MakeSlice, it allocates no header
			v.SetLen(int(head - 1))
			d.elements(p.elem, v)
		}
	case reflect.Map:
		if d.claim(head-1, p.key.least+p.elem.least) {
			d.pairs(p, v, int(head-1))
		}
	default:
		d.dynamic(v, head)
	}
	d.depth--
}

func (d *decoder) pairs(p *plan, v reflect.Value, n int) {
	v.Set(reflect.MakeMapWithSize(p.typ, n))
	if n == 0 {
		return
	}
	key, elem := reflect.New(p.key.typ).Elem(), reflect.New(p.elem.typ).Elem()
	for range n {
		key.SetZero()
		elem.SetZero()
		d.value(p.key, key)
		d.value(p.elem, elem)
		if !d.require(!p.key.identity || key.Comparable()) {
			return
		}
		v.SetMapIndex(key, elem)
	}
	d.require(v.Len() == n)
}

func (d *decoder) dynamic(v reflect.Value, index uint64) {
	if !d.require(index < uint64(len(dynamicTypes)) && dynamicTypes[index].AssignableTo(v.Type())) {
		return
	}
	s, err := schemaOf(dynamicTypes[index])
	if err != nil {
		d.fail(err)
		return
	}
	held := reflect.New(s.root.typ).Elem()
	d.value(s.root, held)
	v.Set(held)
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err, d.data = err, nil
	}
}

// require fails unless ok, and reports whether all is still well.
func (d *decoder) require(ok bool) bool {
	if !ok {
		d.fail(errInvalid)
	}
	return d.err == nil
}

// claim reports whether the input can still hold n values of at least size bytes.
func (d *decoder) claim(n uint64, size int) bool {
	if n > uint64(d.credit/size) {
		d.fail(errShort)
		return false
	}
	d.credit -= int(n) * size
	return true
}

func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.data)) {
		d.fail(errShort)
		return nil
	}
	taken := d.data[:n]
	d.data = d.data[n:]
	return taken
}

func (d *decoder) byte() byte {
	if b := d.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (d *decoder) uint() uint64 {
	n, size := binary.Uvarint(d.data)
	d.skipVarint(size)
	return n
}

func (d *decoder) int() int64 {
	n, size := binary.Varint(d.data)
	d.skipVarint(size)
	return n
}

func (d *decoder) skipVarint(size int) {
	if size == 0 {
		d.fail(errShort)
	} else if d.require(size > 0) {
		d.data = d.data[size:]
	}
}

func (d *decoder) float32() float32 {
	var b [4]byte
	copy(b[:], d.take(4))
	return math.Float32frombits(binary.LittleEndian.Uint32(b[:]))
}

func (d *decoder) float64() float64 {
	var b [8]byte
	copy(b[:], d.take(8))
	return math.Float64frombits(binary.LittleEndian.Uint64(b[:]))
}

func (d *decoder) string() string { return string(d.take(d.uint())) }
