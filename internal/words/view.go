package words

import (
	"reflect"
	"unsafe"
)

// View returns b as a string without the allocation of a copy. It is for a call that does not keep the
// string, and during which b does not change.
func View(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// Carve returns the start of a block as n values of a type that has no pointers, and the rest of the
// block. The block must be aligned for the type. It is the only way to have typed arrays outside the heap.
func Carve[T any](block []byte, n int) (values []T, rest []byte) {
	rest = block[uintptr(n)*Size[T]():]
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(block))), n), rest
}

// IsString reports whether a T is a string, under whatever name.
func IsString[T any]() bool { return reflect.TypeFor[T]().Kind() == reflect.String }

// ToString needs IsString. Generic code has no other conversion that takes no time.
func ToString[T any](t T) string { return *(*string)(unsafe.Pointer(&t)) }

// FromString is the inverse of ToString.
func FromString[T any](s string) T { return *(*T)(unsafe.Pointer(&s)) }
