package defter

import (
	"math/rand/v2"

	"github.com/defter/defter/internal/reuse"
	"github.com/defter/defter/internal/table"
)

// A policy ranks one shard's evictable entries; it never sees a protected one. Its methods run under
// the shard's lock, except as hit says.
type policy[K comparable, V any] interface {
	// admit returns the word of a new entry, whose key and value point to so many bytes. Its state is not 0.
	admit(hash uint64, bytes int64) table.Word
	// hit notes a use of an entry whose stamp is not the shard's tick. It is also called without the
	// lock, and the word may then be in state 0.
	hit(cell *table.Cell)
	// victim returns the entry that is about to be evicted, or the zero Slot if there is none.
	victim(scope table.Scope[K, V]) table.Slot[K, V]
}

// An order is a policy that keeps its entries in a sequence, through the column table.Order. Its
// victim is the first of the whole shard, other than the spare.
type order[K comparable, V any] interface {
	policy[K, V]
	add(slot table.Slot[K, V])
	renew(slot table.Slot[K, V]) // the entry was used, and its deadline may have changed
	remove(slot table.Slot[K, V])
	clear()
}

// unranked is the part of an order that has no use for words. Their stamp, like the tick, stays 0.
type unranked struct{}

func (unranked) admit(uint64, int64) table.Word { return table.Unranked }
func (unranked) hit(*table.Cell)                {}

// nearestDeadline is VolatileTTL: it evicts the entry that would expire first.
type nearestDeadline[K comparable, V any] struct {
	unranked
	heap *table.Heap[K, V]
}

func (p nearestDeadline[K, V]) add(slot table.Slot[K, V])    { p.heap.Push(slot) }
func (p nearestDeadline[K, V]) renew(slot table.Slot[K, V])  { p.heap.Renew(slot) }
func (p nearestDeadline[K, V]) remove(slot table.Slot[K, V]) { p.heap.Remove(slot) }
func (p nearestDeadline[K, V]) clear()                       { p.heap.Clear() }

func (p nearestDeadline[K, V]) victim(scope table.Scope[K, V]) table.Slot[K, V] {
	return p.heap.Least(scope.Spare)
}

// policySetter returns a function that gives the i'th shard its policy.
func policySetter[K comparable, V any](p Policy, c *capacity, shards int) func(s *shard[K, V], i int) {
	var model *reuse.Model
	if p == Adaptive {
		model = reuse.NewModel(shards)
	}
	return func(s *shard[K, V], i int) {
		switch p {
		case Adaptive:
			policy := &adaptive[K, V]{Policy: reuse.NewPolicy(model, i, &s.tick, &s.values), capacity: c}
			policy.CostColumn = costColumn
			s.policy = policy
		case LFU:
			s.policy = newLFU(c, &s.values, &s.tick)
		case LRU, VolatileLRU:
			s.order = newLRU(&s.values)
			s.policy = s.order
		case VolatileTTL:
			s.order = nearestDeadline[K, V]{heap: s.values.NewHeap(deadlineOf[K, V])}
			s.policy = s.order
		case NoEviction: // it protects every entry
		}
	}
}

// protects reports whether a pin or the policy forbids evicting an entry.
func (r *rules[K, V]) protects(a *attrs) bool {
	switch r.cfg.Policy {
	case NoEviction:
		return true
	case VolatileLRU, VolatileTTL:
		// A sliding deadline can saturate, but a hit must never change the answer.
		return a.pinned || !a.sliding && a.deadline == never
	default:
		return a.pinned
	}
}

// evict evicts the shard's victim, and reports whether it had one. It needs s.mu.
func (s *shard[K, V]) evict(m *mutation[K, V], scope table.Scope[K, V]) bool {
	if s.evictable() == 0 {
		return false
	}
	victim := s.policy.victim(scope)
	if !victim.Found() {
		return false
	}
	m.report(s, victim, Evicted)
	s.remove(m, victim)
	return true
}

// evictionsPerHold bounds the time for which a large value holds its shard's lock.
const evictionsPerHold = 128

// makeRoom reserves room for the change, and evicts for it as far as it should in its own shard. It
// returns the key's slot, which that may have moved or swept. It needs s.mu.
func (m *mutation[K, V]) makeRoom(s *shard[K, V], ch *change[K, V], old table.Slot[K, V]) (table.Slot[K, V], blocker) {
	for range evictionsPerHold {
		var why blocker
		if ch.failure.err != nil {
			why = m.reserveNegative(s, ch, old)
		} else {
			why = m.reserve(s, ch, old)
		}
		if why != noRoom && why != noPlace || ch.freeRoomOnly {
			return old, why
		}
		evicted := m.evictHere(s, ch, old, why)
		if !evicted {
			return old, why
		}
		if old.Found() {
			old = s.values.Find(ch.hash, ch.key)
		}
	}
	return old, lockHeldLong
}

// evictHere frees some room in the writer's own shard, unless the shard has less than its share.
func (m *mutation[K, V]) evictHere(s *shard[K, V], ch *change[K, V], old table.Slot[K, V], why blocker) bool {
	if due := s.due.Load(); due != never && due <= m.time() {
		swept, _ := s.sweep(m, ch.hash, 1)
		if swept {
			return true
		}
	}
	c := &m.st.capacity
	if c.tiny() && (ch.failure.err != nil || c.negatives.Used.Entries.Load() > 0) {
		return false
	}
	share := c.fairShare()
	if why == noPlace && s.evictable() >= share-share/4 {
		return s.evict(m, s.values.Near(ch.hash))
	}
	return s.evictable() >= share-share/32 && s.evict(m, table.Scope[K, V]{Spare: old})
}

// makeRoomElsewhere works on what blocks a change, with no lock held. It may give up, by refusing the
// value or dropping the negative entry.
func (m *mutation[K, V]) makeRoomElsewhere(ch *change[K, V], why blocker) {
	switch {
	case ch.failure.err != nil: // it is only worth keeping if there is room to be had
		evicted := why != noVictims && m.evictAnywhere(ch, why == noRoom && !m.st.capacity.tiny())
		if !evicted {
			ch.failure = failure{}
		}
	case why != noVictims:
		evicted := m.evictAnywhere(ch, true)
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

// evictAnywhere evicts one entry other than the value of ch, which may be nil. It takes a value if that
// is allowed, and otherwise a negative entry.
func (m *mutation[K, V]) evictAnywhere(ch *change[K, V], values bool) bool {
	switch {
	case !values:
		return m.evictNegative(ch)
	case m.st.capacity.tiny():
		return m.evictNegative(ch) || m.evictValue(ch)
	default:
		return m.evictValue(ch) || m.evictNegative(ch)
	}
}

// evictValue prefers a shard that has its share.
func (m *mutation[K, V]) evictValue(ch *change[K, V]) bool {
	for _, least := range [...]int64{max(1, m.st.capacity.fairShare()), 1} {
		for s := range m.st.shardsFrom(rand.Uint64()) {
			var scope table.Scope[K, V]
			s.mu.Lock()
			if ch != nil && s == m.st.shardOf(ch.hash) {
				scope.Spare = s.values.Find(ch.hash, ch.key)
			}
			evicted := s.evictable() >= least && s.evict(m, scope)
			s.mu.Unlock()
			if evicted {
				return true
			}
		}
	}
	return false
}
