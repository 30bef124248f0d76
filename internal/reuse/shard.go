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

// A Shard is the policy of one shard. Every method but Hit and WantsMiss needs the shard's lock.
type Shard struct {
	// These seldom change, so hits find them in a cache line that all cores share.
	model    *Model
	index    int
	tick     *atomic.Uint32
	evidence atomic.Pointer[evidence] // nil until a learning shard first evicts
	watching atomic.Bool              // it wants to hear of every miss
	_        [28]byte

	clock    atomic.Uint64 // a moment
	step     atomic.Uint64 // how far a new key moves the clock
	capacity int
	learners int // how many of the cache's shards should learn

	bar     uint32 // the lowest rank in the last sample
	trusted int    // how many evictions that sample may stand for
	waived  int    // how many it has

	credit int // for how many more misses it is worth watching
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

// Age returns the ticks since the word's entry was last used.
func (s *Shard) Age(w table.Word) uint32 { return w.Age(s.tick.Load()) }

// timedReuses is how many of an entry's reuses move the clock.
const timedReuses = 8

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
	if e := s.evidence.Load(); e != nil {
		e.reuses.at(w, now).Add(1)
		e.rivalry.hit(w.Age(now))
	}
	if reusesOf(w) < timedReuses && rand.Uint32()%4 == 0 { // writers want the clock's cache line
		s.advance(s.step.Load() / 4)
	}
}

// Admit returns the word of a new key. The ghosts are those of its hash, or nil; capacity is how many
// entries the shard holds when the cache is full, and at least 1. The weight is how many average entries
// the key takes the room of, so that time passes at the rate at which LRU would turn the cache over.
func (s *Shard) Admit(hash uint64, ghosts *table.Ghosts, capacity int, weight float32) table.Word {
	if capacity != s.capacity {
		s.capacity = capacity
		s.learners = min(s.model.shards, maxLearners, 1+(learnFrom-1)/capacity)
		s.step.Store(turnover << 32 / uint64(capacity))
	}
	now := s.tick.Load() // from before the step, so that a small cache sees its newest entry's first hit
	step := s.step.Load()
	if weight != 1 {
		step = uint64(int64(float32(int64(step)) * min(weight, float32(capacity))))
	}
	s.advance(step)
	word := newcomer(hash, now)
	if ghost := ghostOf(word, ghosts); ghost != nil {
		return s.revive(ghost, now)
	}
	return word
}

// maxTrusted bounds the evictions that go by without a sample, so that entries gone cold are found.
const maxTrusted = 7

// Rejects reports whether newest, the shard's last newcomer, should be evicted with no new sample.
// In a scan or a long tail one newcomer after another ranks below the whole sample. The longer that
// goes on, the longer a sample is trusted.
func (s *Shard) Rejects(newest table.Word, penalty Penalty) bool {
	if s.waived == s.trusted || s.model.ranking().of(newest, penalty, s.tick.Load()) > s.bar {
		return false
	}
	s.waived++
	return true
}

// Victim returns the index in sample, which is not empty, of the entry to evict, or -1 for newest:
// the shard's last newcomer, or 0 if it is gone.
func (s *Shard) Victim(sample []table.Word, penalties []Penalty, newest table.Word, newestPenalty Penalty) int {
	now := s.tick.Load()
	s.learn(sample, penalties, now)
	ranking := s.model.ranking()
	// The rank, the age and the index in one number, so that finding the least takes no branch.
	order := func(w table.Word, penalty Penalty, index int) uint64 {
		return uint64(ranking.of(w, penalty, now))<<32 | uint64(w.Age(now)^ranking.ties)<<8 | uint64(index)
	}
	least := uint64(math.MaxUint64)
	penalties = penalties[:len(sample)]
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
