package words

import "unsafe"

// View returns b as a string without the allocation of a copy. It is for a call that does not keep the
// string, and during which b does not change.
func View(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// Carve returns the start of a block as n values of a type that has no pointers, and the rest of the
// block. The block must be aligned for the type. It is the only way to have typed arrays outside the heap.
func Carve[T any](block []byte, n int) (values []T, rest []byte) {
	rest = block[uintptr(n)*Size[T]():]
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(block))), n), rest
}
