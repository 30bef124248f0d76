package defter

import (
	"iter"
	"math/bits"
	"math/rand/v2"
	"runtime"

	"github.com/defter/defter/internal/reuse"
	"github.com/defter/defter/internal/table"
)

// A policy ranks one stripe's evictable entries; it never sees a protected one. Its methods run
// under the stripe's lock, except as use says.
type policy[K comparable, V any] interface {
	// admit takes in an entry, and returns the word to keep beside it.
	admit(hash uint64, e *entry[K, V]) table.Word
	// use notes a hit. A policy that gives out words is also called without the lock, whenever the
	// word's stamp is not the stripe's tick; the word may then be in state 0.
	use(e *entry[K, V], cell *table.Cell)
	// replace puts e in the place of old, and counts that as a use.
	replace(old, e *entry[K, V], cell *table.Cell)
	// victim returns the entry to evict, which is not spare, or nil if there is none.
	victim(spare *entry[K, V]) *entry[K, V]
	// evicted is told of a victim before it is released.
	evicted(hash uint64, word table.Word)
	// release lets go of an entry that leaves for any reason.
	release(e *entry[K, V])
}

// policyMaker returns a function that makes the policy of the i'th stripe.
func (c *Cache[K, V]) policyMaker() func(i int) policy[K, V] {
	switch c.cfg.Policy {
	case Adaptive:
		model := reuse.NewModel(len(c.shards))
		return func(i int) policy[K, V] { return newAdaptive(c, model, i) }
	case LFU:
		return func(i int) policy[K, V] { return newLFU(c, i) }
	case LRU, VolatileLRU:
		return func(int) policy[K, V] { return new(lru[K, V]) }
	case VolatileTTL:
		return func(int) policy[K, V] { return new(nearestDeadline[K, V]) }
	default: // NoEviction protects every entry
		return func(int) policy[K, V] { return nil }
	}
}

// protects reports whether a pin or the policy forbids evicting the entry.
func (c *Cache[K, V]) protects(e *entry[K, V]) bool {
	x := extensionOf(e)
	if x == nil {
		return c.cfg.Policy == NoEviction
	}
	switch c.cfg.Policy {
	case NoEviction:
		return true
	case VolatileLRU, VolatileTTL:
		// A sliding deadline can saturate, but the answer must never change.
		return x.pinned || x.slide == 0 && x.deadline.Load() == never
	default:
		return x.pinned
	}
}

// stripeCapacity estimates how many entries a stripe holds when the cache is full.
func (c *Cache[K, V]) stripeCapacity() int {
	const most = 1 << 30
	limit := c.room.limit.load()
	if limit.bytes != noLimit {
		used := c.room.used.load()
		limit.entries = min(limit.entries, limit.bytes/max(1, used.bytes/max(1, used.entries)))
	}
	return int(max(1, min(limit.entries>>c.stripeBits(), most)))
}

func (c *Cache[K, V]) stripeBits() int { return bits.TrailingZeros(uint(len(c.shards))) }

// evictHere frees some room in the writer's own stripe, whose lock it holds, unless the stripe has
// less than its share.
func (m *mutation[K, V]) evictHere(s *shard[K, V], ch *change[K, V], old *entry[K, V]) bool {
	if due := s.due.Load(); due != never && due <= m.time() {
		if swept, _ := m.sweepSegment(s, ch.hash, 1); swept {
			return true
		}
	}
	if m.c.tiny() && (ch.value == nil || m.c.absent.used.entries.Load() > 0) {
		return false
	}
	share := m.c.fairShare()
	return s.evictable >= share-share/32 && m.evictValue(s, old)
}

// fairShare returns the evictable entries of an average stripe.
func (c *Cache[K, V]) fairShare() int64 {
	return (int64(c.Len()) - c.protected.entries.Load()) >> c.stripeBits()
}

// overcome works on an obstacle with no lock held, and reports whether it got anywhere.
func (m *mutation[K, V]) overcome(why obstacle, ch *change[K, V]) bool {
	if why == outdated {
		return true
	}
	if ch.value == nil {
		// An absence is only worth keeping if there is room to be had.
		if why == noVictims || !m.evictAnywhere(ch, why == noRoom && !m.c.tiny()) {
			ch.absence = nil
		}
		return true
	}
	if why == noVictims {
		if m.c.scale != nil && *weightOf(ch.value)+m.c.newTagBytes(nil, ch.tags()) > m.c.room.limit.bytes.Load() {
			ch.refuse(ErrTooLarge)
		} else if !m.sweepSome() {
			ch.refuse(ErrFull)
		}
		return true
	}
	if m.evictAnywhere(ch, true) {
		return true
	}
	// The room is in other writers' purses. Let one of them have it all.
	m.refund()
	runtime.Gosched()
	return false
}

// evictAnywhere evicts one entry other than the change's own: a value if allowed, or else an absence.
func (m *mutation[K, V]) evictAnywhere(ch *change[K, V], values bool) bool {
	if !values || m.c.tiny() {
		if m.evictAbsence(ch) {
			return true
		}
		if !values {
			return false
		}
	}
	for _, least := range [...]int64{max(1, m.c.fairShare()), 1} {
		for s := range m.c.shardsFrom(rand.Uint64()) {
			var spare *entry[K, V]
			s.mu.Lock()
			if ch != nil && s == m.c.shardOf(ch.hash) {
				spare, _ = s.values.Find(ch.hash, ch.key)
			}
			evicted := s.evictable >= least && m.evictValue(s, spare)
			s.mu.Unlock()
			if evicted {
				return true
			}
		}
	}
	return m.evictAbsence(ch)
}

// shardsFrom yields every stripe, starting with that of the hash.
func (c *Cache[K, V]) shardsFrom(hash uint64) iter.Seq[*shard[K, V]] {
	return func(yield func(*shard[K, V]) bool) {
		for i := range uint64(len(c.shards)) {
			if !yield(c.shardOf(hash + i)) {
				return
			}
		}
	}
}

// evictValue evicts the stripe's victim, which is never spare. It needs s.mu.
func (m *mutation[K, V]) evictValue(s *shard[K, V], spare *entry[K, V]) bool {
	if s.evictable == 0 {
		return false
	}
	victim := s.policy.victim(spare)
	if victim == nil {
		return false
	}
	hash := m.c.hash(victim.Key)
	_, slot := s.values.Find(hash, victim.Key)
	s.policy.evicted(hash, slot.Cell().Load())
	m.remove(s, hash, slot)
	m.report(s, victim, Evicted)
	return true
}
