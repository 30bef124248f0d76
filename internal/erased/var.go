// Package erased handles keys and values whose types are known only at run time. With it the engine needs no
// type parameters, and so is compiled once and not again in each package that uses a cache. All of the
// engine's unsafe code is here; docs/design.md has the figures that justify it.
//
// # Pointers to the stack
//
// A Ptr usually points to its caller's stack. The compiler follows it as it does any pointer, so code that
// keeps one makes the variable move to the heap. That costs an allocation, which tests count, and is never a
// fault. Only a call through a function value hides a Ptr from the compiler. Those calls are in this package,
// or go through Lend.
//
// # Shared rows
//
// A reader may copy a row while a writer changes it. Both move one word at a time with atomic loads and
// stores, so that is no data race. The copy may be a mix of two values: the reader must find out by other
// means whether a write overlapped it, and until then must not use it. A word that holds a pointer is only
// ever moved as a pointer, so even a mixed copy points only to live objects.
package erased

import (
	"hash/maphash"
	"reflect"
	"unsafe"
)

const wordSize = unsafe.Sizeof(uintptr(0))

// A Var is a variable that is made of whole, aligned words.
type Var[T any] struct {
	_ [0]uintptr
	V T
}

// A Ptr points to a Var. The zero Ptr points to none.
type Ptr struct{ p unsafe.Pointer }

// To returns a pointer to the variable.
func To[T any](v *Var[T]) Ptr { return Ptr{unsafe.Pointer(v)} }

// At is the inverse of To. The T must be that of the variable.
func At[T any](p Ptr) *T { return (*T)(p.p) }

// FitsWord reports whether a T takes a word or less. It is a constant in compiled code.
func FitsWord[T any](v *Var[T]) bool { return unsafe.Sizeof(*v) <= wordSize }

// Unsafe returns the address of the variable.
func (p Ptr) Unsafe() unsafe.Pointer { return p.p }

// never is false, which the compiler does not know.
var never bool

var sink unsafe.Pointer //nolint:unused // only the compiler looks at what is assigned to it

// Lend returns p for a call through a function value or an interface, which would otherwise move the variable
// to the heap. The function may keep a copy of the variable, but not p.
func (p Ptr) Lend() Ptr {
	if never {
		sink = *(*unsafe.Pointer)(p.p) // moves what the variable points to
	}
	return Ptr{hide(p.p)}
}

// hide returns p by a way that the compiler does not follow. It makes no call while p is a number, so the
// stack cannot move meanwhile.
//
//go:nosplit
//go:nocheckptr
//go:norace
func hide(p unsafe.Pointer) unsafe.Pointer {
	address := uintptr(p)
	return *(*unsafe.Pointer)(unsafe.Pointer(&address))
}

// ToLookup is To for a key that is only looked up. Its strings may stay on the stack, which lets
// Get(string(b)) run without an allocation. Its other pointers move to the heap, so that Keep may copy them.
func ToLookup[K comparable](v *Var[K]) Ptr {
	if never {
		escapeAllButStrings(v)
	}
	return Ptr{unsafe.Pointer(v)}
}

//go:noinline
func escapeAllButStrings[K comparable](v *Var[K]) { maphash.Comparable(maphash.Seed{}, v.V) }

// View returns b as a string without the allocation of a copy. It is for a call that does not keep the
// string, and during which b does not change.
func View(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// Carve returns the start of a block as n values of a type that has no pointers, and the rest of the
// block. The block must be aligned for the type. It is the only way to have typed arrays outside the heap.
func Carve[T any](block []byte, n int) (values []T, rest []byte) {
	rest = block[uintptr(n)*reflect.TypeFor[T]().Size():]
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(block))), n), rest
}
