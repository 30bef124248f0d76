package heapsize

import (
	"cmp"
	"slices"
	"unsafe"
)

// A span is a range of addresses that a value points to.
type span struct {
	start, end uintptr
	pointers   bool
}

// addSpan appends the size bytes at p, if they are heap.
func addSpan(spans []span, p unsafe.Pointer, size uintptr, pointers bool) []span {
	if size == 0 || !onHeap(p) {
		return spans
	}
	start := uintptr(p)
	if !pointers && size < tinyBlock {
		start &^= tinyBlock - 1
		size = tinyBlock
	}
	return append(spans, span{start, start + size, pointers})
}

// total returns the heap that the spans take. Those that overlap are parts of one object: the same
// one met twice, a slice and a pointer to its element, or small neighbors in one block.
func total(spans []span) (bytes int64) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for i := 0; i < len(spans); {
		object := spans[i]
		for i++; i < len(spans) && spans[i].start < object.end; i++ {
			object.end = max(object.end, spans[i].end)
			object.pointers = object.pointers || spans[i].pointers
		}
		bytes += Alloc(int64(object.end-object.start), object.pointers)
	}
	return bytes
}
