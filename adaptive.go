package defter

import (
	"github.com/defter/defter/internal/reuse"
	"github.com/defter/defter/internal/table"
)

// adaptive evicts, from a sample, the entry that promises the fewest hits. Package reuse learns
// what each kind of entry promises; this file joins it to a shard's table.
type adaptive[K comparable, V any] struct {
	capacity *capacity
	values   *table.Table[K, V]
	model    *reuse.Shard
}

func (p *adaptive[K, V]) admit(hash uint64) table.Word {
	return p.model.Admit(hash, p.values.Ghosts(hash), p.capacity.perShard())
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
	i := p.model.Victim(sample.Words(), sample.Labels(), word, penalty)
	if i < 0 {
		return newest
	}
	return sample.Slot(i)
}

// penaltyOf returns what an entry's label says of its size and cost. It needs s.mu.
func (s *shard[K, V]) penaltyOf(a *attrs) reuse.Penalty { return reuse.SizePenalty(a.bytes) }

// noteMiss is told of a key that a reader did not find. It needs no lock.
func (s *shard[K, V]) noteMiss(uint64) {}
