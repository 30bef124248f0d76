package table

import (
	"errors"
	"fmt"
)

// Check verifies the table's invariants. It is for tests, here and in the table's owners.
func (t *Table[K, V]) Check() error {
	items, segments := 0, 0
	bytes := directoryBytes(len(*t.directory.Load()))
	for hash, more := uint64(0), true; more; more = hash != 0 {
		seg := t.segmentOf(hash)
		if seg.prefix != hash || t.segments[seg.id] != seg {
			return fmt.Errorf("the segment at %#x is out of place", hash)
		}
		if err := t.checkSegment(seg); err != nil {
			return fmt.Errorf("segment at %#x: %w", hash, err)
		}
		items += seg.len
		segments++
		bytes += t.sizeOf(seg.places, seg.allocated)
		hash = seg.end()
	}
	if items != t.Len() || bytes != t.bytes || segments != len(t.segments)-len(t.freeIDs) {
		return fmt.Errorf("holds %d items in %d bytes, but counts %d in %d", items, bytes, t.len, t.bytes)
	}
	return nil
}

func (t *Table[K, V]) checkSegment(seg *segment[K, V]) error {
	items, candidates := 0, 0
	passed := make([][8]uint32, len(seg.buckets))
	for slot := range seg.all() {
		key := slot.Key()
		hash := t.config.Hash(key)
		found := t.FindFunc(hash, key, func(other Slot[K, V]) bool { return other == slot })
		if !found.Found() || t.homeOf(slot) != seg.home(hash) {
			return fmt.Errorf("key %v is not found where it lies", key)
		}
		if due := seg.dues[slot.at/slots/groupBuckets]; t.config.Due != nil && due > t.config.Due(slot) || seg.due > due {
			return fmt.Errorf("key %v would be swept late", key)
		}
		for i := seg.home(hash); i != uint(slot.at/slots); i = seg.next(i) {
			passed[i][overflowShift(fingerprint(hash))/4]++
		}
		items++
		candidates += candidate(slot.Cell().Load())
	}
	for i := range passed {
		for j, want := range passed[i] {
			if count := seg.buckets[i].overflow >> (4 * j) & 15; count != want && count != 15 {
				return fmt.Errorf("bucket %d counts %d overflows of %d", i, count, want)
			}
		}
	}
	free := seg.places - int(seg.unused)
	for place := seg.freed; place != noPlace; place = uint32(seg.deadline(place)) {
		free++
	}
	if items != seg.len || candidates != seg.candidates || items+free != seg.places {
		return errors.New("its counts are wrong")
	}
	return nil
}

// Check verifies that the heap holds so many items, in order.
func (h *Heap[K, V]) Check(items int) error {
	for i, ref := range h.refs {
		if *h.table.orderAt(ref) != int64(i) || h.keyAt(i) < h.keyAt((i-1)/2) {
			return fmt.Errorf("key %v is out of place in the heap", h.table.At(ref).Key())
		}
	}
	if len(h.refs) != items {
		return fmt.Errorf("the heap holds %d items of %d", len(h.refs), items)
	}
	return nil
}
