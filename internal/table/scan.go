package table

import "iter"

// All yields every item. The table must not change meanwhile.
func (t *Table[K, V]) All() iter.Seq[*Item[K, V]] {
	return func(yield func(*Item[K, V]) bool) {
		for hash, more := uint64(0), t.len > 0; more; more = hash != 0 {
			seg := t.segmentOf(hash)
			for item := range itemsOf(seg.buckets) {
				if !yield(item) {
					return
				}
			}
			hash = seg.after(hash)
		}
	}
}

// A walk over the table goes by hash, a segment at a time, so the lock can be released between
// steps. It starts at 0, and ends when a step returns 0 as the next hash.

// Collect appends the items from the hash to the end of its segment, and returns the next hash. A
// walk meets each key that stays present exactly once, however the table is resized meanwhile.
func (t *Table[K, V]) Collect(from uint64, items []*Item[K, V]) (_ []*Item[K, V], next uint64) {
	seg := t.segmentOf(from)
	if seg == nil {
		return items, 0
	}
	merged := from<<seg.depth != 0 // with a segment that the walk has passed
	for item := range itemsOf(seg.buckets) {
		if !merged || t.Config.Hash(item.Key) >= from {
			items = append(items, item)
		}
	}
	return items, seg.after(from)
}

// Hasten notes that the slot's item may be due as early as the given time.
func (s Slot[K, V]) Hasten(due int64) { s.segment.hasten(s.at>>3, due) }

func (s *segment[K, V]) hasten(bucket uint, due int64) {
	if due != Never && due < s.dues[bucket/groupBuckets] {
		s.dues[bucket/groupBuckets], s.due = due, min(s.due, due)
	}
}

// Overdue appends the items that are due by now in the segment of the hash, and returns the next
// hash. It looks only in groups of buckets that are due, and in no more once it has enough items.
// The caller must remove the items before it releases the lock.
func (t *Table[K, V]) Overdue(hash uint64, now int64, enough int, items []*Item[K, V]) (_ []*Item[K, V], next uint64) {
	seg := t.segmentOf(hash)
	if seg == nil {
		return items, 0
	}
	if seg.due > now {
		return items, seg.after(hash)
	}
	seg.due = Never
	for g := range seg.dues {
		if seg.dues[g] <= now && len(items) < enough {
			seg.dues[g] = Never
			for item := range itemsOf(seg.buckets[g*groupBuckets : min((g+1)*groupBuckets, len(seg.buckets))]) {
				if due := t.Config.Due(item); due <= now {
					items = append(items, item)
				} else {
					seg.dues[g] = min(seg.dues[g], due)
				}
			}
		}
		seg.due = min(seg.due, seg.dues[g])
	}
	return items, seg.after(hash)
}

// Earliest returns a time no later than that at which any item is due.
func (t *Table[K, V]) Earliest() int64 {
	earliest := int64(Never)
	if dir := t.directory.Load(); dir != nil {
		for i := range *dir {
			earliest = min(earliest, (*dir)[i].Load().due)
		}
	}
	return earliest
}
