package table

import "github.com/defter/defter/internal/heapsize"

// A full segment has this many entries for every five buckets, which fills four fifths of the slots.
const entriesPerFiveBuckets = 32

var segmentBytes = heapsize.Of[segment]()

// Bytes returns the heap that the table takes, without what its keys and values point to. It counts
// ghosts from the start, so that making them needs no room.
//
// It is never over MaxEntryBytes for each entry. That leaves out the fixed cost of a table that is nearly
// empty, and lets the owner know what removing entries will free.
func (t *Table) Bytes() int64 { return t.charge(t.bytes, t.Len()) }

func (t *Table) charge(bytes int64, entries int) int64 {
	return min(bytes+int64(entries)*t.config.boxBytes, int64(entries)*t.MaxEntryBytes())
}

// MaxEntryBytes is what an entry takes in a segment that is about to shrink.
func (t *Table) MaxEntryBytes() int64 { return t.config.maxEntryBytes }

// EntryBytes is what an entry typically takes, for owners that prefer a flat rate to Bytes.
func (c *Config) EntryBytes() int64 { return c.placeBytes()*5/4 + c.boxBytes }

func (c *Config) placeBytes() int64 {
	perBucket := bucketBytes + c.ghostBytes() + c.Columns.count()*slots*8
	return c.rows.Size() + perBucket*5/entriesPerFiveBuckets + 1
}

func (c *Config) ghostBytes() int64 {
	if c.Ghosts {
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
func (t *Table) Growth(hash uint64, insert bool, columns Columns) Growth {
	seg := t.segmentOf(hash)
	bytes, entries := t.bytes, t.Len()
	if added := columns &^ seg.allocated; added != 0 {
		bytes += added.count() * columnBytes(seg.places)
	}
	if insert {
		entries++
	}
	if !insert || !seg.full() {
		return Growth{Bytes: t.charge(bytes, entries) - t.Bytes()}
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
	grown := t.charge(t.bytes+after-t.sizeOf(seg.places, seg.allocated), entries)
	growth := Growth{Bytes: grown - t.Bytes()}
	if seg.candidates > 0 {
		growth.Avoidable = grown - t.charge(bytes, t.Len())
	}
	return growth
}

// sizeOf returns the heap that a segment takes.
func (t *Table) sizeOf(places int, columns Columns) int64 {
	buckets := int64(bucketsFor(places))
	return segmentBytes +
		heapsize.Alloc(int64(places)*t.config.rows.Size(), t.config.rows.HasPointers()) +
		heapsize.Alloc(buckets*bucketBytes, false) +
		heapsize.Alloc(buckets*t.config.ghostBytes(), false) +
		heapsize.Alloc(int64(groups(int(buckets)))*8, false) +
		columns.count()*columnBytes(places)
}

func columnBytes(places int) int64    { return int64(bucketsFor(places)) * slots * 8 }
func directoryBytes(length int) int64 { return heapsize.Alloc(int64(length)*8, true) }
func groups(buckets int) int          { return (buckets + groupBuckets - 1) / groupBuckets }

// bucketsFor uses all that the allocator would round up to.
func bucketsFor(places int) int {
	buckets := (5*places + entriesPerFiveBuckets - 1) / entriesPerFiveBuckets
	return int(heapsize.Alloc(int64(buckets)*bucketBytes, false) / bucketBytes)
}

// fit returns at least the places asked for, and as many more as the allocator would round up to.
func (c *Config) fit(places int) int {
	return heapsize.Fit(places, c.rows.Size())
}
