package defter

import (
	"math/bits"
	"time"

	"github.com/defter/defter/internal/reuse"
	"github.com/defter/defter/internal/table"
)

// adaptive evicts, from a sample, the entry that promises the fewest hits. Package reuse learns
// what each kind of entry promises; this file joins it to a shard's table.
type adaptive[K comparable, V any] struct {
	capacity *capacity
	values   *table.Table[K, V]
	model    *reuse.Shard
	costs    reuse.Costs // guarded by the shard's lock
}

// leastTurnover is the fewest keys by which a shard that is far from full tells the time.
const leastTurnover = 1024

func (p *adaptive[K, V]) admit(hash uint64) table.Word {
	ghosts, capacity := p.values.Ghosts(hash), p.capacity.perShard()
	soon := max(2<<bits.Len(uint(p.values.Len())), leastTurnover)
	if capacity <= soon {
		return p.model.Admit(hash, ghosts, capacity)
	}
	// By so distant a cap, time would stand still and no hit would be noted, yet the cap may be lowered.
	// So time goes by what the shard holds, and the word is a tick old, which makes its first hit count.
	word := p.model.Admit(hash, ghosts, soon)
	return word.With(word.State(), word.Stamp()-1)
}

func (p *adaptive[K, V]) hit(cell *table.Cell) { p.model.Hit(cell) }

func (p *adaptive[K, V]) victim(scope table.Scope[K, V]) table.Slot[K, V] {
	victim := p.choose(scope)
	if victim.Found() {
		p.model.Evicted(p.values.Ghost(victim))
	}
	return victim
}

// choose weighs the shard's last newcomer against a sample. Sizes count only if it is bytes that the
// cache is short of.
func (p *adaptive[K, V]) choose(scope table.Scope[K, V]) table.Slot[K, V] {
	bySize := !p.capacity.fullOfEntries()
	var word table.Word
	var penalty reuse.Penalty
	newest := p.values.Newest(scope)
	if newest.Found() {
		word = newest.Cell().Load()
		if bySize {
			penalty = newest.Label()
		}
		if p.costs.Any() {
			penalty = p.withCost(penalty, newest)
		}
		if p.model.Rejects(word, penalty) {
			return newest
		}
	}

	var sample table.Sample[K, V]
	p.values.Sample(&sample, scope)
	if len(sample.Words()) == 0 {
		return table.Slot[K, V]{}
	}
	if !bySize {
		clear(sample.Labels())
	}
	if p.costs.Any() {
		for i, size := range sample.Labels() {
			sample.Labels()[i] = p.withCost(size, sample.Slot(i))
		}
	}
	i := p.model.Victim(sample.Words(), sample.Labels(), word, penalty)
	if i < 0 {
		return newest
	}
	return sample.Slot(i)
}

// withCost adds the entry's cost to the penalty for its size. A label could not hold that, because it
// changes with the entry's age and with the typical cost.
func (p *adaptive[K, V]) withCost(size reuse.Penalty, slot table.Slot[K, V]) reuse.Penalty {
	return p.costs.Penalty(size, time.Duration(slot.Attr(costColumn)), p.model.Age(slot.Cell().Load()))
}

// penaltyOf returns what the label of an entry that is being stored says of its size, and tells the
// policy of its cost. It needs s.mu.
func (s *shard[K, V]) penaltyOf(a *attrs) reuse.Penalty {
	if a.cost != 0 {
		s.noteCost(a.cost)
	}
	return reuse.SizePenalty(a.bytes)
}

func (s *shard[K, V]) noteCost(cost time.Duration) {
	if p, ok := s.policy.(*adaptive[K, V]); ok {
		p.costs.Note(cost)
	}
}

// noteMiss is told of a key that a reader did not find. It needs no lock, and never waits for it.
func (s *shard[K, V]) noteMiss(hash uint64) {
	p, ok := s.policy.(*adaptive[K, V])
	if !ok || !p.model.WantsMiss(hash) {
		return
	}
	locked := s.mu.TryLock()
	if locked {
		p.model.Miss(hash, s.values.Ghosts(hash))
		s.mu.Unlock()
	}
}
