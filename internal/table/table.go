// Package table is a hash table that readers search without a lock, while one writer at a time
// changes it in place.
//
// # Terms
//
//   - An item is a key, a value and a deadline.
//   - A segment holds up to a few thousand items, by value, in one array. A place is an index in it.
//   - The directory, indexed by the top bits of the hash, points to the segments.
//   - A bucket is one cache line of a segment's index, with eight slots.
//   - A slot leads to one item. It has a fingerprint, which is 8 bits of the item's hash, and a Word,
//     which holds the item's place and what the eviction policy knows of it.
//   - An item's home is the bucket that its hash chooses. It takes the first free slot from there on,
//     and stays. Each bucket counts the items that passed it by, so a search knows where to stop and a
//     removal leaves no tombstone.
//   - A column is an array of one more attribute for each slot. A segment makes it when it first
//     needs it.
//   - A text is the bytes of a short string key, which a segment keeps in place of the string.
//
// # Readers and the writer
//
// Each bucket has a sequence number. The writer makes it odd while it overwrites one of the bucket's
// items, and advances it when it removes one. A reader notes the number, copies the item with atomic
// loads, and uses the copy only if the number is even and unchanged. An insert needs no such care: it
// fills a place that no slot leads to, and writes the fingerprint last.
//
// A segment grows by a twelfth, rounded up to what the allocator gives, and splits when it is at its
// largest; it shrinks and merges likewise. So no write moves more than a few thousand items, and the
// bytes per item stay level. Resizing builds new segments, and never writes to the old one again. A reader
// still in the old one sees the table as it stood at a moment during its own call, which is all that it
// needs.
//
// Get may be called at any time, unless the table is OffHeap. Every other method needs the owner's lock.
package table

import (
	"iter"
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/defter/defter/internal/words"
)

// The bits of a hash, from the bottom: shardBits for the owner to choose a table by, 8 for the
// fingerprint, 4 more for ghosts, and those up to directoryShift for the home. The rest index the
// directory.
const (
	shardBits      = 10
	directoryShift = 40
	maxDepth       = 64 - directoryShift

	// MaxShards is how many tables may share one hash function, chosen by its low bits.
	MaxShards = 1 << shardBits
	// Never is the due time of an item that has none.
	Never = math.MaxInt64
	// Busy is the deadline that Get returns if a write got in its way.
	Busy = -1
)

// Config is what a table must know of its items. Tables may share one.
type Config[K comparable, V any] struct {
	Hash    func(K) uint64
	Due     func(Slot[K, V]) int64 // when the item should leave; nil if none ever should
	Columns Columns                // those that every segment has from the start
	Ghosts  bool                   // keep Ghosts

	// CopyKeys is for keys that are strings, and keeps the short ones as texts. That speeds up lookups, and
	// makes Slot.Key allocate. Bytes does not count texts.
	CopyKeys bool

	// OffHeap keeps the segments outside the Go heap, if keys and values have no pointers. Readers must then
	// take the lock, and the owner must call Clear before it drops the table.
	OffHeap bool
}

// A Table is ready for use after Init.
type Table[K comparable, V any] struct {
	sole      atomic.Pointer[segment[K, V]] // nil if there are several; it spares a small table the directory
	directory atomic.Pointer[directory[K, V]]
	config    *Config[K, V]
	shape     *shape[K, V]

	// Moved, if set, is told of each item that a resize moves, after its columns are copied.
	Moved func(to Slot[K, V])

	segments []*segment[K, V] // by id, for Refs; nil where an id is free
	freeIDs  []uint32
	bytes    int64 // of the segments and the directory

	// What every insert changes comes last, so that the owner can put it on the cache line of its lock.
	newest Slot[K, V] // of the last insert, while that item is there
	len    int32
	hand   uint32 // the top of a hash in the segment that the next sample is taken from
	first  Ref    // of its Queue
	last   Ref
}

// A directory's length is a power of two. A segment of depth d fills the run of elements that share
// their top d bits.
type directory[K comparable, V any] []atomic.Pointer[segment[K, V]]

func (d directory[K, V]) index(hash uint64) int {
	i, _ := bits.Mul64(hash, uint64(len(d)))
	return int(i)
}

// Init makes the table empty.
func (t *Table[K, V]) Init(config *Config[K, V]) {
	t.config, t.shape = config, shapeOf[K, V]()
	t.shape.maxItemBytes = t.placeBytes()*8/5 + t.shape.boxBytes
	t.reset()
}

func (t *Table[K, V]) reset() {
	t.segments, t.freeIDs = nil, nil
	t.newest, t.len, t.hand, t.first, t.last = Slot[K, V]{}, 0, 0, 0, 0
	t.bytes = directoryBytes(1)
	dir := make(directory[K, V], 1)
	seg := t.newSegment(0, 0, t.shape.fit(minPlaces), 0, t.config.Columns)
	dir[0].Store(seg)
	t.directory.Store(&dir)
	t.sole.Store(seg)
}

func (t *Table[K, V]) segmentOf(hash uint64) *segment[K, V] {
	if seg := t.sole.Load(); seg != nil {
		return seg
	}
	dir := *t.directory.Load()
	return dir[dir.index(hash)].Load()
}

