package heapsize

import (
	"reflect"
	"strings"
	"unsafe"
)

const (
	// maxCopied is the length up to which a string is always copied. Here a copy costs about as much as
	// the rest of a Set, and it grows with the length. See BenchmarkCopy.
	maxCopied = 4 << 10
	// Every allocation of more than maxCopied bytes starts at a multiple of this.
	longAlign = 128
)

// CopyStrings replaces the strings that lie directly in the value at p, or in what its interfaces hold,
// with copies. A string that was cut from a longer one keeps all of that alive, and weighing cannot see it.
// The value must be the caller's own copy.
func (w Weigher) CopyStrings(p unsafe.Pointer) { copyStrings(w.shape, p, true) }

func copyStrings(s *shape, base unsafe.Pointer, inBoxes bool) {
	for i := range s.refs {
		ref := &s.refs[i]
		p := unsafe.Add(base, ref.offset)
		switch {
		case ref.kind == stringRef && worthCopying(*(*string)(p)):
			*(*string)(p) = strings.Clone(*(*string)(p))
		case ref.kind == arrayRef:
			elem := ref.to()
			for j := range uintptr(ref.count) {
				copyStrings(elem, unsafe.Add(p, j*elem.size), inBoxes)
			}
		case ref.kind == anyRef && inBoxes:
			copyBox(*(*any)(p), p)
		case ref.kind == interfaceRef && inBoxes:
			copyBox(*(*error)(p), p)
		}
	}
}

// worthCopying spares literals, and long strings that may well be whole.
func worthCopying(s string) bool {
	data := unsafe.Pointer(unsafe.StringData(s))
	return onHeap(data) && (len(s) <= maxCopied || uintptr(data)%longAlign != 0)
}

// copyBox gives the interface at p, which holds v, a box with strings of its own. Others may share the old one.
func copyBox(v any, p unsafe.Pointer) {
	if v == nil || !onHeap(*dataWord(p)) {
		return
	}
	s := shapeOf(reflect.TypeOf(v))
	if !s.strings {
		return
	}
	box := reflect.New(s.typ)
	box.Elem().Set(reflect.ValueOf(v))
	copyStrings(s, box.UnsafePointer(), false)
	*dataWord(p) = box.UnsafePointer()
}
