package reuse

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/table"
)

// A Policy joins a Shard to its table, whose labels hold the penalties for size. Every method but Hit and
// WantsMiss needs the shard's lock.
type Policy[K comparable, V any] struct {
	// Writers change these, so they have a cache line apart from what hits read.
	Costs   Costs
	recent  recent
	weighed bool // the table's newest item has been, against a sample
	_       [16]byte

	shard      *Shard
	table      *table.Table[K, V]
	sizes      *sizes       // nil until NoteSize
	CostColumn table.Column // of each item's cost; read only once Costs has noted one
}

// NewPolicy returns the policy of the shard with the index. It keeps the current stamp in tick.
func NewPolicy[K comparable, V any](m *Model, index int, tick *atomic.Uint32, t *table.Table[K, V]) Policy[K, V] {
	return Policy[K, V]{shard: m.NewShard(index, tick), table: t}
}

// leastTurnover is the fewest keys by which a shard that is far from full tells the time.
const leastTurnover = 1024

// Admit returns the word of a new key. The capacity and weight are as for Shard.Admit.
func (p *Policy[K, V]) Admit(hash uint64, capacity int, weight float32) table.Word {
	if !p.weighed {
		if last := p.table.Newest(table.Scope[K, V]{}); last.Found() {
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
func (p *Policy[K, V]) NoteSize(size Penalty) {
	if p.sizes == nil {
		p.sizes = new(sizes)
	}
	p.sizes.note(size, p.shard.tick.Load())
}

// Hit notes a use of the cell's item.
func (p *Policy[K, V]) Hit(cell *table.Cell) { p.shard.Hit(cell) }

// WantsMiss reports whether Miss should hear of the key.
func (p *Policy[K, V]) WantsMiss(hash uint64) bool { return p.shard.WantsMiss(hash) }

// Miss notes that a reader did not find a key.
func (p *Policy[K, V]) Miss(hash uint64) { p.shard.Miss(hash, p.table.Ghosts(hash)) }

// Victim returns the item that the caller is about to evict, or the zero Slot if there is none. Sizes count
// only with bySize.
func (p *Policy[K, V]) Victim(scope table.Scope[K, V], bySize bool) table.Slot[K, V] {
	victim := p.choose(scope, bySize)
	if victim.Found() {
		p.shard.Evicted(p.table.Ghost(victim))
	}
	return victim
}

// choose weighs the shard's last newcomer against a sample.
func (p *Policy[K, V]) choose(scope table.Scope[K, V], bySize bool) table.Slot[K, V] {
	var word table.Word
	var penalty Penalty
	newest := p.newcomer(scope)
	if newest.Found() {
		word = newest.Cell().Load()
		if bySize {
			penalty = newest.Label()
		}
		if p.Costs.Any() {
			penalty = p.withCost(penalty, newest)
		}
		if p.shard.Rejects(word, penalty) {
			return newest
		}
	}

	var sample table.Sample[K, V]
	p.table.Sample(&sample, scope)
	if len(sample.Words()) == 0 {
		return table.Slot[K, V]{}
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

// newcomer returns the latest that has not been weighed yet, or the zero Slot.
func (p *Policy[K, V]) newcomer(scope table.Scope[K, V]) table.Slot[K, V] {
	if newest := p.table.Newest(scope); newest.Found() && !p.weighed {
		p.weighed = true
		return newest
	}
	return p.table.Within(scope, p.recent.pop())
}

// withCost adds the item's cost to the penalty for its size. A label could not hold that, because it
// changes with the item's age and with the typical cost.
func (p *Policy[K, V]) withCost(size Penalty, slot table.Slot[K, V]) Penalty {
	return p.Costs.Penalty(size, time.Duration(slot.Attr(p.CostColumn)), p.shard.Age(slot.Cell().Load()))
}
