package table

import (
	"math/bits"

	"github.com/defter/defter/internal/heapsize"
)

const (
	bucketBytes  = 64
	segmentBytes = 128
	splitAbove   = 256 // buckets
	mergeBelow   = 512 // items in two neighbouring segments

	// ItemBytes is about the most that a table without ghosts spends on an item, for owners that
	// prefer a flat rate to Bytes.
	ItemBytes = bucketBytes / shrinkBelow
	// MaxItemBytes bounds what any table spends on an item.
	MaxItemBytes = 2 * ItemBytes
)

// Bytes returns the heap that the table takes beyond its smallest size, without the items. It counts
// ghosts from the start, so that making them needs no room.
func (t *Table[K, V]) Bytes() int64 { return t.bytes }

// Growth returns the most that inserting a key with the hash would add to Bytes.
func (t *Table[K, V]) Growth(hash uint64) int64 {
	seg := t.segmentOf(hash)
	if seg == nil || !seg.full() {
		return 0
	}
	whole, half := grownSizes(seg)
	after := t.sizeOf(whole)
	if half > 0 {
		after = max(after, 2*t.sizeOf(half))
		if dir := *t.directory.Load(); len(dir) == 1<<seg.depth {
			after += directoryBytes(2*len(dir)) - directoryBytes(len(dir))
		}
	}
	return after - t.sizeOf(len(seg.buckets))
}

func (t *Table[K, V]) sizeOf(buckets int) int64 {
	size := segmentBytes + heapsize.Alloc(int64(buckets)*bucketBytes, true) +
		heapsize.Alloc(int64(groups(buckets))*8, false)
	if t.Config.Ghosts {
		size += heapsize.Alloc(int64(buckets*len(Ghosts{}))*4, false)
	}
	return size
}

func directoryBytes(places int) int64 { return heapsize.Alloc(int64(places)*8, true) }

// grownSizes returns the buckets of a grown segment, and of each half if it is time to split.
func grownSizes[K comparable, V any](seg *segment[K, V]) (whole, half int) {
	buckets := len(seg.buckets) + max(1, len(seg.buckets)/6)
	whole = heapsize.Fit(buckets, bucketBytes)
	if whole > splitAbove && seg.depth < maxDepth {
		half = heapsize.Fit(buckets/2, bucketBytes)
	}
	return whole, half
}

func (t *Table[K, V]) start() {
	dir := make(directory[K, V], 1)
	dir[0].Store(newSegment[K, V](1, 0))
	t.directory.Store(&dir)
}

// A mover is an item on its way to a new segment.
type mover[K comparable, V any] struct {
	item *Item[K, V]
	hash uint64
	word Word
}

// retire appends the segment's items to movers, and stops counting its bytes.
func (t *Table[K, V]) retire(seg *segment[K, V], movers []mover[K, V]) []mover[K, V] {
	// Each item is a cache miss. A first pass that only touches them lets the misses overlap.
	first := len(movers)
	for item, word := range itemsOf(seg.buckets) {
		movers = append(movers, mover[K, V]{item, uint64(item.Deadline), word})
	}
	for i, m := range movers[first:] {
		movers[first+i].hash = t.Config.Hash(m.item.Key)
	}
	t.bytes -= t.sizeOf(len(seg.buckets))
	t.newest = place[K, V]{}
	return movers
}

// publish builds the segment of the depth that covers hash, from those movers that belong in it.
func (t *Table[K, V]) publish(hash uint64, depth, buckets int, movers []mover[K, V]) *segment[K, V] {
	seg := newSegment[K, V](buckets, depth)
	for _, m := range movers {
		if bits.LeadingZeros64(m.hash^hash) >= depth {
			seg.insert(m.hash, m.item, m.word, t.Config.Due(m.item))
		}
	}
	dir := *t.directory.Load()
	run := len(dir) >> depth
	first := dir.index(hash) &^ (run - 1)
	for i := range run {
		dir[first+i].Store(seg)
	}
	t.bytes += t.sizeOf(buckets)
	return seg
}

func (t *Table[K, V]) grow(hash uint64, seg *segment[K, V]) {
	whole, half := grownSizes(seg)
	movers := t.retire(seg, make([]mover[K, V], 0, seg.len))

	bit := uint64(1) << (63 - seg.depth)
	upper := 0
	for _, m := range movers {
		upper += bits.OnesCount64(m.hash & bit)
	}
	// This also keeps a poor hash, which a split would not spread, from swelling the directory.
	if max(upper, len(movers)-upper) >= growAt*half {
		t.publish(hash, seg.depth, whole, movers)
		return
	}
	if places := len(*t.directory.Load()); places == 1<<seg.depth {
		t.resizeDirectory(2 * places)
	}
	t.publish(hash, seg.depth+1, half, movers)
	t.publish(hash^bit, seg.depth+1, half, movers)
}

func shrunkSize(items int) int { return heapsize.Fit(items/shrinkTo+1, bucketBytes) }

// shrink merges the segment with its sibling for as long as both are small, or else cuts it down.
func (t *Table[K, V]) shrink(hash uint64, seg *segment[K, V]) {
	for seg.depth > 0 {
		sibling := t.segmentOf(hash ^ 1<<(64-seg.depth))
		items := seg.len + sibling.len
		if sibling.depth != seg.depth || items >= mergeBelow ||
			t.sizeOf(shrunkSize(items)) > t.sizeOf(len(seg.buckets))+t.sizeOf(len(sibling.buckets)) {
			break
		}
		movers := t.retire(sibling, t.retire(seg, make([]mover[K, V], 0, items)))
		seg = t.publish(hash, seg.depth-1, shrunkSize(items), movers)
		t.trimDirectory()
	}
	if buckets := shrunkSize(seg.len); seg.sparse() && buckets < len(seg.buckets) {
		t.publish(hash, seg.depth, buckets, t.retire(seg, make([]mover[K, V], 0, seg.len)))
	}
}

// trimDirectory halves the directory if no segment needs its last bit.
func (t *Table[K, V]) trimDirectory() {
	dir := *t.directory.Load()
	for i := 0; i < len(dir); i += 2 {
		if dir[i].Load() != dir[i+1].Load() {
			return
		}
	}
	t.resizeDirectory(len(dir) / 2)
}

func (t *Table[K, V]) resizeDirectory(places int) {
	old, dir := *t.directory.Load(), make(directory[K, V], places)
	for i := range dir {
		dir[i].Store(old[uint64(i)*uint64(len(old))/uint64(places)].Load())
	}
	t.directory.Store(&dir)
	t.bytes += directoryBytes(places) - directoryBytes(len(old))
}
