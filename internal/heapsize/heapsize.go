// Package heapsize tells how much heap a Go value keeps alive, as the allocator counts it.
//
// Reflection turns each type, once, into a shape: a list of its refs, the places that may point to
// the heap. Weighing a value follows the refs and notes the span of addresses behind each. Spans that
// overlap are one object, which is charged once.
//
// Values are read through package unsafe. Package reflect does not give the address of what an
// interface holds, without which the numbers of decoded JSON would count double, and it would move
// each value to the heap to weigh it.
//
// docs/usage.md lists what cannot be seen.
package heapsize

import (
	"reflect"
	"unsafe"
)

// Of returns the heap taken by one T, without what it points to.
func Of[T any]() int64 {
	t := reflect.TypeFor[T]()
	return Alloc(int64(t.Size()), hasPointers(t))
}

// Measurer returns a function that reports the heap that a T points to, or nil if no T points to any.
//
// The function reads all that the value leads to, so nothing may be changing that. It may give
// another result for the same value later, so the caller must keep the weight that it charged.
func Measurer[T any]() func(T) int64 { return measurer[T](deep) }

// Shallow is Measurer for values that may point to what other goroutines are changing. It reads the
// value, its strings and the errors in it. Other pointers and slices count for the object that they
// point to, which is not read, and maps for nothing.
func Shallow[T any]() func(T) int64 { return measurer[T](shallow) }

func measurer[T any](r reach) func(T) int64 {
	s := shapeOf(reflect.TypeFor[T]())
	switch {
	case len(s.refs) == 0:
		return nil
	case s.typ.Kind() == reflect.String:
		return func(v T) int64 { return Alloc(int64(len(*(*string)(unsafe.Pointer(&v)))), false) }
	case s.isBytes():
		return func(v T) int64 { return Alloc(int64(cap(*(*[]byte)(unsafe.Pointer(&v)))), false) }
	default:
		return func(v T) int64 { return weigh(s, unsafe.Pointer(&v), r) }
	}
}

// Unboxed returns what the Measurer of the type of v would.
func Unboxed(v any) int64 {
	if v == nil {
		return 0
	}
	switch s := shapeOf(reflect.TypeOf(v)); {
	case s.typ.Kind() == reflect.String:
		return Alloc(int64(reflect.ValueOf(v).Len()), false)
	case s.isBytes():
		return Alloc(int64(reflect.ValueOf(v).Cap()), false)
	case s.direct:
		return weigh(s, unsafe.Pointer(dataWord(unsafe.Pointer(&v))), deep)
	default:
		return weigh(s, *dataWord(unsafe.Pointer(&v)), deep)
	}
}

// Boxed returns the heap behind an interface that holds v. An error is weighed as Error does.
func Boxed(v any) int64 {
	if err, ok := v.(error); ok {
		return Error(err)
	}
	return walk(shapeOf(reflect.TypeFor[any]()), unsafe.Pointer(&v), deep)
}

// Error returns the heap behind an error and those that it wraps. An error may point to anything,
// such as a connection in use, so it is read only as far as Shallow would. No method of it is called.
func Error(err error) int64 { return walk(shapeOf(errorType), unsafe.Pointer(&err), shallow) }

func (s *shape) isBytes() bool {
	return s.typ.Kind() == reflect.Slice && s.typ.Elem().Kind() == reflect.Uint8
}

// weigh returns the heap that the value at base points to. A flat value needs no walker.
func weigh(s *shape, base unsafe.Pointer, r reach) int64 {
	if !s.flat {
		return walk(s, base, r)
	}
	spans := make([]span, 0, maxFlat)
	for i := range s.refs {
		ref := &s.refs[i]
		p := unsafe.Add(base, ref.offset)
		switch ref.kind {
		case stringRef:
			spans = addString(spans, p)
		case sliceRef:
			first, count := sliceAt(p)
			spans = addSpan(spans, first, uintptr(count)*ref.to().size, false)
		case pointerRef:
			spans = addSpan(spans, *(*unsafe.Pointer)(p), ref.to().size, false)
		default:
			if zone, _ := zoneAt(ref, p); onHeap(unsafe.Pointer(zone)) {
				return walk(s, base, r)
			}
		}
	}
	return total(spans)
}
