package table

import (
	"github.com/defter/defter/internal/offheap"
	"github.com/defter/defter/internal/words"
)

// leastMapped is the size below which a segment stays on the heap, since a mapping is whole pages.
const leastMapped = 16 << 10

// mapArrays gives a segment its arrays outside the heap, and reports whether it did. Unlike the heap, that
// gives a replaced segment's memory back at once. If the system refuses, Insert must still succeed.
func (t *Table[K, V]) mapArrays(seg *segment[K, V]) bool {
	buckets := bucketsFor(seg.places)
	bytes := buckets*(bucketBytes+ghostBytes) + seg.places*int(t.shape.recordBytes)
	if !t.config.OffHeap || t.shape.pointers || bytes < leastMapped {
		return false
	}
	block, err := offheap.Map(bytes)
	if err != nil {
		return false
	}
	seg.mapping = block
	seg.buckets, block = words.Carve[bucket](block, buckets)
	seg.records, block = words.Carve[record[pair[K, V]]](block, seg.places)
	seg.ghosts, _ = words.Carve[Ghosts](block, setsPerBucket*buckets)
	return true
}

// unmap accepts nil. It makes a later use of the arrays a panic, where it could be a read of other memory.
func (s *segment[K, V]) unmap() {
	if s != nil && s.mapping != nil {
		offheap.Unmap(s.mapping)
		s.mapping, s.buckets, s.records, s.ghosts = nil, nil, nil, nil
	}
}
