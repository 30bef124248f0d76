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

// A Stripe is the policy of one lock stripe. Every method but Hit needs the stripe's lock.
type Stripe struct {
	// These seldom change, so hits find them in a cache line that all cores share.
	model    *Model
	index    int
	tick     *atomic.Uint32
	evidence atomic.Pointer[evidence] // nil until a learning stripe first evicts
	_        [32]byte

	clock    atomic.Uint64 // a moment
	step     atomic.Uint64 // how far a new key moves the clock
	capacity int
	learners int // how many of the cache's stripes should learn

	bar      uint32 // the lowest rank in the last sample
	patience int    // how many evictions that sample may stand for
	waived   int    // how many it has
	_        [8]byte
}

// NewStripe returns the stripe with the index. It keeps the current stamp in tick.
func (m *Model) NewStripe(index int, tick *atomic.Uint32) *Stripe {
	return &Stripe{model: m, index: index, tick: tick}
}

// advance moves the clock. Hits race to call it, so it reads the stamp before the clock: a stamp that
// went back would make the latest entries look the oldest.
func (s *Stripe) advance(by uint64) {
	s.clock.Add(by)
	for {
		old := s.tick.Load()
		if now := moment(s.clock.Load()).stamp(); now == old || s.tick.CompareAndSwap(old, now) {
			return
		}
	}
}

func (s *Stripe) countReuse(w table.Word, now uint32) {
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
func (s *Stripe) Hit(cell *table.Cell) {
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
// entries the stripe holds when the cache is full, and at least 1.
func (s *Stripe) Admit(hash uint64, ghosts *table.Ghosts, capacity int) table.Word {
	if capacity != s.capacity {
		s.capacity = capacity
		s.learners = min(s.model.stripes, maxLearners, 1+(learnFrom-1)/capacity)
		s.step.Store(turnover << 32 / uint64(capacity))
	}
	now := s.tick.Load() // from before the step, so that a small cache sees its newest entry's first hit
	s.advance(s.step.Load())
	word := newcomer(hash, now)
	if ghosts != nil {
		for i, ghost := range ghosts {
			if ghost.SameTag(word) && (ghost.State() == word.State() || !isNewcomer(ghost)) {
				ghosts[i] = 0
				s.countReuse(ghost, now)
				return reused(ghost, now)
			}
		}
	}
	return word
}

// maxPatience bounds the evictions that go by without a sample, so that entries gone cold are found.
const maxPatience = 7

// Rejects reports whether newest, the stripe's last newcomer, should be evicted with no new sample.
// In a scan or a long tail one newcomer after another ranks below the whole sample. The longer that
// goes on, the longer a sample is trusted.
func (s *Stripe) Rejects(newest table.Word) bool {
	if s.waived == s.patience || newest == 0 || s.model.ranks.at(newest, s.tick.Load()).Load() > s.bar {
		return false
	}
	s.waived++
	return true
}

// Victim returns the index in sample, which is not empty, of the entry to evict, or -1 for newest:
// the stripe's last newcomer, or 0 if it is gone. Of equals it takes the youngest.
//
// Unless sizes is nil, it holds the size of newest and then those of the sample, and each rank is
// divided by about the square root of its size. Dividing by the size itself gains few more hits, and
// loses many more of the bytes.
func (s *Stripe) Victim(sample []table.Word, newest table.Word, sizes []float32) int {
	now, ranks := s.tick.Load(), &s.model.ranks
	s.learn(sample, now)
	// The rank, the age and the place in one number, so that finding the least takes no branch.
	order := func(w table.Word, place int) uint64 {
		rank := ranks.at(w, now).Load()
		if sizes != nil {
			rank += (math.MaxInt32 - math.Float32bits(sizes[place])) / 2 // a float's bits are near its logarithm
		}
		return uint64(rank)<<32 | uint64(w.Age(now))<<8 | uint64(place)
	}
	least := uint64(math.MaxUint64)
	for i, w := range sample {
		least = min(least, order(w, i+1))
	}
	s.bar, s.waived = uint32(least>>32), 0
	if newest != 0 && order(newest, 0) < least {
		s.patience = min(s.patience+2, maxPatience)
		return -1
	}
	s.patience = 0
	return int(uint8(least)) - 1
}

// Evicted keeps the victim's word among the ghosts of its hash, in the place of the oldest. The ghost
// of an entry that was never reused has less to tell, and counts as four times its age.
func (s *Stripe) Evicted(word table.Word, ghosts *table.Ghosts) {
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
