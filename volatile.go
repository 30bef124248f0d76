package defter

import (
	"slices"

	"github.com/defter/defter/internal/table"
)

// deadlineHeapBytes is an entry's share of a deadlineHeap that is half empty.
const deadlineHeapBytes = 8

// deadlineHeap is VolatileTTL: it evicts the entry that would expire first. It is a binary heap, and an
// entry's Order attribute is its index there. Package container/heap would allocate for each Ref.
type deadlineHeap[K comparable, V any] struct {
	unranked
	values *table.Table[K, V]
	refs   []table.Ref
}

func newDeadlineHeap[K comparable, V any](values *table.Table[K, V]) *deadlineHeap[K, V] {
	h := &deadlineHeap[K, V]{values: values}
	values.Moved = func(to table.Slot[K, V]) {
		if to.Candidate() {
			h.refs[to.Attr(table.Order)] = to.Ref()
		}
	}
	return h
}

func (h *deadlineHeap[K, V]) add(slot table.Slot[K, V]) {
	h.refs = append(h.refs, 0)
	h.settle(slot.Ref(), len(h.refs)-1)
}

func (h *deadlineHeap[K, V]) renew(slot table.Slot[K, V]) {
	h.settle(slot.Ref(), int(slot.Attr(table.Order)))
}

func (h *deadlineHeap[K, V]) remove(slot table.Slot[K, V]) {
	last := h.refs[len(h.refs)-1]
	h.refs = h.refs[:len(h.refs)-1]
	if last != slot.Ref() {
		h.settle(last, int(slot.Attr(table.Order)))
	}
	if cap(h.refs) > 2*len(h.refs)+64 {
		h.refs = slices.Clone(h.refs)
	}
}

func (h *deadlineHeap[K, V]) clear() { h.refs = nil }

func (h *deadlineHeap[K, V]) victim(scope table.Scope[K, V]) table.Slot[K, V] {
	first := h.values.At(h.refs[0])
	switch {
	case first != scope.Spare:
		return first
	case len(h.refs) == 1:
		return table.Slot[K, V]{}
	default:
		return h.values.At(h.refs[h.soonerChild(0)])
	}
}

func (h *deadlineHeap[K, V]) deadline(i int) int64 { return deadlineOf(h.values.At(h.refs[i])) }

// soonerChild needs i to have a child.
func (h *deadlineHeap[K, V]) soonerChild(i int) int {
	left, right := 2*i+1, 2*i+2
	if right < len(h.refs) && h.deadline(right) < h.deadline(left) {
		return right
	}
	return left
}

// settle puts the entry where it belongs, starting from a hole at the index.
func (h *deadlineHeap[K, V]) settle(ref table.Ref, i int) {
	deadline := deadlineOf(h.values.At(ref))
	for i > 0 && h.deadline((i-1)/2) > deadline {
		parent := (i - 1) / 2
		h.set(i, h.refs[parent])
		i = parent
	}
	for 2*i+1 < len(h.refs) {
		child := h.soonerChild(i)
		if h.deadline(child) >= deadline {
			break
		}
		h.set(i, h.refs[child])
		i = child
	}
	h.set(i, ref)
}

func (h *deadlineHeap[K, V]) set(i int, ref table.Ref) {
	h.refs[i] = ref
	*h.values.OrderAt(ref) = int64(i)
}
