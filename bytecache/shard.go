package bytecache

import (
	"sync/atomic"
	"unsafe"

	"github.com/defter/defter/internal/arena"
	"github.com/defter/defter/internal/cacheline"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/reuse"
	"github.com/defter/defter/internal/spin"
	"github.com/defter/defter/internal/table"
)

// The index maps a digest, which is 32 bits of a key's hash, to the record that has the key itself. Several
// keys may share a digest.
type (
	index = table.Table
	slot  = table.Slot
	scope = table.Scope
)

// An indexed is the value of an entry of the index, whose keys are empty.
type indexed struct {
	digest uint32
	record arena.Ref
}

func indexedIn(slot slot) indexed { return *erased.At[indexed](slot.Value()) }

func (s *shard) insert(entry indexed, deadline int64, word table.Word) slot {
	return s.index.Insert(erased.Key{Hash: spread(entry.digest)}, erased.To(&erased.Var[indexed]{V: entry}), deadline, word)
}

func setRecord(slot slot, record arena.Ref, deadline int64) {
	slot.Overwrite(erased.To(&erased.Var[indexed]{V: indexed{indexedIn(slot).digest, record}}), deadline)
}

// spread turns a digest into a hash of which the index can use all parts.
func spread(digest uint32) uint64 { return uint64(digest) * 0x9e3779b97f4a7c15 }

var indexConfig = (&table.Config{
	Keys:    erased.KeysOf[struct{}](),
	Values:  erased.TypeOf[indexed](),
	Hash:    func(slot slot) uint64 { return spread(indexedIn(slot).digest) },
	Due:     slot.Deadline,
	Ghosts:  true,
	OffHeap: true,
}).Init()

// A shard holds everything about the keys whose hashes end in its number. Readers take its lock too, which
// is what makes it safe to reuse and unmap memory. Its methods need the lock.
type shard struct {
	shardHead
	_       [cacheline.Size - unsafe.Sizeof(shardHead{})%cacheline.Size]byte
	policy  reuse.Policy
	_       [cacheline.Size - unsafe.Sizeof(reuse.Policy{})%cacheline.Size]byte
	records arena.Arena
	_       [cacheline.Size - unsafe.Sizeof(arena.Arena{})%cacheline.Size]byte
}

// The order of a shardHead gives a lookup one cache line to change, and keeps the other lines that it reads from those
// that writers change. Its lock guards all of the shard that is not atomic.
type shardHead struct {
	clock     *clock.Clock
	number    int32
	hasLoaded bool         // some key may have a flight or a negative entry
	untidy    bool         // a sweep will come for the memory that it has freed
	due       int64        // no later than the next entry should be swept
	roughLen  atomic.Int64 // written under mu; within a sixteenth of the number of entries
	index     index
	mu        spin.Mutex
	counts    struct{ hits, misses, evictions, expirations, rejections uint64 }
	booked    struct{ records, index int64 }
}

func (s *shard) find(digest uint32, key []byte) slot {
	return s.index.FindFunc(spread(digest), func(slot slot) bool {
		if indexedIn(slot).digest != digest {
			return false
		}
		s.prefetch(slot)
		return s.records.HasKey(indexedIn(slot).record, key)
	})
}

// slotOf returns the slot that leads to the record, or the zero slot. Unlike find, it reads no key.
func (s *shard) slotOf(digest uint32, record arena.Ref) slot {
	return s.index.FindFunc(spread(digest), func(slot slot) bool { return indexedIn(slot) == indexed{digest, record} })
}

// prefetch asks for the entry's record, whose size its label gives roughly.
func (s *shard) prefetch(slot slot) {
	s.records.Prefetch(indexedIn(slot).record, reuse.SizeBound(slot.Label()))
}

// isLive accepts the zero slot.
func (s *shard) isLive(slot slot) bool { return slot.Found() && !s.clock.Reached(slot.Deadline()) }

// used returns the bytes of the index, and those that the records have taken.
func (s *shard) used() int64 { return s.index.Bytes() + s.records.Used() }

// get appends the key's live value to dst. It counts a hit, but not a miss.
func (s *shard) get(dst []byte, digest uint32, key []byte) ([]byte, bool) {
	slot := s.find(digest, key)
	if !slot.Found() && s.policy.WantsMiss(spread(digest)) {
		s.policy.Miss(spread(digest))
	}
	if !s.isLive(slot) {
		return dst, false
	}
	s.counts.hits++
	s.noteUse(slot.Cell())
	return s.records.AppendValue(dst, indexedIn(slot).record), true
}

func (s *shard) noteUse(cell *table.Cell) {
	if cell.Load().Stamp() != s.index.Tick.Load() {
		s.policy.Hit(cell)
	}
}

// recordOf returns the zero Ref for the zero slot.
func recordOf(slot slot) arena.Ref {
	if !slot.Found() {
		return 0
	}
	return indexedIn(slot).record
}

func (s *shard) overwrite(slot slot, record arena.Ref, deadline int64) {
	if !s.isLive(slot) {
		s.counts.expirations++
	}
	if indexedIn(slot).record != record || slot.Deadline() != deadline {
		setRecord(slot, record, deadline)
	}
	s.noteUse(slot.Cell())
}

// remove may shrink the index, after which no slot is valid.
func (s *shard) remove(slot slot) {
	s.unlink(slot)
	s.index.Trim(slot)
}

// unlink is the part of remove that leaves other slots valid.
func (s *shard) unlink(slot slot) {
	if !s.isLive(slot) {
		s.counts.expirations++
	}
	record := indexedIn(slot).record
	s.index.Remove(slot) // first, while a prefetched record arrives
	s.records.Remove(record)
}

// moved follows a record that its arena has moved.
func (s *shard) moved(digest uint32, from, to arena.Ref) {
	slot := s.slotOf(digest, from)
	setRecord(slot, to, slot.Deadline())
}

// clear removes every entry.
func (s *shard) clear() {
	if now := s.clock.Now(); s.due <= now {
		for slot := range s.index.All() {
			if slot.Deadline() <= now {
				s.counts.expirations++
			}
		}
	}
	s.index.Clear()
	s.records.Clear()
}
