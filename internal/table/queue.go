package table

// A Ref names a slot in 32 bits: its segment's id plus one, and its position there. It stays valid
// until the entry is removed or moved, of which Table.Moved tells. The zero Ref names none.
type Ref uint32

const positionBits = placeBits + 1 // a segment has more slots than places

// Ref returns the slot's Ref.
func (s Slot) Ref() Ref { return Ref((s.segment.id+1)<<positionBits | s.at) }

func (t *Table) resolve(r Ref) (seg *segment, at uint) {
	return t.segments[r>>positionBits-1], uint(r % (1 << positionBits))
}

// At is the inverse of Slot.Ref. It returns the zero Slot for the zero Ref.
func (t *Table) At(r Ref) Slot {
	if r == 0 {
		return Slot{}
	}
	seg, at := t.resolve(r)
	return seg.slot(at/slots, at%slots)
}

// orderAt returns where an entry keeps its Order attribute. That column must be in Config.Columns.
func (t *Table) orderAt(r Ref) *int64 {
	seg, at := t.resolve(r)
	return &seg.columns[Order][at]
}

// A Queue keeps some of a table's entries in the order in which they were pushed. It links them through
// the Order column, which must be in Config.Columns.
type Queue struct{ table *Table }

// An Order attribute holds the Refs of the older neighbour and the newer.
func neighbours(order int64) (older, newer Ref) { return Ref(order >> 32), Ref(order) }
func linksTo(older, newer Ref) int64            { return int64(older)<<32 | int64(newer) }

// NewQueue returns the table's queue, which from now on follows the entries that the table moves.
func (t *Table) NewQueue() Queue {
	q := Queue{t}
	t.Moved = q.moved
	return q
}

// Oldest returns the zero Slot if the queue is empty.
func (q Queue) Oldest() Slot { return q.table.At(q.table.first) }

// After returns the next newer entry, or the zero Slot.
func (q Queue) After(slot Slot) Slot {
	_, newer := neighbours(slot.Attr(Order))
	return q.table.At(newer)
}

// All yields the entries from the oldest to the newest. The table must not change meanwhile.
func (q Queue) All(yield func(Slot) bool) {
	slot := q.Oldest()
	for slot.Found() && yield(slot) {
		slot = q.After(slot)
	}
}

// Push adds a candidate as the newest.
func (q Queue) Push(slot Slot) {
	slot.segment.columns[Order][slot.at] = linksTo(q.table.last, 0)
	q.setNewer(q.table.last, slot.Ref())
	q.table.last = slot.Ref()
}

// Remove takes out an entry that is in the queue.
func (q Queue) Remove(slot Slot) {
	older, newer := neighbours(slot.segment.columns[Order][slot.at])
	q.setNewer(older, newer)
	q.setOlder(newer, older)
}

// Renew makes an entry that is in the queue the newest.
func (q Queue) Renew(slot Slot) {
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

// moved takes the candidates to be the entries that are in the queue.
func (q Queue) moved(to Slot) {
	if to.Candidate() {
		older, newer := neighbours(to.Attr(Order))
		q.setNewer(older, to.Ref())
		q.setOlder(newer, to.Ref())
	}
}

func (q Queue) setNewer(of, newer Ref) {
	if of == 0 {
		q.table.first = newer
		return
	}
	order := q.table.orderAt(of)
	older, _ := neighbours(*order)
	*order = linksTo(older, newer)
}

func (q Queue) setOlder(of, older Ref) {
	if of == 0 {
		q.table.last = older
		return
	}
	order := q.table.orderAt(of)
	_, newer := neighbours(*order)
	*order = linksTo(older, newer)
}
