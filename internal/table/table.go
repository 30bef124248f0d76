// Package table is a hash table that readers search without a lock, while one writer at a time
// changes it in place.
//
// # Terms
//
//   - An entry is a key, a value and a deadline. It lies in a row.
//   - A segment holds up to a few thousand rows in one array. A place is an index in it.
//   - The directory, indexed by the top bits of the hash, points to the segments.
//   - A bucket is one cache line of a segment's index, with eight slots.
//   - A slot leads to one entry. It has a fingerprint, which is 8 bits of the entry's hash, and a Word,
//     which holds the entry's place and what the eviction policy knows of it.
//   - An entry's home is the bucket that its hash chooses. It takes the first free slot from there on,
//     and stays. Each bucket counts the entries that passed it by, so a search knows where to stop and a
//     removal leaves no tombstone.
//   - A column is an array of one more attribute for each slot. A segment makes it when it first
//     needs it.
//
// # Readers and the writer
//
// Each bucket has a sequence number. The writer makes it odd while it overwrites one of the bucket's
// entries, and advances it when it removes one. A reader notes the number, copies the entry with atomic
// loads, and uses the copy only if the number is even and unchanged. An insert needs no such care: it
// fills a place that no slot leads to, and writes the fingerprint last.
//
// A segment grows by a twelfth, rounded up to what the allocator gives, and splits when it is at its
// largest; it shrinks and merges likewise. So no write moves more than a few thousand entries, and the
// bytes per entry stay level. Resizing builds new segments, and never writes to the old one again. A reader
// still in the old one sees the table as it stood at a moment during its own call, which is all that it
// needs.
//
// Get may be called at any time, unless the table is OffHeap. Every other method needs the owner's lock.
package table

import (
	"iter"
	"math"
	"sync/atomic"

	"github.com/defter/defter/internal/erased"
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
	// Never is the due time of an entry that has none.
	Never = math.MaxInt64
	// Busy is the deadline that Get returns if a write got in its way.
	Busy = -1
)

// Config is what a table must know of its entries. Tables may share one, after its Init.
type Config struct {
	Keys   *erased.Keys
	Values *erased.Type
	Texts  Texts

	Hash    func(Slot) uint64 // if set, it gives the hash with which an entry was inserted, which need not be its key's
	Due     func(Slot) int64  // when the entry should leave; nil if none ever should
	Columns Columns           // those that every segment has from the start
	Shared  Columns           // at most one, which SharedAttr reads
	Ghosts  bool              // keep Ghosts

	// FlatRate is for an owner who charges EntryBytes. Segments then shrink before they take more than that.
	FlatRate bool

	// OffHeap keeps the segments outside the Go heap, if keys and values have no pointers. Readers must then
	// take the lock, and the owner must call Clear before it drops the table.
	OffHeap bool

	rows          *erased.RowType // of a new table, and those by which bytes are counted
	boxBytes      int64
	maxEntryBytes int64
}

// Init completes the Config, and returns it.
func (c *Config) Init() *Config {
	c.rows = erased.NewRowType(c.Keys, c.Values, c.Texts.initial())
	c.boxBytes = c.rows.BoxBytes()
	c.maxEntryBytes = c.placeBytes()*8/5 + c.boxBytes
	return c
}

// A Table is ready for use after Init.
type Table struct {
	sole      atomic.Pointer[segment] // nil if there are several; it spares a small table the directory
	directory atomic.Pointer[directory]
	Tick      atomic.Uint32 // the policy's: a hit on an entry with this stamp is no news to it
	config    *Config

	// Moved, if set, is told of each entry that a resize moves, after its columns are copied.
	Moved func(to Slot)

	segments []*segment // by id, for Refs; nil where an id is free
	freeIDs  []uint32
	bytes    int64 // of the segments and the directory

	// What every insert changes comes last, so that the owner can put it beside its lock.
	newest Slot // of the last insert, while that entry is there
	len    int32
	hand   uint32 // the top of a hash in the segment that the next sample is taken from
	first  Ref    // of its Queue
	last   Ref
}

