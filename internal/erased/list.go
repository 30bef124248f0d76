package erased

import (
	"math/bits"
	"reflect"
	"unsafe"
)

// chunkBytes is about the size of a List's chunks.
const chunkBytes = 2 << 10

// A List is a sequence of variables. They lie in chunks, so adding to a long one never copies it.
type List struct {
	typ    *Type
	shift  int // a chunk has 1<<shift variables
	chunks []unsafe.Pointer
	len    int
}

// NewList returns an empty list.
func (t *Type) NewList() List {
	return List{typ: t, shift: bits.Len(uint(chunkBytes/max(t.size, wordSize)) / 2)}
}

// Len returns the number of variables.
func (l *List) Len() int { return l.len }

// At returns the i'th variable.
func (l *List) At(i int) Ptr {
	return Ptr{unsafe.Add(l.chunks[i>>l.shift], uintptr(i&(1<<l.shift-1))*l.typ.size)}
}

// Add returns a new variable, which has the zero value.
func (l *List) Add() Ptr {
	if l.len>>l.shift == len(l.chunks) {
		l.chunks = append(l.chunks, reflect.MakeSlice(reflect.SliceOf(l.typ.holder), 1<<l.shift, 1<<l.shift).UnsafePointer())
	}
	l.len++
	return l.At(l.len - 1)
}

// Reset empties the list, and keeps its memory.
func (l *List) Reset() {
	for i := range l.len {
		l.typ.Clear(l.At(i))
	}
	l.len = 0
}

// IsSmall reports whether the list has so little memory that it is worth keeping for later use.
func (l *List) IsSmall() bool { return len(l.chunks) <= 1 }
