package table

import "slices"

// HeapItemBytes is an item's share of a Heap that is half empty.
const HeapItemBytes = 8

// A Heap keeps the candidates of a table in the order of a key, least first. An item's Order attribute is
// its index in the heap, and that column must be in Config.Columns. Package container/heap would allocate
// for each Ref.
type Heap[K comparable, V any] struct {
	table *Table[K, V]
	key   func(Slot[K, V]) int64
	refs  []Ref
}

// NewHeap returns an empty heap, which from now on follows the items that the table moves.
func (t *Table[K, V]) NewHeap(key func(Slot[K, V]) int64) *Heap[K, V] {
	h := &Heap[K, V]{table: t, key: key}
	t.Moved = func(to Slot[K, V]) {
		if to.Candidate() {
			h.refs[to.Attr(Order)] = to.Ref()
		}
	}
	return h
}

// Push adds a candidate.
func (h *Heap[K, V]) Push(slot Slot[K, V]) {
	h.refs = append(h.refs, 0)
	h.settle(slot.Ref(), len(h.refs)-1)
}

// Renew is for an item whose key may have changed.
func (h *Heap[K, V]) Renew(slot Slot[K, V]) { h.settle(slot.Ref(), int(slot.Attr(Order))) }

// Remove takes out an item that is in the heap.
func (h *Heap[K, V]) Remove(slot Slot[K, V]) {
	last := h.refs[len(h.refs)-1]
	h.refs = h.refs[:len(h.refs)-1]
	if last != slot.Ref() {
		h.settle(last, int(slot.Attr(Order)))
	}
	if cap(h.refs) > 2*len(h.refs)+64 {
		h.refs = slices.Clone(h.refs)
	}
}

// Clear follows Table.Clear.
func (h *Heap[K, V]) Clear() { h.refs = nil }

// Least returns the least item other than spare, or the zero Slot.
func (h *Heap[K, V]) Least(spare Slot[K, V]) Slot[K, V] {
	switch {
	case len(h.refs) > 0 && h.table.At(h.refs[0]) != spare:
		return h.table.At(h.refs[0])
	case len(h.refs) > 1:
		return h.table.At(h.refs[h.lesserChild(0)])
	default:
		return Slot[K, V]{}
	}
}

func (h *Heap[K, V]) keyAt(i int) int64 { return h.key(h.table.At(h.refs[i])) }

// lesserChild needs i to have a child.
func (h *Heap[K, V]) lesserChild(i int) int {
	left, right := 2*i+1, 2*i+2
	if right < len(h.refs) && h.keyAt(right) < h.keyAt(left) {
		return right
	}
	return left
}

// settle puts the item where it belongs, starting from a hole at the index.
func (h *Heap[K, V]) settle(ref Ref, i int) {
	key := h.key(h.table.At(ref))
	for i > 0 && h.keyAt((i-1)/2) > key {
		parent := (i - 1) / 2
		h.set(i, h.refs[parent])
		i = parent
	}
	for 2*i+1 < len(h.refs) {
		child := h.lesserChild(i)
		if h.keyAt(child) >= key {
			break
		}
		h.set(i, h.refs[child])
		i = child
	}
	h.set(i, ref)
}

func (h *Heap[K, V]) set(i int, ref Ref) {
	h.refs[i] = ref
	*h.table.orderAt(ref) = int64(i)
}