// A directory's length is a power of two. A segment of depth d fills the run of elements that share
// their top d bits.
type directory []atomic.Pointer[segment]

func (d directory) index(hash uint64) int {
	return int(hash >> 32 * uint64(len(d)) >> 32)
}

// Init makes the table empty.
func (t *Table) Init(config *Config) {
	t.config = config
	t.reset()
}

func (t *Table) reset() {
	t.segments, t.freeIDs = nil, nil
	t.newest, t.len, t.hand, t.first, t.last = Slot{}, 0, 0, 0, 0
	t.bytes = directoryBytes(1)
	dir := make(directory, 1)
	seg := t.newSegment(0, 0, t.config.fit(minPlaces), t.config.rows, t.config.Columns)
	dir[0].Store(seg)
	t.directory.Store(&dir)
	t.sole.Store(seg)
}

func (t *Table) segmentOf(hash uint64) *segment {
	seg := t.sole.Load()
	if seg == nil {
		dir := *t.directory.Load()
		seg = dir[hash>>32*uint64(len(dir))>>32].Load()
	}
	return seg
}

// Get copies the key's value, and returns its deadline and the cell of its word. It needs no lock. The cell is
// nil if the key is absent, or if the deadline is Busy and the caller must ask again. The variable is then
// left with what may be no valid value, and must be cleared before it is read.
func (t *Table) Get(key erased.Key, value erased.Ptr) (deadline int64, cell *Cell) {
	s := t.segmentOf(key.Hash)
	for i, left := s.home(key.Hash), len(s.buckets); left > 0; i, left = s.next(i), left-1 {
		b := &s.buckets[i]
		sequence := b.sequence.Load() &^ 1
		if found := b.match(key.Hash); found != 0 {
			deadline, cell = s.getIn(b, sequence, found, key.Ptr, value)
			if cell != nil || deadline == Busy {
				return deadline, cell
			}
		}
		if !b.passed(fingerprint(key.Hash)) {
			break
		}
	}
	return 0, nil
}

// getIn is Get among some slots of a bucket, which were found after its sequence number was read.
func (s *segment) getIn(b *bucket, sequence uint32, found slotSet, key, value erased.Ptr) (deadline int64, cell *Cell) {
	for ; found != 0 && cell == nil; found = found.rest() {
		row := s.rows.At(b.cells[found.first()].Load().place())
		if s.rows.Has(row, key, &b.sequence, sequence) {
			s.rows.LoadValue(row, value)
			deadline, cell = row.Deadline(), &b.cells[found.first()]
		}
	}
	if b.sequence.Load() != sequence {
		return Busy, nil
	}
	return deadline, cell
}

// Find returns the slot of the key, or the zero Slot.
func (t *Table) Find(key erased.Key) Slot {
	// Most keys are in the first slot that matches, and without a loop the compiler keeps more in registers.
	seg := t.segmentOf(key.Hash)
	home := seg.home(key.Hash)
	b := &seg.buckets[home]
	found := b.match(key.Hash)
	if found == 0 && !b.passed(fingerprint(key.Hash)) {
		return Slot{}
	}
	if found != 0 {
		slot := Slot{seg, b, uint32(home*slots + found.first()), b.cells[found.first()].Load().place()}
		if seg.rows.Has(seg.rows.At(slot.place), key.Ptr, &b.sequence, b.sequence.Load()) {
			return slot
		}
	}
	return seg.find(key)
}

