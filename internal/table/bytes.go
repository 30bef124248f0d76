package table

import "github.com/defter/defter/internal/heapsize"

const (
	segmentBytes = 448

	// A full segment has this many items for every five buckets, which fills four fifths of the slots.
	itemsPerFiveBuckets = 32
)

// Bytes returns the heap that the table takes, without what its keys and values point to. It counts
// ghosts from the start, so that making them needs no room.
//
// It is never over MaxItemBytes for each item. That leaves out the fixed cost of a table that is nearly
// empty, and lets the owner know what removing items will free.
func (t *Table[K, V]) Bytes() int64 { return t.charge(t.bytes, t.Len()) }

func (t *Table[K, V]) charge(bytes int64, items int) int64 {
	return min(bytes+int64(items)*t.shape.boxBytes, int64(items)*t.MaxItemBytes())
}

// MaxItemBytes is what an item takes in a segment that is about to shrink.
func (t *Table[K, V]) MaxItemBytes() int64 { return t.shape.maxItemBytes }

// ItemBytes is what an item typically takes, for owners that prefer a flat rate to Bytes.
func ItemBytes[K comparable, V any](config *Config[K, V]) int64 {
	t := Table[K, V]{config: config, shape: shapeOf[K, V]()}
	return t.placeBytes()*5/4 + t.shape.boxBytes
}

func (t *Table[K, V]) placeBytes() int64 {
	perBucket := bucketBytes + t.ghostBytes() + t.config.Columns.count()*slots*8
	return t.shape.recordBytes + perBucket*5/itemsPerFiveBuckets + 1
}

func (t *Table[K, V]) ghostBytes() int64 {
	if t.config.Ghosts {
		return ghostBytes
	}
	return 0
}

// A Growth is the most that a write would add to Bytes.
type Growth struct {
	Bytes int64
	// Avoidable is the part that is not needed if a candidate in the key's segment is removed first.
	Avoidable int64
}

// Growth is for a write to a key with the hash, which sets attributes in the columns.
func (t *Table[K, V]) Growth(hash uint64, insert bool, columns Columns) Growth {
	seg := t.segmentOf(hash)
	bytes, items := t.bytes, t.Len()
	if added := columns &^ seg.allocated; added != 0 {
		bytes += added.count() * columnBytes(seg.places)
	}
	if insert {
		items++
	}
	if !insert || !seg.full() {
		return Growth{Bytes: t.charge(bytes, items) - t.Bytes()}
	}

	columns |= seg.allocated
	whole, half := t.grownSizes(seg)
	after := t.sizeOf(whole, columns)
	if half > 0 {
		after = max(after, 2*t.sizeOf(half, columns))
		if length := len(*t.directory.Load()); length == 1<<seg.depth {
			after += directoryBytes(2*length) - directoryBytes(length)
		}
	}
	grown := t.charge(t.bytes+after-t.sizeOf(seg.places, seg.allocated), items)
	growth := Growth{Bytes: grown - t.Bytes()}
	if seg.candidates > 0 {
		growth.Avoidable = grown - t.charge(bytes, t.Len())
	}
	return growth
}

// sizeOf returns the heap that a segment takes.
func (t *Table[K, V]) sizeOf(places int, columns Columns) int64 {
	buckets := int64(bucketsFor(places))
	return segmentBytes +
		heapsize.Alloc(int64(places)*t.shape.recordBytes, t.shape.pointers) +
		heapsize.Alloc(buckets*bucketBytes, false) +
		heapsize.Alloc(buckets*t.ghostBytes(), false) +
		heapsize.Alloc(int64(groups(int(buckets)))*8, false) +
		columns.count()*columnBytes(places)
}

func columnBytes(places int) int64    { return int64(bucketsFor(places)) * slots * 8 }
func directoryBytes(length int) int64 { return heapsize.Alloc(int64(length)*8, true) }
func groups(buckets int) int          { return (buckets + groupBuckets - 1) / groupBuckets }

// bucketsFor uses all that the allocator would round up to.
func bucketsFor(places int) int {
	buckets := (5*places + itemsPerFiveBuckets - 1) / itemsPerFiveBuckets
	return int(heapsize.Alloc(int64(buckets)*bucketBytes, false) / bucketBytes)
}

// fit returns at least the places asked for, and as many more as the allocator would round up to.
func (s *shape[K, V]) fit(places int) int {
	return heapsize.Fit(places, s.recordBytes)
}
