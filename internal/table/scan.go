package table

import "iter"

// All yields every entry. The table must not change meanwhile.
func (t *Table) All() iter.Seq[Slot] { return slotsOf(t.segments) }

func slotsOf(segments []*segment) iter.Seq[Slot] {
	return func(yield func(Slot) bool) {
		for _, seg := range segments {
			if seg == nil {
				continue
			}
			for slot := range seg.all() {
				if !yield(slot) {
					return
				}
			}
		}
	}
}

// A walk over the table goes by hash, a segment at a time, so the lock can be released between
// steps. It starts at 0, and ends when a step returns 0 as the next hash.

// Scan visits the entries from the hash to the end of its segment, and returns the next hash. A walk
// meets each key that stays present exactly once, however the table is resized meanwhile.
func (t *Table) Scan(from uint64, visit func(Slot)) (next uint64) {
	seg := t.segmentOf(from)
	merged := from != seg.prefix // with a segment that the walk has passed
	for slot := range seg.all() {
		if !merged || t.hashOf(slot) >= from {
			visit(slot)
		}
	}
	return seg.end()
}

// Hasten notes that the entry may be due as early as the given time. A due time that moves later needs
// no notice.
func (s Slot) Hasten(due int64) {
	group := &s.segment.dues[s.at/slots/groupBuckets]
	if due < *group {
		*group = due
		s.segment.due = min(s.segment.due, due)
	}
}

// Sweep calls remove, which must call Remove, for the entries that are due by now in the segment of the
// hash. It looks only in groups of buckets that are due, and in no more once it has enough entries. Then
// it trims the segment, and returns the next hash.
func (t *Table) Sweep(hash uint64, now int64, enough int, remove func(Slot)) (next uint64) {
	seg := t.segmentOf(hash)
	if seg.due > now {
		return seg.end()
	}
	swept := 0
	seg.due = Never
	for g := range seg.dues {
		if seg.dues[g] <= now && swept < enough {
			swept += t.sweepGroup(seg, g, now, remove)
		}
		seg.due = min(seg.due, seg.dues[g])
	}
	if swept > 0 && seg.sparse() {
		t.shrink(seg)
	}
	return seg.end()
}

// sweepGroup reads all the group's entries before it removes any, which lets the cache misses overlap.
func (t *Table) sweepGroup(seg *segment, g int, now int64, remove func(Slot)) (swept int) {
	var overdue [groupBuckets * slots]Slot
	seg.dues[g] = Never
	for slot := range seg.each(g*groupBuckets, min((g+1)*groupBuckets, len(seg.buckets))) {
		if due := t.config.Due(slot); due > now {
			seg.dues[g] = min(seg.dues[g], due)
		} else {
			overdue[swept] = slot
			swept++
		}
	}
	for _, slot := range overdue[:swept] {
		remove(slot)
	}
	return swept
}

// Earliest returns a time no later than that at which any entry is due.
func (t *Table) Earliest() int64 {
	earliest := int64(Never)
	for _, seg := range t.segments {
		if seg != nil {
			earliest = min(earliest, seg.due)
		}
	}
	return earliest
}