// Get returns the key's value and deadline, and the cell of its word. It needs no lock. The cell is nil
// if the key is absent, or if the deadline is Busy and the caller must ask again.
//
// Every hit runs it, and the fewer instructions it takes, the sooner the processor can start on the
// next lookup's cache misses. So it tries only the first slot that matches, and leaves the rest to search.
func (t *Table[K, V]) Get(hash uint64, key K) (value V, deadline int64, cell *Cell) {
	seg := t.segmentOf(hash)
	b := &seg.buckets[seg.home(hash)]
	sequence := b.sequence.Load() &^ 1
	found := b.match(fingerprint(hash))
	if found == 0 && !b.passed(fingerprint(hash)) {
		return value, 0, nil
	}
	if found != 0 && !isBoxed[K, V]() {
		cell := &b.cells[found.first()]
		var r record[pair[K, V]]
		place := cell.Load().place()
		layout, from := seg.layout, &seg.records[place]
		layout.LoadWord(&r, from, 0)
		layout.LoadWord(&r, from, 1)
		layout.LoadWord(&r, from, 2)
		layout.LoadWord(&r, from, 3)
		layout.LoadWord(&r, from, 4)
		layout.LoadWord(&r, from, 5)
		layout.LoadFrom(&r, from, 6)
		if seg.takesText(key) {
			if lengthOf(r.pair.key) == lengthOf(key) && seg.texts.has(place, words.ToString(key)) && b.sequence.Load() == sequence {
				return r.pair.value, r.deadline, cell
			}
		} else if b.sequence.Load() == sequence && r.pair.key == key {
			return r.pair.value, r.deadline, cell
		}
	}
	return seg.search(hash, key)
}

// search is Get for any case.
func (s *segment[K, V]) search(hash uint64, key K) (value V, deadline int64, cell *Cell) {
	fp, i, asText := fingerprint(hash), s.home(hash), s.takesText(key)
	for range s.buckets {
		b := &s.buckets[i]
		sequence := b.sequence.Load() &^ 1
		for found := b.match(fp); found != 0; found = found.rest() {
			cell := &b.cells[found.first()]
			place := cell.Load().place()
			if asText && !s.texts.has(place, words.ToString(key)) {
				continue // the text of a key that stays present never changes
			}
			var r record[pair[K, V]]
			s.load(&r, place)
			if b.sequence.Load() != sequence {
				return value, Busy, nil
			}
			if asText && lengthOf(r.pair.key) == lengthOf(key) || !asText && r.pair.key == key {
				return r.pair.value, r.deadline, cell
			}
		}
		if !b.passed(fp) {
			break
		}
		i = s.next(i)
	}
	return value, 0, nil
}

// Find returns the slot of the key, or the zero Slot.
func (t *Table[K, V]) Find(hash uint64, key K) Slot[K, V] { return t.FindFunc(hash, key, nil) }

// FindFunc is Find for a table whose keys are digests, which several items may share. It returns the first
// that is accepted.
func (t *Table[K, V]) FindFunc(hash uint64, key K, accept func(Slot[K, V]) bool) Slot[K, V] {
	seg := t.segmentOf(hash)
	fp, asText := fingerprint(hash), seg.takesText(key)
	for i := seg.home(hash); ; {
		b := &seg.buckets[i]
		for found := b.match(fp); found != 0; found = found.rest() {
			j := found.first()
			slot := Slot[K, V]{seg, uint32(i*slots + j), b.cells[j].Load().place()}
			held := &seg.pair(slot.place).key
			same := asText && lengthOf(*held) == lengthOf(key) && seg.texts.has(slot.place, words.ToString(key)) || !asText && *held == key
			if same && (accept == nil || accept(slot)) {
				return slot
			}
		}
		i = seg.next(i)
		if !b.passed(fp) || i == seg.home(hash) {
			return Slot[K, V]{}
		}
	}
}

// Len returns the number of items.
func (t *Table[K, V]) Len() int { return int(t.len) }

// Insert adds an item whose key is absent or a digest, with the state and stamp of the word. Its attributes
// are 0. The caller must pass its due time to Hasten.
func (t *Table[K, V]) Insert(hash uint64, key K, value V, deadline int64, word Word) Slot[K, V] {
	seg := t.segmentOf(hash)
	if seg.full() {
		t.grow(seg)
		seg = t.segmentOf(hash)
	}
	place := seg.takePlace()
	seg.store(place, key, value, deadline)
	slot := seg.link(hash, place, word)
	t.newest = slot
	t.len++
	return slot
}

// Remove takes out the item in the slot. Other slots stay valid until the caller calls Trim.
func (t *Table[K, V]) Remove(slot Slot[K, V]) {
	slot.segment.unlink(slot, t.homeOf(slot))
	slot.segment.freePlace(slot.place)
	t.len--
	if t.newest == slot {
		t.newest = Slot[K, V]{}
	}
}

// Delete is Find, Remove and Trim, for a key that is present.
func (t *Table[K, V]) Delete(hash uint64, key K) {
	slot := t.Find(hash, key)
	t.Remove(slot)
	t.Trim(slot)
}

// homeOf reads the item's key only if the item lies too far from home for its slot to say.
func (t *Table[K, V]) homeOf(slot Slot[K, V]) uint {
	seg, distance := slot.segment, slot.detail().distance()
	if distance == maxDistance {
		return seg.home(t.hashOf(slot))
	}
	i := uint(slot.at / slots)
	if i < distance {
		i += uint(len(seg.buckets))
	}
	return i - distance
}

// Clear removes every item at once, whatever their number. It returns a sequence of their slots, which
// needs no lock and is good for reading alone. It lacks those that were off the heap.
func (t *Table[K, V]) Clear() (removed iter.Seq[Slot[K, V]]) {
	segments := t.segments
	t.reset()
	for _, seg := range segments {
		seg.unmap()
	}
	return slotsOf(segments)
}
