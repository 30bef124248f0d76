package heapsize

import (
	"reflect"
	"sync"
	"time"
	"unsafe"
)

// A shape is what weighing needs to know of a type. It is worked out once, and never changes.
type shape struct {
	typ      reflect.Type
	size     uintptr
	pointers bool  // the collector scans it
	refs     []ref // those of nested structs included
	flat     bool  // it has at most maxFlat refs, and they lead to no others but in a time zone
	direct   bool  // an interface holds the value itself, not a pointer to a box
	isError  bool  // it, or a pointer to it, is an error
	isString bool
	isBytes  bool
	strings  bool // a string lies directly in it

	notPlain func() *NotPlainError // nil for a plain type; found late, since few shapes are asked
}

const maxFlat = 16

// A ref is a place in a value that may point to the heap.
type ref struct {
	kind   refKind
	offset uintptr
	count  int           // the length of an array
	path   string        // of the field, for errors
	to     func() *shape // the element, or the map itself; found late, since a type may lead to itself
}

type refKind uint8

const (
	stringRef        refKind = iota
	sliceRef                 // to is the element
	pointerRef               // to is the target
	arrayRef                 // an array whose elements have refs
	mapRef                   // to is the map
	anyRef                   // an interface without methods
	interfaceRef             // one with methods
	errorRef                 // one of type error
	timeRef                  // a time.Time
	zoneRef                  // a *time.Location
	atomicPointerRef         // to is the target
	atomicValueRef
)

var (
	shapes sync.Map // reflect.Type to *shape

	errorType = reflect.TypeFor[error]()
	timeType  = reflect.TypeFor[time.Time]()
	zoneType  = reflect.TypeFor[time.Location]()
)

func shapeOf(t reflect.Type) *shape {
	known, ok := shapes.Load(t)
	if !ok {
		known, _ = shapes.LoadOrStore(t, newShape(t))
	}
	return known.(*shape)
}

func newShape(t reflect.Type) *shape {
	s := &shape{typ: t, size: t.Size(), pointers: hasPointers(t), flat: true}
	s.isError = t.Implements(errorType) || reflect.PointerTo(t).Implements(errorType)
	s.isString = t.Kind() == reflect.String
	s.isBytes = t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
	s.notPlain = sync.OnceValue(func() *NotPlainError { return findLock(t) })
	if s.pointers && s.size == wordSize {
		zero := reflect.Zero(t).Interface()
		s.direct = *dataWord(unsafe.Pointer(&zero)) == nil
	}
	s.addRefs(t, 0, "")
	s.flat = s.flat && len(s.refs) <= maxFlat
	return s
}

// addRefs adds the refs of a part of s, of type t, that lies at offset.
func (s *shape) addRefs(t reflect.Type, offset uintptr, path string) {
	if !hasPointers(t) || isShared(t) {
		return
	}
	add := func(kind refKind, to reflect.Type, flat bool) {
		r := ref{kind: kind, offset: offset, path: path, to: sync.OnceValue(func() *shape { return shapeOf(to) })}
		if kind == arrayRef {
			r.count = t.Len()
		}
		s.refs = append(s.refs, r)
		s.flat = s.flat && flat
	}
	switch kind := t.Kind(); {
	case kind == reflect.String:
		add(stringRef, nil, true)
		s.strings = true
	case kind == reflect.Slice:
		add(sliceRef, t.Elem(), !hasPointers(t.Elem()))
	case kind == reflect.Pointer && t.Elem() == zoneType:
		add(zoneRef, zoneType, true)
	case kind == reflect.Pointer && !isShared(t.Elem()):
		add(pointerRef, t.Elem(), !hasPointers(t.Elem()))
	case kind == reflect.Array:
		add(arrayRef, t.Elem(), false)
		s.strings = s.strings || shapeOf(t.Elem()).strings
	case kind == reflect.Map:
		add(mapRef, t, false)
	case t == errorType:
		add(errorRef, nil, false)
	case kind == reflect.Interface && t.NumMethod() == 0:
		add(anyRef, nil, false)
	case kind == reflect.Interface:
		add(interfaceRef, nil, false)
	case kind == reflect.Struct && t.ConvertibleTo(timeType):
		add(timeRef, zoneType, true)
	case isAtomicPointer(t):
		add(atomicPointerRef, atomicTarget(t), false)
	case kind == reflect.Struct && t.ConvertibleTo(atomicValueType):
		add(atomicValueRef, nil, false)
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if !isLeftOut(field) {
				s.addRefs(field.Type, offset+field.Offset, fieldPath(path, t, field))
			}
		}
	}
}

// mayBeGuarded reports whether a lock that the shape leads to may be guarding its fields.
func (s *shape) mayBeGuarded() bool { return s.typ.Kind() == reflect.Struct && s.notPlain() != nil }

func hasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return t.Len() > 0 && hasPointers(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if hasPointers(field.Type) {
				return true
			}
		}
		return false
	default:
		return t.Kind() > reflect.Complex128 // the kinds up to here are booleans and numbers
	}
}
