package reuse

import (
	"math"
	"math/rand/v2"
	"sync/atomic"

	"github.com/defter/defter/internal/table"
)

// A moment is a count of ticks with 32 bits of fraction. It wraps.
type moment uint64

func (m moment) stamp() uint32 { return uint32(m>>32) & table.StampMask }

func (m moment) since(earlier moment) float64 { return float64(m-earlier) / (1 << 32) }

// A Shard is the policy of one shard. Every method but Hit needs the shard's lock.
type Shard struct {
	// These seldom change, so hits find them in a cache line that all cores share.
	model    *Model
	index    int
	tick     *atomic.Uint32
	evidence atomic.Pointer[evidence] // nil until a learning shard first evicts
	_        [32]byte

	clock    atomic.Uint64 // a moment
	step     atomic.Uint64 // how far a new key moves the clock
	capacity int
	learners int // how many of the cache's shards should learn

	bar     uint32 // the lowest rank in the last sample
	trusted int    // how many evictions that sample may stand for
	waived  int    // how many it has
	_       [8]byte
}

// NewShard returns the shard with the index. It keeps the current stamp in tick.
func (m *Model) NewShard(index int, tick *atomic.Uint32) *Shard {
	return &Shard{model: m, index: index, tick: tick}
}

// advance moves the clock. Hits race to call it, so it reads the stamp before the clock: a stamp that
// went back would make the latest entries look the oldest.
func (s *Shard) advance(by uint64) {
	s.clock.Add(by)
	for {
		old := s.tick.Load()
		if now := moment(s.clock.Load()).stamp(); now == old || s.tick.CompareAndSwap(old, now) {
			return
		}
	}
}

func (s *Shard) countReuse(w table.Word, now uint32) {
	if e := s.evidence.Load(); e != nil {
		e.reuses.at(w, now).Add(1)
	}
}

// timedReuses is how many of an entry's reuses move the clock.
const timedReuses = 2

// Hit notes a use of the cell's entry. Uses within one tick count once. It needs no lock.
//
// Without misses time would stand still, and a set of keys that is stored and then read would look
// no better than a scan. So each of an entry's first reuses counts as a sixteenth of a new key.
// When all have had those, time does stand still, and hits write nothing.
func (s *Shard) Hit(cell *table.Cell) {
	w := cell.Load()
	now := s.tick.Load()
	if w.State() == 0 || w.Stamp() == now || !cell.Revise(w, reused(w, now)) {
		return
	}
	s.countReuse(w, now)
	if reusesOf(w) < timedReuses && rand.Uint32()%4 == 0 { // writers want the clock's cache line
		s.advance(s.step.Load() / 4)
	}
}

// Admit returns the word of a new key. The ghosts are those of its hash, or nil; capacity is how many
// entries the shard holds when the cache is full, and at least 1.
func (s *Shard) Admit(hash uint64, ghosts *table.Ghosts, capacity int) table.Word {
	if capacity != s.capacity {
		s.capacity = capacity
		s.learners = min(s.model.shards, maxLearners, 1+(learnFrom-1)/capacity)
		s.step.Store(turnover << 32 / uint64(capacity))
	}
	now := s.tick.Load() // from before the step, so that a small cache sees its newest entry's first hit
	s.advance(s.step.Load())
	word := newcomer(hash, now)
	if ghosts != nil {
		for i, ghost := range ghosts {
			if ghost.SameKey(word) && (ghost.State() == word.State() || !isNewcomer(ghost)) {
				ghosts[i] = 0
				s.countReuse(ghost, now)
				return reused(ghost, now)
			}
		}
	}
	return word
}

// A Penalty lowers an entry's rank, by a quarter of a doubling for each step.
type Penalty = table.Label

// MaxPenalty is the greatest Penalty. The higher bits of a label are ignored.
const MaxPenalty = 1<<7 - 1

// SizePenalty divides a rank by about the square root of the size. Dividing by the size itself gains
// few more hits, and loses many more of the bytes.
func SizePenalty(bytes int64) Penalty {
	// The top bits of a float32 count half doublings.
	return Penalty(min(math.Float32bits(float32(bytes+1))>>22-127<<1, MaxPenalty))
}

// rankOf returns the bits of a float32, which are near its logarithm.
func (s *Shard) rankOf(w table.Word, penalty Penalty, now uint32) uint32 {
	return s.model.ranks.at(w, now).Load() + uint32(^penalty&MaxPenalty)<<21
}

// maxTrusted bounds the evictions that go by without a sample, so that entries gone cold are found.
const maxTrusted = 7

// Rejects reports whether newest, the shard's last newcomer, should be evicted with no new sample.
// In a scan or a long tail one newcomer after another ranks below the whole sample. The longer that
// goes on, the longer a sample is trusted.
func (s *Shard) Rejects(newest table.Word, penalty Penalty) bool {
	if s.waived == s.trusted || s.rankOf(newest, penalty, s.tick.Load()) > s.bar {
		return false
	}
	s.waived++
	return true
}

// Victim returns the index in sample, which is not empty, of the entry to evict, or -1 for newest:
// the shard's last newcomer, or 0 if it is gone. Of equals it takes the youngest.
func (s *Shard) Victim(sample []table.Word, penalties []Penalty, newest table.Word, newestPenalty Penalty) int {
	now := s.tick.Load()
	s.learn(sample, now)
	// The rank, the age and the index in one number, so that finding the least takes no branch.
	order := func(w table.Word, penalty Penalty, index int) uint64 {
		return uint64(s.rankOf(w, penalty, now))<<32 | uint64(w.Age(now))<<8 | uint64(index)
	}
	least := uint64(math.MaxUint64)
	for i, w := range sample {
		least = min(least, order(w, penalties[i], i+1))
	}
	s.bar, s.waived = uint32(least>>32), 0
	if newest != 0 && order(newest, newestPenalty, 0) < least {
		s.trusted = min(s.trusted+2, maxTrusted)
		return -1
	}
	s.trusted = 0
	return int(uint8(least)) - 1
}

// Evicted keeps the victim's word among the ghosts of its hash, in the place of the oldest. The ghost
// of an entry that was never reused has less to tell, and counts as four times its age.
func (s *Shard) Evicted(word table.Word, ghosts *table.Ghosts) {
	now := s.tick.Load()
	if e := s.evidence.Load(); e != nil && e.waited > 0 {
		e.expose(ghosts[:], e.waited*ghostsPerEntry, now)
		e.waited = 0
	}
	var oldest uint32
	for i, ghost := range ghosts {
		age := ghost.Age(now)
		if isNewcomer(ghost) {
			age *= 4
		}
		if ghost == 0 {
			age = math.MaxUint32
		}
		oldest = max(oldest, age<<8|uint32(i))
	}
	ghosts[uint8(oldest)] = word
}
