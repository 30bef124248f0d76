// Package table is a hash table that readers search without a lock, while one writer at a time
// changes it.
//
// A directory, indexed by the top bits of the hash, points to segments. A segment is an array of at
// most a few hundred buckets, and a bucket is 64 bytes: five item pointers, five words and the
// overflow counts. An item goes to the first free slot from its home bucket on, and stays there.
// Each bucket counts the items that passed it by, so a search knows where to stop and a removal
// leaves no tombstone.
//
// A segment grows by about a sixth at a time, and splits when it is at its largest; it shrinks and
// merges likewise. So no write moves more than about a thousand items, and the bytes per item stay
// level. Resizing builds new segments and leaves the old one as it was. A reader still in the old
// one sees the table as it stood at a moment during its own call, which is all that it needs.
//
// Find may be called at any time. Every other method needs the owner's lock.
package table

import (
	"math"
	"math/bits"
	"sync/atomic"
)

// The bits of a hash, from the bottom: stripeBits for the owner to choose a table by, 12 for the
// word, and those up to directoryShift for the bucket. The rest index the directory.
const (
	stripeBits     = 10
	directoryShift = 40
	maxDepth       = 64 - directoryShift

	// MaxStripes is how many tables may share one hash function, chosen by its low bits.
	MaxStripes = 1 << stripeBits
	// Never is the due time of an item that has none.
	Never = math.MaxInt64
)

const slots = 5 // per bucket

// An Item is what a table holds. Its key must not change once it is inserted.
type Item[K comparable, V any] struct {
	Key      K
	Value    V
	Deadline int64 // only Config.Due gives it a meaning
}

// Config is what a table must know of its items. Tables may share one.
type Config[K comparable, V any] struct {
	Hash   func(K) uint64
	Due    func(*Item[K, V]) int64 // when the item should leave; it may move later, never earlier
	Ghosts bool                    // keep Ghosts
}

// A Table is ready for use once it has its Config.
type Table[K comparable, V any] struct {
	directory atomic.Pointer[directory[K, V]] // nil until the first insert
	Config    *Config[K, V]
	bytes     int64

	_ [72]byte // keeps what every insert changes off the readers' cache line

	len    int
	hand   hand
	newest place[K, V] // where the last insert went, while that item is there
}

// A directory's length is a power of two. A segment of depth d fills the run of places that share
// their top d bits.
type directory[K comparable, V any] []atomic.Pointer[segment[K, V]]

func (d directory[K, V]) index(hash uint64) int {
	i, _ := bits.Mul64(hash, uint64(len(d)))
	return int(i)
}

type bucket[K comparable, V any] struct {
	cells    [slots]Cell
	overflow atomic.Uint32 // eight 4-bit counts, chosen by the hash; one that reaches 15 stays there
	items    [slots]atomic.Pointer[Item[K, V]]
}

// lane returns the shift of the overflow count for hash.
func lane(hash uint64) uint { return uint(hash>>stripeBits) % 8 * 4 }

// rule shifts a bit into others: 1 if the cell's tag is another. Which slot holds a key is
// unpredictable, so it must not branch.
func rule(others uint64, c *Cell, tag Word) uint64 {
	_, differs := bits.Add64(uint64(c.Load()^tag), math.MaxUint64-(1<<tagShift-1), 0)
	others, _ = bits.Add64(others, others, differs)
	return others
}

type place[K comparable, V any] struct {
	segment *segment[K, V]
	at      uint // bucket<<3 | slot
}

func (p place[K, V]) slot() Slot[K, V] {
	return Slot[K, V]{p.segment, p.at, &p.segment.buckets[p.at>>3].cells[p.at&7]}
}

// A Slot is the place of an item. It is valid until the next Insert or Remove.
type Slot[K comparable, V any] struct {
	segment *segment[K, V]
	at      uint
	cell    *Cell
}

func (s Slot[K, V]) bucket() *bucket[K, V] { return &s.segment.buckets[s.at>>3] }

// Cell returns the cell of the slot's word.
func (s Slot[K, V]) Cell() *Cell { return s.cell }

// Item returns the slot's item.
func (s Slot[K, V]) Item() *Item[K, V] { return s.bucket().items[s.at&7].Load() }

