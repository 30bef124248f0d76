package table

import (
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/offheap"
)

// leastMapped is the size below which a segment stays on the heap, since a mapping is whole pages.
const leastMapped = 16 << 10

// mapArrays gives a segment its arrays outside the heap, and reports whether it did. Unlike the heap, that
// gives a replaced segment's memory back at once. If the system refuses, Insert must still succeed.
func (t *Table) mapArrays(seg *segment) bool {
	buckets := bucketsFor(seg.places)
	bytes := buckets*(bucketBytes+ghostBytes) + seg.places*int(t.config.rows.Size())
	if !t.config.OffHeap || t.config.rows.HasPointers() || bytes < leastMapped {
		return false
	}
	block, err := offheap.Map(bytes)
	if err != nil {
		return false
	}
	seg.mapping = block
	seg.buckets, block = erased.Carve[bucket](block, buckets)
	seg.rows, block = t.config.rows.Carve(block, seg.places)
	seg.ghosts, _ = erased.Carve[Ghosts](block, setsPerBucket*buckets)
	return true
}

// unmap accepts nil. It makes a later use of the arrays a panic, where it could be a read of other memory.
func (s *segment) unmap() {
	if s != nil && s.mapping != nil {
		offheap.Unmap(s.mapping)
		s.mapping, s.buckets, s.rows, s.ghosts = nil, nil, erased.Rows{}, nil
	}
}
