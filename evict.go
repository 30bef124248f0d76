package defter

import (
	"math/rand/v2"
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/cacheline"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/reuse"
	"github.com/defter/defter/internal/table"
)

// A policy ranks one shard's evictable entries; it never sees a protected one. Its methods run under
// the shard's lock, except as hit says.
type policy interface {
	// admit returns the word of a new entry, whose key and value point to so many bytes. Its state is not 0.
	admit(hash uint64, bytes int64) table.Word
	// hit notes a use of an entry whose stamp is not the shard's tick. It is also called without the
	// lock, and the word may then be in state 0.
	hit(cell *table.Cell)
	// victim returns the entry that is about to be evicted, or the zero Slot if there is none.
	victim(scope table.Scope) table.Slot
}

// An order is a policy that keeps its entries in a sequence, through the column table.Order. Its
// victim is the first of the whole shard, other than the spare.
type order interface {
	policy
	add(slot table.Slot)
	renew(slot table.Slot) // the entry was used, and its deadline may have changed
	remove(slot table.Slot)
	clear()
}

// unranked is the part of an order that has no use for words. Their stamp, like the tick, stays 0.
type unranked struct{}

func (unranked) admit(uint64, int64) table.Word { return table.Unranked }
func (unranked) hit(*table.Cell)                {}

// nearestDeadline is VolatileTTL: it evicts the entry that would expire first.
type nearestDeadline struct {
	unranked
	heap *table.Heap
}

func (p nearestDeadline) add(slot table.Slot)    { p.heap.Push(slot) }
func (p nearestDeadline) renew(slot table.Slot)  { p.heap.Renew(slot) }
func (p nearestDeadline) remove(slot table.Slot) { p.heap.Remove(slot) }
func (p nearestDeadline) clear()                 { p.heap.Clear() }

func (p nearestDeadline) victim(scope table.Scope) table.Slot {
	return p.heap.Least(scope.Spare)
}

// policySetter returns a function that gives the i'th shard its policy.
func policySetter(p Policy, c *capacity, shards int) func(s *shard, i int) {
	var model *reuse.Model
	if p == Adaptive {
		model = reuse.NewModel(shards)
	}
	return func(s *shard, i int) {
		switch p {
		case Adaptive:
			policy := &adaptive{Policy: reuse.NewPolicy(model, i, &s.values), capacity: c}
			policy.CostColumn = costColumn
			s.policy = policy
		case LFU:
			s.policy = newLFU(c, &s.values)
		case LRU, VolatileLRU:
			s.order = newLRU(&s.values)
			s.policy = s.order
		case VolatileTTL:
			s.order = nearestDeadline{heap: s.values.NewHeap(deadlineOf)}
			s.policy = s.order
		case NoEviction: // it protects every entry
		}
	}
}

// protects reports whether a pin or the policy forbids evicting an entry.
func (st *storage) protects(a *attrs) bool {
	switch st.cfg.policy {
	case NoEviction:
		return true
	case VolatileLRU, VolatileTTL:
		// A sliding deadline can saturate, but a hit must never change the answer.
		return a.pinned || !a.sliding && a.deadline == never
	default:
		return a.pinned
	}
}

// evictLocked evicts the shard's victim, and reports whether it had one.
func (s *shard) evictLocked(m *mutation, scope table.Scope) bool {
	if s.evictableLocked() == 0 {
		return false
	}
	victim := s.policy.victim(scope)
	if !victim.Found() {
		return false
	}
	m.reportLocked(s, victim, Evicted)
	s.removeLocked(m, victim)
	return true
}

// evictionsPerHold bounds the time for which a large value holds its shard's lock.
const evictionsPerHold = 128

// makeRoomLocked reserves room for the change, and evicts for it as far as it should in its own shard. It
// returns the key's slot, which that may have moved or swept.
func (m *mutation) makeRoomLocked(s *shard, ch *change, key erased.Key, old table.Slot) (table.Slot, blocker) {
	for range evictionsPerHold {
		var why blocker
		if ch.failure.err != nil {
			why = m.reserveNegativeLocked(s, ch, key, old)
		} else {
			why = m.reserveLocked(s, ch, key, old)
		}
		if why != noRoom && why != noPlace || ch.freeRoomOnly {
			return old, why
		}
		evicted := m.evictHereLocked(s, key.Hash, old, why)
		if !evicted {
			return old, why
		}
		if old.Found() {
			old = s.values.Find(key)
		}
	}
	return old, lockHeldLong
}

