package batch

import (
	"hash/maphash"
	"slices"
)

// queueOf returns the queue for the keys that the batch's loader needs from a source.
func (b *batch) queueOf(s *source) *queue {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	if q := b.nested[s]; q != nil {
		return q
	}
	q := &queue{source: s, outer: b, slots: []*slots{s.slots, newSlots(1)}}
	if slices.Contains(b.within, s) { // a call that waits for these keys has one of the source's slots
		q.slots = q.slots[1:]
	}
	if b.nested == nil {
		b.nested = map[*source]*queue{}
	}
	b.nested[s] = q
	return q
}

// sources returns the queue's source, and those of the batches that enclose it.
func (q *queue) sources() []*source {
	var outer []*source
	if q.outer != nil {
		outer = q.outer.within
	}
	if slices.Contains(outer, q.source) {
		return outer
	}
	return append(slices.Clip(outer), q.source)
}

// digestOf is the same for the same keys in any order.
func (s *source) digestOf(keys []any) (digest uint64) {
	for _, key := range keys {
		digest += maphash.Comparable(s.seed, key)
	}
	return digest
}

// countCalls adds to the number of calls under way with the digest, and returns it.
func (s *source) countCalls(digest uint64, delta int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[digest] += delta
	if s.calls[digest] == 0 {
		delete(s.calls, digest)
	}
	return s.calls[digest]
}

// repeatsAnOuterBatch reports whether loaders have come round to the same keys again, and so would go
// on for ever. One key in common is no cycle: a row and its parent may well share a batch.
func (b *batch) repeatsAnOuterBatch() bool {
	for outer := b.queue.outer; outer != nil; outer = outer.queue.outer {
		if outer.queue.source == b.queue.source && outer.digest == b.digest {
			return true
		}
	}
	return false
}
