package defter

import (
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/reuse"
	"github.com/defter/defter/internal/table"
)

// adaptive evicts, from a sample, the entry that promises the fewest hits. Package reuse learns what each
// kind of entry promises, and chooses; this file tells it of the caps.
type adaptive[K comparable, V any] struct {
	reuse.Policy[K, V]
	capacity *capacity
	_        [24]byte // makes the size a whole number of lines
}

func (p *adaptive[K, V]) admit(hash uint64, bytes int64) table.Word {
	weight := float32(1)
	if p.capacity.room.Limit.Bytes.Load() != budget.NoLimit && !p.capacity.fullOfEntries() {
		weight = p.capacity.weightOf(bytes)
		p.NoteSize(reuse.SizePenalty(bytes))
	}
	return p.Admit(hash, p.capacity.perShard(), weight)
}

func (p *adaptive[K, V]) hit(cell *table.Cell) { p.Hit(cell) }

// victim lets sizes count only if it is bytes that the cache is short of.
func (p *adaptive[K, V]) victim(scope table.Scope[K, V]) table.Slot[K, V] {
	return p.Victim(scope, !p.capacity.fullOfEntries())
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
		p.Costs.Note(cost)
	}
}

// noteMiss is told of a key that a reader did not find. It needs no lock, and never waits for it.
func (s *shard[K, V]) noteMiss(hash uint64) {
	p, ok := s.policy.(*adaptive[K, V])
	if !ok || !p.WantsMiss(hash) {
		return
	}
	locked := s.mu.TryLock()
	if locked {
		p.Miss(hash)
		s.mu.Unlock()
	}
}
