package heapsize

import "unsafe"

// skim is read for a value that other goroutines may be changing. It reads single words, of which Go's
// memory model promises that each holds something that was written there, and so it is hidden from the
// race detector. It never trusts two words to belong together, as it would have to in order to enter a
// slice or an interface, and it ranges over no map. Those count for their own arrays alone.
//
//go:norace
func (w *walker) skim(s *shape, base unsafe.Pointer, r reach) {
	for i := range s.refs {
		ref := &s.refs[i]
		p := unsafe.Add(base, ref.offset)
		switch ref.kind {
		case stringRef:
			length := *(*uintptr)(unsafe.Add(p, wordSize))
			w.spans = addSpan(w.spans, *(*unsafe.Pointer)(p), length, false)
		case sliceRef:
			capacity := *(*int)(unsafe.Add(p, 2*wordSize))
			w.add(task{ref.to(), *(*unsafe.Pointer)(p), capacity, r}, false)
		case pointerRef, atomicPointerRef:
			w.add(task{ref.to(), *(*unsafe.Pointer)(p), 1, r}, r == skimAll)
		case arrayRef:
			elem := ref.to()
			for j := range uintptr(ref.count) {
				w.skim(elem, unsafe.Add(p, j*elem.size), r)
			}
		case mapRef:
			m := *(*unsafe.Pointer)(p)
			if r == skimAll && m != nil && w.meet(object{end: uintptr(m)}) {
				length := len(*(*map[int]int)(unsafe.Pointer(&m))) // all maps keep it in one place
				w.extra += mapBytes(length, shapeOf(ref.to().typ.Key()), shapeOf(ref.to().typ.Elem()))
			}
		default:
		}
	}
}
