package words

import (
	"reflect"
	"strings"
	"unsafe"
)

// A Cloner copies a key together with its strings. It holds their offsets.
type Cloner[K comparable] []uintptr

// NewCloner returns the Cloner of a K.
func NewCloner[K comparable]() (c Cloner[K]) {
	eachField(reflect.TypeFor[K](), 0, func(kind reflect.Kind, offset uintptr) {
		if kind == reflect.String {
			c = append(c, offset)
		}
	})
	return c
}

// Clone returns a key that may be kept, without making the compiler move the strings of the original
// to the heap. That is what lets Get(string(b)) run without an allocation.
//
// The compiler does not follow the copy of the bytes, so the key's other pointers must already be on
// the heap. They are if the caller also passes the key to maphash.Comparable, which lets only strings
// stay on the stack.
func (c Cloner[K]) Clone(key K) (clone K) {
	size := unsafe.Sizeof(key)
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&clone)), size), unsafe.Slice((*byte)(unsafe.Pointer(&key)), size))
	for _, offset := range c {
		s := (*string)(unsafe.Add(unsafe.Pointer(&clone), offset))
		*s = strings.Clone(*s)
	}
	return clone
}
