package defter

import (
	"container/heap"
	"slices"

	"github.com/defter/defter/internal/table"
)

// deadlineHeapBytes is an entry's share of a deadlineHeap that is half empty.
const deadlineHeapBytes = 16

// nearestDeadline is VolatileTTL: it evicts the entry that would expire first.
type nearestDeadline[K comparable, V any] struct{ heap deadlineHeap[K, V] }

func (p *nearestDeadline[K, V]) admit(_ uint64, e *entry[K, V]) table.Word {
	heap.Push(&p.heap, extensionOf(e))
	return 0
}

// use has work to do if the hit made the deadline slide.
func (p *nearestDeadline[K, V]) use(e *entry[K, V], cell *table.Cell) { p.replace(e, e, cell) }

func (p *nearestDeadline[K, V]) replace(old, e *entry[K, V], _ *table.Cell) {
	i := int(extensionOf(old).index)
	p.heap.set(i, extensionOf(e))
	heap.Fix(&p.heap, i)
}

func (p *nearestDeadline[K, V]) victim(spare *entry[K, V]) *entry[K, V] {
	i := 0
	if &p.heap[0].entry == spare { // the runner-up is one of its two children
		if i = 1; len(p.heap) > 2 && p.heap.Less(2, 1) {
			i = 2
		}
	}
	if i == len(p.heap) {
		return nil
	}
	return &p.heap[i].entry
}

func (p *nearestDeadline[K, V]) evicted(uint64, table.Word) {}

func (p *nearestDeadline[K, V]) release(e *entry[K, V]) {
	heap.Remove(&p.heap, int(extensionOf(e).index))
}

// deadlineHeap is a heap.Interface whose entries know their places.
type deadlineHeap[K comparable, V any] []*extended[K, V]

func (h deadlineHeap[K, V]) set(i int, x *extended[K, V]) { h[i], x.index = x, int32(i) }

func (h deadlineHeap[K, V]) Len() int           { return len(h) }
func (h deadlineHeap[K, V]) Less(i, j int) bool { return h[i].deadline.Load() < h[j].deadline.Load() }

func (h deadlineHeap[K, V]) Swap(i, j int) {
	x := h[i]
	h.set(i, h[j])
	h.set(j, x)
}

func (h *deadlineHeap[K, V]) Push(x any) {
	*h = append(*h, nil)
	h.set(len(*h)-1, x.(*extended[K, V]))
}

func (h *deadlineHeap[K, V]) Pop() any {
	last := len(*h) - 1
	x := (*h)[last]
	if *h = slices.Delete(*h, last, last+1); cap(*h) > 2*last+64 {
		*h = slices.Clone(*h)
	}
	return x
}