// evictHereLocked frees some room in the writer's own shard, unless the shard has less than its share.
func (m *mutation) evictHereLocked(s *shard, hash uint64, old table.Slot, why blocker) bool {
	if due := s.due.Load(); due != never && due <= m.time() {
		swept, _ := s.sweepLocked(m, hash, 1)
		if swept {
			return true
		}
	}
	c := &m.st.capacity
	if c.negatives.Overdrawn() { // those beyond their share go first
		return false
	}
	share := c.fairShare()
	if why == noPlace && s.evictableLocked() >= share-share/4 {
		return s.evictLocked(m, s.values.Near(hash))
	}
	return s.hasShareLocked(share) && s.evictLocked(m, table.Scope{Spare: old})
}

func (s *shard) hasShareLocked(share int64) bool { return s.evictableLocked() >= share-share/32 }

// makeRoomElsewhere works on what blocks a change, with no lock held. It may give up, by refusing the
// value or dropping the negative entry.
func (m *mutation) makeRoomElsewhere(ch *change, key erased.Key, why blocker) {
	switch {
	case ch.failure.err != nil: // it is only worth keeping if there is room to be had
		evicted := why == noRoom && m.evictAnywhere(key) || why == noNegativeRoom && m.evictNegative(key.Hash)
		if !evicted {
			ch.failure = failure{}
		}
	case why != noVictims:
		evicted := m.evictAnywhere(key)
		if !evicted {
			m.awaitRoom()
		}
	case m.st.tooLarge(&ch.attrs):
		ch.refuse(ErrTooLarge)
	default:
		swept := m.sweepSome()
		if !swept {
			ch.refuse(ErrFull)
		}
	}
}

// evictAnywhere evicts one entry other than the value of the key, which may be the zero Key. Negative entries go first
// while they exceed their share, and otherwise last.
func (m *mutation) evictAnywhere(key erased.Key) bool {
	negatives := &m.st.capacity.negatives
	if !negatives.Overdrawn() {
		return m.evictValue(key) || m.evictNegative(key.Hash)
	}
	evicted := m.evictNegative(key.Hash)
	m.negativeRoom.Refund(negatives) // so that it stops at their share
	return evicted || m.evictValue(key)
}

// evictValue prefers a shard that has its share.
func (m *mutation) evictValue(key erased.Key) bool {
	for _, least := range [...]int64{max(1, m.st.capacity.fairShare()), 1} {
		for s := range m.st.shardsFrom(rand.Uint64()) {
			var scope table.Scope
			s.mu.Lock()
			if key != (erased.Key{}) && s == m.st.shardOf(key.Hash) {
				scope.Spare = s.values.Find(key)
			}
			evicted := s.evictableLocked() >= least && s.evictLocked(m, scope)
			s.mu.Unlock()
			if evicted {
				return true
			}
		}
	}
	return false
}

// adaptive evicts, from a sample, the entry that promises the fewest hits. Package reuse learns what each
// kind of entry promises, and chooses; this file tells it of the caps.
type adaptive struct {
	reuse.Policy
	capacity *capacity
	_        cacheline.Pad
}

func (p *adaptive) admit(hash uint64, bytes int64) table.Word {
	limit, weight := &p.capacity.room.Limit, float32(1)
	if limit.Bytes.Load() == budget.NoLimit {
		return p.Admit(hash, p.capacity.shareOf(limit.Entries.Load()), weight)
	}
	if !p.capacity.fullOfEntries() {
		weight = p.capacity.weightOf(bytes)
		p.NoteSize(reuse.SizePenalty(bytes))
	}
	return p.Admit(hash, p.capacity.perShard(), weight)
}

func (p *adaptive) hit(cell *table.Cell) { p.Hit(cell) }

// victim lets sizes count only if it is bytes that the cache is short of.
func (p *adaptive) victim(scope table.Scope) table.Slot {
	return p.Victim(scope, !p.capacity.fullOfEntries())
}

// penaltyLocked returns what the label of an entry that is being stored says of its size, and tells the
// policy of its cost.
func (s *shard) penaltyLocked(a *attrs) reuse.Penalty {
	if a.cost != 0 {
		s.noteCostLocked(a.cost)
	}
	return reuse.SizePenalty(a.bytes)
}

func (s *shard) noteCostLocked(cost time.Duration) {
	if p, ok := s.policy.(*adaptive); ok {
		p.Costs.Note(cost)
	}
}

// noteMiss is told of a key that a reader did not find. It needs no lock, and never waits for it.
func (s *shard) noteMiss(hash uint64) {
	p, ok := s.policy.(*adaptive)
	if !ok || !p.WantsMiss(hash) {
		return
	}
	locked := s.mu.TryLock()
	if locked {
		p.Miss(hash)
		s.mu.Unlock()
	}
}
