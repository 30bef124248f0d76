// Package words copies a value one machine word at a time, with atomic loads and stores, so that a
// reader may copy a value that a writer is changing. That is no data race. The copy may be a mix of
// two values, so the reader must find out by other means whether a write overlapped it, and until
// then must not use it.
//
// A word that holds a pointer is only ever moved as a pointer. So the collector sees every pointer
// at all times, and even a mixed copy points only to live objects.
//
// The safe alternative is a pointer to an immutable value, which costs an allocation for each write
// and makes the collector trace every entry. docs/design.md has the figures.
package words

import (
	"fmt"
	"math/bits"
	"reflect"
	"sync/atomic"
	"unsafe"
)

const wordSize = unsafe.Sizeof(uintptr(0))

// A Layout has a bit set for each word of a T that is a pointer.
type Layout[T any] uint64

// Size returns the bytes of a T. It is a constant in compiled code.
func Size[T any]() uintptr {
	var t *T
	return unsafe.Sizeof(*t)
}

// LayoutOf panics unless a T is made of whole, aligned words, and of at most 64.
func LayoutOf[T any]() Layout[T] {
	t := reflect.TypeFor[T]()
	if uintptr(t.Align()) < wordSize || t.Size() > 64*wordSize {
		panic(fmt.Sprintf("words: cannot copy a %v", t))
	}
	var layout Layout[T]
	eachField(t, 0, func(kind reflect.Kind, offset uintptr) {
		switch kind {
		case reflect.Interface:
			layout |= 3 << (offset / wordSize)
		case reflect.String, reflect.Slice, reflect.Pointer, reflect.UnsafePointer, reflect.Map, reflect.Chan, reflect.Func:
			layout |= 1 << (offset / wordSize)
		}
	})
	return layout
}

// eachField visits the parts of t that are neither structs nor arrays.
func eachField(t reflect.Type, offset uintptr, visit func(kind reflect.Kind, offset uintptr)) {
	switch {
	case t.Size() == 0:
	case t.Kind() == reflect.Struct:
		for field := range t.Fields() {
			eachField(field.Type, offset+field.Offset, visit)
		}
	case t.Kind() == reflect.Array:
		for i := range uintptr(t.Len()) {
			eachField(t.Elem(), offset+i*t.Elem().Size(), visit)
		}
	default:
		visit(t.Kind(), offset)
	}
}

// LoadWord copies the i'th word, if a T has that many. A run of calls with constant indices compiles
// to a plain move for each word, which a loop does not.
func (l Layout[T]) LoadWord(dst, src *T, i uintptr) {
	if i*wordSize >= unsafe.Sizeof(*src) {
		return
	}
	if l>>i&1 != 0 {
		*(*unsafe.Pointer)(unsafe.Add(unsafe.Pointer(dst), i*wordSize)) = atomic.LoadPointer((*unsafe.Pointer)(unsafe.Add(unsafe.Pointer(src), i*wordSize)))
	} else {
		*(*uintptr)(unsafe.Add(unsafe.Pointer(dst), i*wordSize)) = atomic.LoadUintptr((*uintptr)(unsafe.Add(unsafe.Pointer(src), i*wordSize)))
	}
}

// LoadFrom copies the words from the i'th on.
func (l Layout[T]) LoadFrom(dst, src *T, i uintptr) {
	for ; i*wordSize < unsafe.Sizeof(*src); i++ {
		l.LoadWord(dst, src, i)
	}
}

// Load copies every word.
func (l Layout[T]) Load(dst, src *T) {
	l.LoadWord(dst, src, 0)
	l.LoadWord(dst, src, 1)
	l.LoadWord(dst, src, 2)
	l.LoadWord(dst, src, 3)
	l.LoadWord(dst, src, 4)
	l.LoadWord(dst, src, 5)
	l.LoadFrom(dst, src, 6)
}

// Store copies src to dst, which no one else may be writing. It skips the words that are already
// right, since an atomic store costs as much as a lock.
func (l Layout[T]) Store(dst, src *T) { l.StoreStart(dst, src, unsafe.Sizeof(*src)) }

// StoreStart is Store for the words that hold the first so many bytes of a T.
func (l Layout[T]) StoreStart(dst, src *T, bytes uintptr) {
	for offset := uintptr(0); offset < bytes; offset += wordSize {
		to, from := unsafe.Add(unsafe.Pointer(dst), offset), unsafe.Add(unsafe.Pointer(src), offset)
		switch {
		case *(*uintptr)(to) == *(*uintptr)(from):
		case l&1 != 0:
			atomic.StorePointer((*unsafe.Pointer)(to), *(*unsafe.Pointer)(from))
		default:
			atomic.StoreUintptr((*uintptr)(to), *(*uintptr)(from))
		}
		l >>= 1
	}
}

// StoreInt64 is Store for one field. On a 32-bit platform that is two words, and need not be aligned for
// a 64-bit atomic.
func StoreInt64(dst *int64, src int64) {
	to, from := (*[8 / wordSize]uintptr)(unsafe.Pointer(dst)), (*[8 / wordSize]uintptr)(unsafe.Pointer(&src))
	for i := range to {
		atomic.StoreUintptr(&to[i], from[i])
	}
}

// Release sets the pointers of dst to nil, so that what they pointed to can be collected. What is
// left is not a valid T.
func (l Layout[T]) Release(dst *T) {
	for ; l != 0; l &= l - 1 {
		offset := uintptr(bits.TrailingZeros64(uint64(l))) * wordSize
		atomic.StorePointer((*unsafe.Pointer)(unsafe.Add(unsafe.Pointer(dst), offset)), nil)
	}
}
