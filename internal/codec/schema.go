package codec

import (
	"fmt"
	"reflect"
	"sync"
	"time"
)

var (
	anyType  = reflect.TypeFor[any]()
	timeType = reflect.TypeFor[time.Time]()
)

// dynamicTypes are the types that an interface may hold: a reader cannot make a
// type from its name, so it has to know them all. Their positions are stored
// data. Only ever append.
var dynamicTypes = []reflect.Type{
	anyType, // stands for nil
	reflect.TypeFor[bool](),
	reflect.TypeFor[string](),
	reflect.TypeFor[int](),
	reflect.TypeFor[int8](),
	reflect.TypeFor[int16](),
	reflect.TypeFor[int32](),
	reflect.TypeFor[int64](),
	reflect.TypeFor[uint](),
	reflect.TypeFor[uint8](),
	reflect.TypeFor[uint16](),
	reflect.TypeFor[uint32](),
	reflect.TypeFor[uint64](),
	reflect.TypeFor[float32](),
	reflect.TypeFor[float64](),
	timeType,
	reflect.TypeFor[time.Duration](),
	reflect.TypeFor[[]byte](),
	reflect.TypeFor[[]string](),
	reflect.TypeFor[[]int](),
	reflect.TypeFor[[]int64](),
	reflect.TypeFor[[]float64](),
	reflect.TypeFor[[]any](),
	reflect.TypeFor[map[string]string](),
	reflect.TypeFor[map[string]int](),
	reflect.TypeFor[map[string]any](),
}

// A schema is all that is known about one top-level type.
type schema struct {
	root        *plan
	fingerprint uint64
	err         error // why the type cannot be stored
}

// A plan says how to encode one type. Plans of recursive types form cycles.
type plan struct {
	typ       reflect.Type
	kind      reflect.Kind // or kindTime, or kindOpaque
	key, elem *plan
	fields    []field
	least     int  // no value takes fewer bytes; at least 1
	identity  bool // see HasIdentity
}

type field struct {
	index int
	*plan
}

const (
	kindTime   = reflect.UnsafePointer + 1 + iota
	kindOpaque // stored by the type's own methods
)

var schemas sync.Map // reflect.Type to *schema

func schemaOf(t reflect.Type) (*schema, error) {
	cached, ok := schemas.Load(t)
	if !ok {
		cached, _ = schemas.LoadOrStore(t, newSchema(t))
	}
	s := cached.(*schema)
	return s, s.err
}

func newSchema(t reflect.Type) *schema {
	var b builder
	root, err := b.plan(t)
	if err != nil {
		return &schema{err: fmt.Errorf("codec: cannot store %v exactly: %w", t, err)}
	}
	opaque := map[reflect.Type]bool{}
	for _, p := range b.plans {
		p.least = p.leastSize()
		p.identity = HasIdentity(p.typ)
		opaque[p.typ] = p.kind == kindOpaque
	}
	return &schema{root: root, fingerprint: fingerprint(t, opaque)}
}

type builder struct {
	plans []*plan // in the order begun, so that a failed attempt can be cut off
}

// plan prefers a type's structure to its methods, which may well be lossy.
func (b *builder) plan(t reflect.Type) (*plan, error) {
	for _, p := range b.plans {
		if p.typ == t {
			return p, nil
		}
	}
	p := &plan{typ: t, kind: t.Kind()}
	b.plans = append(b.plans, p)
	begun := len(b.plans)
	err := b.fill(p)
	if err != nil && firstMethod(t) != 0 {
		b.plans = b.plans[:begun]
		*p = plan{typ: t, kind: kindOpaque}
		return p, nil
	}
	return p, err
}

func (b *builder) fill(p *plan) (err error) {
	switch t := p.typ; p.kind {
	case reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return fmt.Errorf("a %v has no meaning outside this process", t)
	case reflect.Map:
		if p.key, err = b.plan(t.Key()); err == nil {
			p.elem, err = b.plan(t.Elem())
		}
	case reflect.Pointer, reflect.Slice, reflect.Array:
		p.elem, err = b.plan(t.Elem())
	case reflect.Struct:
		if t == timeType {
			p.kind = kindTime
			return nil
		}
		return b.fillStruct(p)
	}
	return err
}

func (b *builder) fillStruct(p *plan) error {
	for i := range p.typ.NumField() {
		f := p.typ.Field(i)
		if f.Name == "_" {
			continue
		}
		if !visible(f) {
			return unexported(p.typ, f)
		}
		fp, err := b.plan(f.Type)
		if err != nil {
			return fmt.Errorf("field %s: %w", f.Name, err)
		}
		if !f.IsExported() && fp.kind != reflect.Struct {
			return unexported(p.typ, f) // reflect will not call its methods
		}
		p.fields = append(p.fields, field{i, fp})
	}
	return nil
}

// visible reports whether f is exported, or is an embedded struct, whose own
// exported fields are within reach whatever its name.
func visible(f reflect.StructField) bool {
	return f.IsExported() || f.Anonymous && f.Type.Kind() == reflect.Struct
}

func unexported(t reflect.Type, f reflect.StructField) error {
	return fmt.Errorf("%v has the unexported field %s; export it, add MarshalBinary and UnmarshalBinary, or set a Codec", t, f.Name)
}

func (p *plan) leastSize() int {
	n := 0
	switch p.kind {
	case reflect.Array:
		n = p.typ.Len() * p.elem.leastSize()
	case reflect.Struct:
		for _, f := range p.fields {
			n += f.leastSize()
		}
	}
	return max(n, 1)
}

// HasIdentity reports whether == on a t may compare addresses, so that a
// faithful copy of a key can still be another key.
func HasIdentity(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Interface, reflect.Chan, reflect.UnsafePointer:
		return true
	case reflect.Array:
		return HasIdentity(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if HasIdentity(f.Type) {
				return true
			}
		}
	}
	return false
}
