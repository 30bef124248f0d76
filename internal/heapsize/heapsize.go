// Package heapsize tells how much heap a Go value keeps alive, as the allocator counts it.
//
// Reflection turns each type, once, into a shape: a list of its refs, the places that may point to
// the heap. Weighing a value follows the refs and notes the span of addresses behind each. Spans that
// overlap are one object, which is charged once.
//
// Only plain types are read in full: those from which no lock or channel can be reached.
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
func Of[T any]() int64 { return OfType(reflect.TypeFor[T]()) }

// OfType is Of for a type that is known only at run time.
func OfType(t reflect.Type) int64 { return Alloc(int64(t.Size()), hasPointers(t)) }

// A Weigher weighs values of one type. Its methods take a pointer to such a value, and do not keep it.
//
// It may give another result for the same value later, so the caller must keep the weight that it charged.
type Weigher struct{ shape *shape }

// For returns the Weigher of a type.
func For(t reflect.Type) Weigher { return Weigher{shapeOf(t)} }

// Check returns nil if the type is plain.
func (w Weigher) Check() *NotPlainError { return w.shape.notPlain() }

// Weigh returns the heap that the value at p points to. The type must have passed Check. If an interface
// holds something that is not plain, Weigh reads none of that, and says so.
func (w Weigher) Weigh(p unsafe.Pointer) (int64, *NotPlainError) { return weigh(w.shape, p, strict) }

// Adopt is CopyStrings and then Weigh.
func (w Weigher) Adopt(p unsafe.Pointer) (int64, *NotPlainError) {
	if len(w.shape.refs) == 0 {
		return 0, nil
	}
	w.CopyStrings(p)
	return w.Weigh(p)
}

// Shallow is Weigh for a value of any type, which may point to what other goroutines are changing. It
// reads the value, its strings and the errors in it. Other pointers and slices count for the object that
// they point to, which is not read, and maps for nothing.
func (w Weigher) Shallow(p unsafe.Pointer) int64 {
	bytes, _ := weigh(w.shape, p, shallow)
	return bytes
}

// Unboxed returns what the Weigher of the type of v would, except that it refuses nothing: from a struct
// that is not plain onward, it only skims.
func Unboxed(v any) int64 {
	if v == nil {
		return 0
	}
	s, p := shapeOf(reflect.TypeOf(v)), *dataWord(unsafe.Pointer(&v))
	if s.direct {
		word := p
		bytes, _ := weigh(s, unsafe.Pointer(&word), lenient)
		return bytes
	}
	bytes, _ := weigh(s, p, lenient)
	return bytes
}

// Error returns the heap behind an error and those that it wraps. An error may point to anything,
// such as a connection in use, so it is read only as far as Shallow would. No method of it is called.
func Error(err error) int64 { return For(errorType).Shallow(unsafe.Pointer(&err)) }

// weigh returns the heap that the value at base points to. A flat value needs no walker.
func weigh(s *shape, base unsafe.Pointer, r reach) (int64, *NotPlainError) {
	switch {
	case s.isString:
		return Alloc(int64(len(*(*string)(base))), false), nil
	case s.isBytes:
		return Alloc(int64(cap(*(*[]byte)(base))), false), nil
	case !s.flat:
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
			if zone, _ := zoneAt(ref, p); mayBeOwn(zone) {
				return walk(s, base, r)
			}
		}
	}
	return total(spans), nil
}
