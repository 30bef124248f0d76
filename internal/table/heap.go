package table

import "slices"

// HeapEntryBytes is an entry's share of a Heap that is half empty.
const HeapEntryBytes = 8

// A Heap keeps the candidates of a table in the order of a key, least first. An entry's Order attribute is
// its index in the heap, and that column must be in Config.Columns. Package container/heap would allocate
// for each Ref.
type Heap struct {
	table *Table
	key   func(Slot) int64
	refs  []Ref
}

// NewHeap returns an empty heap, which from now on follows the entries that the table moves.
func (t *Table) NewHeap(key func(Slot) int64) *Heap {
	h := &Heap{table: t, key: key}
	t.Moved = func(to Slot) {
		if to.Candidate() {
			h.refs[to.Attr(Order)] = to.Ref()
		}
	}
	return h
}

// Push adds a candidate.
func (h *Heap) Push(slot Slot) {
	h.refs = append(h.refs, 0)
	h.settle(slot.Ref(), len(h.refs)-1)
}

// Renew is for an entry whose key may have changed.
func (h *Heap) Renew(slot Slot) { h.settle(slot.Ref(), int(slot.Attr(Order))) }

// Remove takes out an entry that is in the heap.
func (h *Heap) Remove(slot Slot) {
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
func (h *Heap) Clear() { h.refs = nil }

// Least returns the least entry other than spare, or the zero Slot.
func (h *Heap) Least(spare Slot) Slot {
	switch {
	case len(h.refs) > 0 && h.table.At(h.refs[0]) != spare:
		return h.table.At(h.refs[0])
	case len(h.refs) > 1:
		return h.table.At(h.refs[h.lesserChild(0)])
	default:
		return Slot{}
	}
}

func (h *Heap) keyAt(i int) int64 { return h.key(h.table.At(h.refs[i])) }

// lesserChild needs i to have a child.
func (h *Heap) lesserChild(i int) int {
	left, right := 2*i+1, 2*i+2
	if right < len(h.refs) && h.keyAt(right) < h.keyAt(left) {
		return right
	}
	return left
}

// settle puts the entry where it belongs, starting from a hole at the index.
func (h *Heap) settle(ref Ref, i int) {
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

func (h *Heap) set(i int, ref Ref) {
	h.refs[i] = ref
	*h.table.orderAt(ref) = int64(i)
}
