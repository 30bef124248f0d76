package erased

import (
	"reflect"
	"sync/atomic"
	"unsafe"
)

// maxInline is the size of the largest key or value that lies in its row. A larger one is boxed: it has an
// allocation of its own and never changes, which by then is cheaper than an atomic store for each word.
const maxInline = 120

// A Type describes the variables of one type.
type Type struct {
	layout Layout // of what a row has for it: the variable, or a pointer to its box
	boxed  bool
	size   uintptr      // of a Var
	holder reflect.Type // the Var
	zero   Ptr

	copy  func(to, from unsafe.Pointer)
	clone func(from unsafe.Pointer) unsafe.Pointer
	value func(p unsafe.Pointer) reflect.Value
}

// TypeOf returns the Type of a Var[T].
func TypeOf[T any]() *Type {
	t := &Type{
		holder: reflect.TypeFor[Var[T]](),
		zero:   To(new(Var[T])),
		copy:   func(to, from unsafe.Pointer) { *(*T)(to) = *(*T)(from) },
		clone:  func(from unsafe.Pointer) unsafe.Pointer { return unsafe.Pointer(&Var[T]{V: *(*T)(from)}) },
		value:  func(p unsafe.Pointer) reflect.Value { return reflect.ValueOf((*T)(p)).Elem() },
	}
	t.measure()
	return t
}

func (t *Type) measure() {
	t.size = t.holder.Size()
	t.boxed = t.size > maxInline
	if t.boxed {
		t.layout = OnePointer
		return
	}
	t.layout = 1 << (t.size / wordSize)
	eachField(t.holder, 0, func(kind reflect.Kind, offset uintptr) {
		switch kind {
		case reflect.Interface:
			t.layout |= 3 << (offset / wordSize)
		case reflect.String, reflect.Slice, reflect.Pointer, reflect.UnsafePointer, reflect.Map, reflect.Chan, reflect.Func:
			t.layout |= 1 << (offset / wordSize)
		}
	})
}

// eachField visits the parts of t that are neither structs nor arrays.
func eachField(t reflect.Type, offset uintptr, visit func(kind reflect.Kind, offset uintptr)) {
	switch {
	case t.Size() == 0:
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			field := t.Field(i)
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

// Reflect returns the T of TypeOf.
func (t *Type) Reflect() reflect.Type { return t.holder.Field(1).Type }

// IsBoxed reports whether a row has only a pointer to its variable.
func (t *Type) IsBoxed() bool { return t.boxed }

// Value returns the variable for package reflect, which moves it to the heap.
func (t *Type) Value(p Ptr) reflect.Value { return t.value(p.p) }

// New returns a variable on the heap.
func (t *Type) New() Ptr { return t.Clone(t.zero) }

// Clone returns a copy of the variable on the heap.
func (t *Type) Clone(p Ptr) Ptr { return Ptr{t.clone(p.Lend().p)} }

// Copy assigns one variable to another.
func (t *Type) Copy(to, from Ptr) { t.copy(hide(to.p), from.Lend().p) }

// Clear assigns the zero value.
func (t *Type) Clear(p Ptr) { t.copy(hide(p.p), t.zero.p) }

// load, store and at are for what a row has of the type.

func (t *Type) load(to Ptr, shared unsafe.Pointer) {
	if !t.boxed {
		t.layout.load(to.p, shared)
		return
	}
	if box := atomic.LoadPointer((*unsafe.Pointer)(shared)); box != nil {
		t.copy(hide(to.p), box)
	}
}

// store needs that no one else is writing. It skips the words that are already right, since an atomic store
// costs as much as a lock.
func (t *Type) store(shared unsafe.Pointer, from Ptr) {
	if t.boxed {
		atomic.StorePointer((*unsafe.Pointer)(shared), t.Clone(from).p)
		return
	}
	for at, l := uintptr(0), t.layout; l > noWords; at, l = at+wordSize, l>>1 {
		to, word := unsafe.Add(shared, at), unsafe.Add(from.p, at)
		switch {
		case *(*uintptr)(to) == *(*uintptr)(word):
		case l&1 != 0:
			atomic.StorePointer((*unsafe.Pointer)(to), *(*unsafe.Pointer)(word))
		default:
			atomic.StoreUintptr((*uintptr)(to), *(*uintptr)(word))
		}
	}
}

func (t *Type) at(shared unsafe.Pointer) Ptr {
	if t.boxed {
		return Ptr{*(*unsafe.Pointer)(shared)}
	}
	return Ptr{shared}
}

// A Layout has a bit for each word, from the lowest, that is set if the word is a pointer. One more bit
// marks the end.
type Layout uint32

// The commonest layouts.
const (
	noWords        Layout = 0b1
	OneWord        Layout = 0b10
	OnePointer     Layout = 0b11
	PointerAndWord Layout = 0b101 // a string
)

func (l Layout) load(to, shared unsafe.Pointer) {
	for at := uintptr(0); l > noWords; at, l = at+wordSize, l>>1 {
		if l&1 != 0 {
			*(*unsafe.Pointer)(unsafe.Add(to, at)) = atomic.LoadPointer((*unsafe.Pointer)(unsafe.Add(shared, at)))
		} else {
			*(*uintptr)(unsafe.Add(to, at)) = atomic.LoadUintptr((*uintptr)(unsafe.Add(shared, at)))
		}
	}
}