// find is safe without the lock, but may then be wrong about a bucket that is being written.
func (s *segment) find(key erased.Key) Slot {
	fp, home := fingerprint(key.Hash), s.home(key.Hash)
	for i := home; ; {
		b := &s.buckets[i]
		sequence := b.sequence.Load()
		for found := b.match(key.Hash); found != 0; found = found.rest() {
			place := b.cells[found.first()].Load().place()
			if s.rows.Has(s.rows.At(place), key.Ptr, &b.sequence, sequence) {
				return Slot{s, b, uint32(i*slots + found.first()), place}
			}
		}
		i = s.next(i)
		if !b.passed(fp) || i == home {
			return Slot{}
		}
	}
}

// FindFunc returns the first slot that may have the hash and is accepted, or the zero Slot.
func (t *Table) FindFunc(hash uint64, accept func(Slot) bool) Slot {
	seg := t.segmentOf(hash)
	fp, home := fingerprint(hash), seg.home(hash)
	for i := home; ; {
		b := &seg.buckets[i]
		for found := b.match(hash); found != 0; found = found.rest() {
			if slot := seg.slot(i, found.first()); accept(slot) {
				return slot
			}
		}
		i = seg.next(i)
		if !b.passed(fp) || i == home {
			return Slot{}
		}
	}
}

// Len returns the number of entries.
func (t *Table) Len() int { return int(t.len) }

// Insert adds an entry whose key is absent, with the state and stamp of the word. Its attributes are 0. The
// caller must pass its due time to Hasten.
func (t *Table) Insert(key erased.Key, value erased.Ptr, deadline int64, word Word) Slot {
	seg := t.segmentOf(key.Hash)
	if seg.full() {
		t.grow(seg)
		seg = t.segmentOf(key.Hash)
	}
	place := seg.takePlace()
	row := seg.rows.At(place)
	row.SetDeadline(deadline)
	seg.rows.SetValue(row, value)
	seg.rows.SetKey(row, key.Ptr)
	t.len++
	t.newest = seg.link(key.Hash, place, word)
	return t.newest
}

// Remove takes out the entry in the slot. Other slots stay valid until the caller calls Trim. A reader that is still
// copying the entry will discard the copy.
func (t *Table) Remove(slot Slot) {
	if slot.detail().distance() != 0 {
		t.uncountPassing(slot)
	}
	seg, b, j := slot.segment, slot.bucket, slot.index()
	t.len--
	if t.newest.bucket == b && t.newest.at == slot.at {
		t.newest = Slot{}
	}
	seg.len--
	seg.candidates -= candidate(b.cells[j].Load())
	b.clearFingerprint(j)
	b.sequence.Add(2)
	for rest := seg.present; rest != 0; rest &= rest - 1 {
		seg.setAttr(rest.first(), slot.at, 0)
	}
	row := seg.rows.At(slot.place)
	row.SetDeadline(int64(seg.freed))
	seg.freed = slot.place
	seg.rows.Release(row)
}

func (t *Table) uncountPassing(slot Slot) {
	seg, fp := slot.segment, slot.bucket.fingerprint(slot.index())
	for i := t.homeOf(slot); i != uint(slot.at/slots); i = seg.next(i) {
		atomic.StoreUint32(&seg.buckets[i].overflow, seg.buckets[i].countedPassing(fp, -1))
	}
}

// Delete is Find, Remove and Trim, for a key that is present.
func (t *Table) Delete(key erased.Key) {
	slot := t.Find(key)
	t.Remove(slot)
	t.Trim(slot)
}

func (t *Table) hashOf(slot Slot) uint64 {
	if t.config.Hash != nil {
		return t.config.Hash(slot)
	}
	return slot.KeyHash()
}

// homeOf reads the entry's key only if the entry lies too far from home for its slot to say.
func (t *Table) homeOf(slot Slot) uint {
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

// Clear removes every entry at once, whatever their number. It returns a sequence of their slots, which
// needs no lock and is good for reading alone. It lacks those that were off the heap.
func (t *Table) Clear() (removed iter.Seq[Slot]) {
	segments := t.segments
	t.reset()
	for _, seg := range segments {
		seg.unmap()
	}
	return slotsOf(segments)
}
