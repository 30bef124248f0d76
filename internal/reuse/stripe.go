package reuse

import (
	"math"
	"sync/atomic"

	"github.com/defter/defter/internal/table"
)

const missWeight = 16

// A Stripe is the policy of one lock stripe. Every method but Hit needs the stripe's lock.
type Stripe struct {
	model *Model
	tick  *atomic.Uint32
	index int
	tally atomic.Pointer[tally]
	step  atomic.Uint64
	clock atomic.Uint64
}

type tally struct {
	reuses   [classes][ages]atomic.Uint32
	exposure [classes][ages]float32
	seen     uint64
	due      uint64
	next     int
	weight   float32
}

// NewStripe returns a stripe that publishes its stamp in tick.
func (m *Model) NewStripe(index int, tick *atomic.Uint32) *Stripe {
	return &Stripe{model: m, tick: tick, index: index}
}

func (s *Stripe) advance(by uint64) uint32 {
	now := uint32(s.clock.Add(by)>>32) & table.StampMask
	if now != s.tick.Load() {
		s.tick.Store(now)
	}
	return now
}

func (s *Stripe) count(w table.Word, now uint32) {
	if t := s.tally.Load(); t != nil {
		t.reuses[classOf[w.State()]][band(w.Age(now))].Add(1)
	}
}

// Hit notes a use of the cell's entry.
func (s *Stripe) Hit(cell *table.Cell) {
	w := cell.Load()
	now := s.tick.Load()
	if w.State() == 0 || w.Stamp() == now || !cell.Revise(w, w.With(reused(w.State(), w.Age(now)), now)) {
		return
	}
	s.count(w, now)
	if w.State()/gaps < maxUses {
		s.advance(s.step.Load() / missWeight)
	}
}

// Admit returns the word of a new key.
func (s *Stripe) Admit(tag table.Word, ghosts *table.Ghosts, capacity int) table.Word {
	step := turnover << 32 / uint64(capacity)
	if step != s.step.Load() {
		s.step.Store(step)
	}
	now := s.advance(step)
	if ghosts != nil {
		for i, g := range ghosts {
			if g.SameTag(tag) && g != 0 {
				ghosts[i] = 0
				s.count(g, now)
				return tag.With(reused(g.State(), g.Age(now)), now)
			}
		}
	}
	return tag.With(fresh, now)
}

// Victim returns the index in sample of the entry to evict, or -1 for newest.
func (s *Stripe) Victim(sample []table.Word, newest table.Word) int {
	now := s.tick.Load()
	s.learn(sample, now)
	rank := func(w table.Word) uint64 {
		return uint64(s.model.ranks[classOf[w.State()]][band(w.Age(now))].Load()) << 32
	}
	least := uint64(math.MaxUint64)
	if newest != 0 {
		least = rank(newest)
	}
	for i, w := range sample {
		least = min(least, rank(w)|uint64(i+1))
	}
	return int(uint32(least)) - 1
}

func (s *Stripe) learn(sample []table.Word, now uint32) {
	t, clock := s.tally.Load(), s.clock.Load()
	capacity := float32(turnover<<32) / float32(max(s.step.Load(), 1))
	if t == nil {
		if s.index >= 8 || float32(s.index)*capacity >= 4096 {
			return
		}
		t = &tally{seen: clock, due: clock}
		s.tally.Store(t)
	}
	t.weight = float32(clock-t.seen) / (1 << 32) * capacity
	t.seen = clock
	each := t.weight / float32(len(sample))
	for _, w := range sample {
		t.exposure[classOf[w.State()]][band(w.Age(now))] += each
	}
	if m := s.model; clock >= t.due && m.mu.TryLock() {
		t.due = clock + 1<<32
		class := t.next
		t.next = (class + 1) % classes
		const keep = 0.995
		for b := range ages {
			m.reuses[class][b] = m.reuses[class][b]*keep + float32(t.reuses[class][b].Swap(0))
			m.exposure[class][b] = m.exposure[class][b]*keep + t.exposure[class][b]
			t.exposure[class][b] = 0
		}
		m.rank(class)
		m.mu.Unlock()
	}
}

// Evicted keeps the word among the ghosts, in place of the oldest.
func (s *Stripe) Evicted(word table.Word, ghosts *table.Ghosts) {
	if ghosts == nil {
		return
	}
	now, t := s.tick.Load(), s.tally.Load()
	oldest := uint32(0)
	for i, g := range ghosts {
		age := g.Age(now)
		if g == 0 {
			age = table.StampMask + 1
		} else if t != nil {
			t.exposure[classOf[g.State()]][band(age)] += t.weight / 4
		}
		oldest = max(oldest, age<<3|uint32(i))
	}
	ghosts[oldest&7] = word
}
