package heapsize

import (
	"reflect"
	"sync/atomic"
	"unsafe"
)

var atomicValueType = reflect.TypeFor[atomic.Value]()

func isAtomicPointer(t reflect.Type) bool {
	return t.PkgPath() == "sync/atomic" && baseName(t) == "Pointer"
}

// atomicTarget returns the T of an atomic.Pointer[T], whose first field is a [0]*T.
func atomicTarget(t reflect.Type) reflect.Type { return t.Field(0).Type.Elem().Elem() }

func loadPointer(p unsafe.Pointer) unsafe.Pointer {
	return unsafe.Pointer((*atomic.Pointer[byte])(unescaped(p)).Load())
}

func loadValue(p unsafe.Pointer) any { return (*atomic.Value)(unescaped(p)).Load() }

// unescaped hides p from escape analysis, which takes an atomic load to keep its address, and so would move
// every value that is weighed to the heap.
func unescaped(p unsafe.Pointer) unsafe.Pointer { return unsafe.Add(nil, uintptr(p)) }
