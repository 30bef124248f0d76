package reuse

import (
	"math/bits"
	"time"

	"github.com/defter/defter/internal/table"
)

// A Policy joins a Shard to its table, whose labels hold the penalties for size. Every method but Hit and
// WantsMiss needs the shard's lock.
type Policy struct {
	// Writers change these, so they have a cache line apart from what hits read.
	Costs   Costs
	recent  recent
	weighed bool // the table's newest entry has been, against a sample
	_       [16]byte

	shard      *Shard
	table      *table.Table
	sizes      *sizes       // nil until NoteSize
	CostColumn table.Column // of each entry's cost; read only once Costs has noted one
}

// NewPolicy returns the policy of the shard with the index.
func NewPolicy(m *Model, index int, t *table.Table) Policy {
	return Policy{shard: m.NewShard(index, &t.Tick), table: t}
}

// leastTurnover is the fewest keys by which a shard that is far from full tells the time.
const leastTurnover = 1024

// Admit returns the word of a new key. The capacity and weight are as for Shard.Admit.
func (p *Policy) Admit(hash uint64, capacity int, weight float32) table.Word {
	if !p.weighed {
		if last := p.table.Newest(); (table.Scope{}).Allows(last) {
			p.recent.push(last.Ref())
		}
	}
	p.weighed = false

	ghosts := p.table.Ghosts(hash)
	soon := max(2<<bits.Len(uint(p.table.Len())), leastTurnover)
	if capacity <= soon {
		return p.shard.Admit(hash, ghosts, capacity, weight)
	}
	// By so distant a cap, time would stand still and no hit would be noted, yet the cap may be lowered.
	// So time goes by what the shard holds, and the word is a tick old, which makes its first hit count.
	word := p.shard.Admit(hash, ghosts, soon, weight)
	return word.With(word.State(), word.Stamp()-1)
}

// NoteSize is told the penalty for the size of each new key, where it is bytes that are capped.
func (p *Policy) NoteSize(size Penalty) {
	if p.sizes == nil {
		p.sizes = new(sizes)
	}
	p.sizes.note(size, p.shard.tick.Load())
}

// Hit notes a use of the cell's entry.
func (p *Policy) Hit(cell *table.Cell) { p.shard.Hit(cell) }

// WantsMiss reports whether Miss should hear of the key.
func (p *Policy) WantsMiss(hash uint64) bool { return p.shard.WantsMiss(hash) }

// Miss notes that a reader did not find a key.
func (p *Policy) Miss(hash uint64) { p.shard.Miss(hash, p.table.Ghosts(hash)) }

// Victim returns the entry that the caller is about to evict, or the zero Slot if there is none. Sizes count
// only with bySize.
func (p *Policy) Victim(scope table.Scope, bySize bool) table.Slot {
	var word table.Word
	var penalty Penalty
	newest := p.table.Newest()
	if p.weighed || !scope.Allows(newest) {
		newest = p.table.Within(scope, p.recent.pop()) // the latest newcomer that has not been weighed yet
	} else {
		p.weighed = true
	}
	if newest.Found() {
		word = newest.Cell().Load()
		if bySize {
			penalty = newest.Label()
		}
		if p.Costs.Any() {
			penalty = p.withCost(penalty, newest)
		}
		if p.shard.Rejects(word, penalty) {
			p.shard.Evicted(p.table.Ghost(newest))
			return newest
		}
	}
	victim := p.choose(scope, bySize, newest, word, penalty)
	if victim.Found() {
		p.shard.Evicted(p.table.Ghost(victim))
	}
	return victim
}

// choose weighs a newcomer, which may be the zero Slot, against a sample.
func (p *Policy) choose(scope table.Scope, bySize bool, newest table.Slot, word table.Word, penalty Penalty) table.Slot {
	var sample table.Sample
	p.table.Sample(&sample, scope)
	if len(sample.Words()) == 0 {
		return table.Slot{}
	}
	if !bySize {
		clear(sample.Labels())
	}
	if bySize && p.sizes != nil {
		p.sizes.demote(sample.Words(), sample.Labels(), p.shard.tick.Load(), p.shard.model.returning.Load())
	}
	if p.Costs.Any() {
		for i, size := range sample.Labels() {
			sample.Labels()[i] = p.withCost(size, sample.Slot(i))
		}
	}
	i := p.shard.Victim(sample.Words(), sample.Labels(), word, penalty)
	if i < 0 {
		return newest
	}
	victim := sample.Slot(i)
	victim.Prefetch() // while its ghost is stored
	return victim
}

// withCost adds the entry's cost to the penalty for its size. A label could not hold that, because it
// changes with the entry's age and with the typical cost.
func (p *Policy) withCost(size Penalty, slot table.Slot) Penalty {
	return p.Costs.Penalty(size, time.Duration(slot.Attr(p.CostColumn)), p.shard.Age(slot.Cell().Load()))
}
