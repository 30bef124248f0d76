package table

import (
	"errors"
	"fmt"
)

// Check verifies the table's invariants. It is for tests, here and in the table's owners.
func (t *Table[K, V]) Check() error {
	items, bytes := 0, int64(0)
	if dir := t.directory.Load(); dir != nil {
		bytes = directoryBytes(len(*dir)) - directoryBytes(1) - t.sizeOf(1)
		for hash, more := uint64(0), true; more; more = hash != 0 {
			seg := t.segmentOf(hash)
			if err := t.checkSegment(seg); err != nil {
				return fmt.Errorf("segment at %#x: %w", hash, err)
			}
			items += seg.len
			bytes += t.sizeOf(len(seg.buckets))
			hash = seg.after(hash)
		}
	}
	if items != t.len || bytes != t.bytes {
		return fmt.Errorf("holds %d items in %d bytes, but counts %d in %d", items, bytes, t.len, t.bytes)
	}
	return nil
}

func (t *Table[K, V]) checkSegment(seg *segment[K, V]) error {
	items, candidates := 0, 0
	passed := make([][8]uint32, len(seg.buckets))
	for item, word := range itemsOf(seg.buckets) {
		hash := t.Config.Hash(item.Key)
		found, slot := t.Find(hash, item.Key)
		if found != item || slot.segment != seg {
			return fmt.Errorf("key %v is not found where it lies", item.Key)
		}
		if due := seg.dues[slot.at>>3/groupBuckets]; due > t.Config.Due(item) || seg.due > due {
			return fmt.Errorf("key %v would be swept late", item.Key)
		}
		for i := seg.home(hash); i != slot.at>>3; i = seg.next(i) {
			passed[i][lane(hash)/4]++
		}
		items++
		candidates += candidate(word)
	}
	for i := range passed {
		for j, want := range passed[i] {
			if count := seg.buckets[i].overflow.Load() >> (4 * j) & 15; count != want && count != 15 {
				return fmt.Errorf("bucket %d counts %d overflows of %d", i, count, want)
			}
		}
	}
	if items != seg.len || candidates != seg.candidates {
		return errors.New("its counts are wrong")
	}
	return nil
}
