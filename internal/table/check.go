package table

import (
	"errors"
	"fmt"
)

// Check verifies the table's invariants. It is for tests, here and in the table's owners.
func (t *Table) Check() error {
	entries, segments := 0, 0
	bytes := directoryBytes(len(*t.directory.Load()))
	for hash, more := uint64(0), true; more; more = hash != 0 {
		seg := t.segmentOf(hash)
		if seg.prefix != hash || t.segments[seg.id] != seg {
			return fmt.Errorf("the segment at %#x is out of place", hash)
		}
		if err := t.checkSegment(seg); err != nil {
			return fmt.Errorf("segment at %#x: %w", hash, err)
		}
		entries += seg.len
		segments++
		bytes += t.sizeOf(seg.places, seg.allocated)
		hash = seg.end()
	}
	if entries != t.Len() || bytes != t.bytes || segments != len(t.segments)-len(t.freeIDs) {
		return fmt.Errorf("holds %d entries in %d bytes, but counts %d in %d", entries, bytes, t.len, t.bytes)
	}
	return nil
}

func (t *Table) checkSegment(seg *segment) error {
	entries, candidates := 0, 0
	passed := make([][8]uint32, len(seg.buckets))
	for slot := range seg.all() {
		hash := t.hashOf(slot)
		found := t.FindFunc(hash, func(other Slot) bool { return other == slot })
		if !found.Found() || t.homeOf(slot) != seg.home(hash) {
			return fmt.Errorf("hash %#x is not found where it lies", hash)
		}
		if due := seg.dues[slot.at/slots/groupBuckets]; t.config.Due != nil && due > t.config.Due(slot) || seg.due > due {
			return fmt.Errorf("hash %#x would be swept late", hash)
		}
		for i := seg.home(hash); i != uint(slot.at/slots); i = seg.next(i) {
			passed[i][overflowShift(fingerprint(hash))/4]++
		}
		entries++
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
	for place := seg.freed; place != noPlace; place = uint32(seg.rows.At(place).Deadline()) {
		free++
	}
	if entries != seg.len || candidates != seg.candidates || entries+free != seg.places {
		return errors.New("its counts are wrong")
	}
	return nil
}

// Check verifies that the heap holds so many entries, in order.
func (h *Heap) Check(entries int) error {
	for i, ref := range h.refs {
		if *h.table.orderAt(ref) != int64(i) || h.keyAt(i) < h.keyAt((i-1)/2) {
			return fmt.Errorf("entry %d is out of place in the heap", i)
		}
	}
	if len(h.refs) != entries {
		return fmt.Errorf("the heap holds %d entries of %d", len(h.refs), entries)
	}
	return nil
}
