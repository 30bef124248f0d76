package table

// A Ref names a slot in 32 bits: its segment's id plus one, and its position there. It stays valid
// until the item is removed or moved, of which Table.Moved tells. The zero Ref names none.
type Ref uint32

const positionBits = placeBits + 1 // a segment has more slots than places

// Ref returns the slot's Ref.
func (s Slot[K, V]) Ref() Ref { return Ref((s.segment.id+1)<<positionBits | s.at) }

func (t *Table[K, V]) resolve(r Ref) (seg *segment[K, V], at uint) {
	return t.segments[r>>positionBits-1], uint(r % (1 << positionBits))
}

// At is the inverse of Slot.Ref. It returns the zero Slot for the zero Ref.
func (t *Table[K, V]) At(r Ref) Slot[K, V] {
	if r == 0 {
		return Slot[K, V]{}
	}
	seg, at := t.resolve(r)
	return seg.slot(at/slots, at%slots)
}

// orderAt returns where an item keeps its Order attribute. That column must be in Config.Columns.
func (t *Table[K, V]) orderAt(r Ref) *int64 {
	seg, at := t.resolve(r)
	return &seg.columns[Order][at]
}

// A Queue keeps some of a table's items in the order in which they were pushed. It links them through
// the Order column, which must be in Config.Columns.
type Queue[K comparable, V any] struct{ table *Table[K, V] }

// An Order attribute holds the Refs of the older neighbour and the newer.
func neighbours(order int64) (older, newer Ref) { return Ref(order >> 32), Ref(order) }
func linksTo(older, newer Ref) int64            { return int64(older)<<32 | int64(newer) }

// NewQueue returns the table's queue, which from now on follows the items that the table moves.
func (t *Table[K, V]) NewQueue() Queue[K, V] {
	q := Queue[K, V]{t}
	t.Moved = q.moved
	return q
}

// Oldest returns the zero Slot if the queue is empty.
func (q Queue[K, V]) Oldest() Slot[K, V] { return q.table.At(q.table.first) }

// After returns the next newer item, or the zero Slot.
func (q Queue[K, V]) After(slot Slot[K, V]) Slot[K, V] {
	_, newer := neighbours(slot.Attr(Order))
	return q.table.At(newer)
}

// All yields the items from the oldest to the newest. The table must not change meanwhile.
func (q Queue[K, V]) All(yield func(Slot[K, V]) bool) {
	slot := q.Oldest()
	for slot.Found() && yield(slot) {
		slot = q.After(slot)
	}
}

// Push adds a candidate as the newest.
func (q Queue[K, V]) Push(slot Slot[K, V]) {
	slot.segment.columns[Order][slot.at] = linksTo(q.table.last, 0)
	q.setNewer(q.table.last, slot.Ref())
	q.table.last = slot.Ref()
}

// Remove takes out an item that is in the queue.
func (q Queue[K, V]) Remove(slot Slot[K, V]) {
	older, newer := neighbours(slot.segment.columns[Order][slot.at])
	q.setNewer(older, newer)
	q.setOlder(newer, older)
}

// Renew makes an item that is in the queue the newest.
func (q Queue[K, V]) Renew(slot Slot[K, V]) {
	t, order := q.table, &slot.segment.columns[Order][slot.at]
	older, newer := neighbours(*order)
	if newer == 0 {
		return
	}
	q.setNewer(older, newer)
	q.setOlder(newer, older)
	*order = linksTo(t.last, 0)
	q.setNewer(t.last, slot.Ref())
	t.last = slot.Ref()
}

// moved takes the candidates to be the items that are in the queue.
func (q Queue[K, V]) moved(to Slot[K, V]) {
	if to.Candidate() {
		older, newer := neighbours(to.Attr(Order))
		q.setNewer(older, to.Ref())
		q.setOlder(newer, to.Ref())
	}
}

func (q Queue[K, V]) setNewer(of, newer Ref) {
	if of == 0 {
		q.table.first = newer
		return
	}
	order := q.table.orderAt(of)
	older, _ := neighbours(*order)
	*order = linksTo(older, newer)
}

func (q Queue[K, V]) setOlder(of, older Ref) {
	if of == 0 {
		q.table.last = older
		return
	}
	order := q.table.orderAt(of)
	_, newer := neighbours(*order)
	*order = linksTo(older, newer)
}