// Find returns the item with the key, or nil, and its slot. It needs no lock, but a caller without
// one may use the slot only for its Cell.
//
// Every hit runs it, and the fewer instructions it takes, the sooner the processor can start on the
// next lookup's cache misses. So it tries only the first slot that has the tag.
func (t *Table[K, V]) Find(hash uint64, key K) (*Item[K, V], Slot[K, V]) {
	dir := t.directory.Load()
	if dir == nil {
		return nil, Slot[K, V]{}
	}
	seg := (*dir)[dir.index(hash)].Load()
	for tag, home, i := Tag(hash), seg.home(hash), seg.home(hash); ; {
		b := &seg.buckets[i]
		c := &b.cells
		others := rule(rule(rule(rule(rule(0, &c[4], tag), &c[3], tag), &c[2], tag), &c[1], tag), &c[0], tag)
		if j := uint(bits.TrailingZeros64(others + 1)); j < slots {
			item, slot := b.items[j].Load(), Slot[K, V]{seg, i<<3 | j, &c[j]}
			if item != nil && item.Key == key {
				return item, slot
			}
			return seg.search(hash, key)
		}
		if i = seg.next(i); !b.passed(hash) || i == home {
			return nil, Slot[K, V]{}
		}
	}
}

// search is Find for when another key has the same tag.
func (s *segment[K, V]) search(hash uint64, key K) (*Item[K, V], Slot[K, V]) {
	i := s.home(hash)
	for range s.buckets {
		b := &s.buckets[i]
		for j := range uint(slots) {
			if item := b.items[j].Load(); item != nil && b.cells[j].Load().SameTag(Tag(hash)) && item.Key == key {
				return item, Slot[K, V]{s, i<<3 | j, &b.cells[j]}
			}
		}
		if !b.passed(hash) {
			break
		}
		i = s.next(i)
	}
	return nil, Slot[K, V]{}
}

// passed reports whether an item with the hash may lie beyond the bucket.
func (b *bucket[K, V]) passed(hash uint64) bool { return b.overflow.Load()>>lane(hash)&15 != 0 }

// Len returns the number of items.
func (t *Table[K, V]) Len() int { return t.len }

// Insert adds an item whose key is absent. The word carries its state and stamp.
func (t *Table[K, V]) Insert(hash uint64, item *Item[K, V], word Word, due int64) {
	if t.directory.Load() == nil {
		t.start()
	}
	seg := t.segmentOf(hash)
	if seg.full() {
		t.grow(hash, seg)
		seg = t.segmentOf(hash)
	}
	t.newest = seg.insert(hash, item, Tag(hash).With(word.State(), word.Stamp()), due)
	t.len++
}

// Replace puts an item with the same key in the slot. It keeps the word and the due time.
func (s Slot[K, V]) Replace(item *Item[K, V]) { s.bucket().items[s.at&7].Store(item) }

// Mark sets the state and stamp of the slot's word.
func (s Slot[K, V]) Mark(word Word) {
	cell := s.Cell()
	old := cell.Load()
	cell.word.Store(uint32(old.With(word.State(), word.Stamp())))
	s.segment.candidates += candidate(word) - candidate(old)
}

// Remove takes out the item in the slot, whose key has the hash. It never raises Bytes.
func (t *Table[K, V]) Remove(hash uint64, slot Slot[K, V]) {
	seg := slot.segment
	seg.remove(hash, slot)
	t.len--
	if t.newest == (place[K, V]{seg, slot.at}) {
		t.newest = place[K, V]{}
	}
	if seg.sparse() {
		t.shrink(hash, seg)
	}
}

// Clear removes every item.
func (t *Table[K, V]) Clear() {
	t.directory.Store(nil)
	t.len, t.bytes, t.hand, t.newest = 0, 0, hand{}, place[K, V]{}
}

// Ghosts returns the set for hash, or nil if its segment has none yet.
func (t *Table[K, V]) Ghosts(hash uint64) *Ghosts {
	if seg := t.segmentOf(hash); seg != nil && seg.ghosts != nil {
		return &seg.ghosts[seg.home(hash)]
	}
	return nil
}

// MakeGhosts is Ghosts for a caller that will write to the set. The table must hold an item.
func (t *Table[K, V]) MakeGhosts(hash uint64) *Ghosts {
	seg := t.segmentOf(hash)
	if seg.ghosts == nil {
		seg.ghosts = make([]Ghosts, len(seg.buckets))
	}
	return &seg.ghosts[seg.home(hash)]
}

// segmentOf returns nil before the first insert.
func (t *Table[K, V]) segmentOf(hash uint64) *segment[K, V] {
	dir := t.directory.Load()
	if dir == nil {
		return nil
	}
	return (*dir)[dir.index(hash)].Load()
}
