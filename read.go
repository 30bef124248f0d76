package defter

import (
	"hash/maphash"
	"iter"
	"slices"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/table"
)

// Get returns the key's value. It never loads, and never returns a stale value.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	hash := maphash.Comparable(c.seed, key) & c.hashMask // c.hash is too long to be inlined
	s := c.shardOf(hash)
	e, slot := s.values.Find(hash, key)
	if e == nil || !c.clock.Distant(e.Deadline) {
		if e = c.use(hash, e, slot); e == nil {
			c.countMiss(key)
			var zero V
			return zero, false
		}
	} else if s.isNews(slot.Cell()) {
		s.policy.use(e, slot.Cell())
	}
	c.lookups.Add(hit)
	return e.Value, true
}

// use takes what Find returned, and returns the key's live entry or nil. It tells the policy of the
// hit, and renews a sliding deadline.
func (c *Cache[K, V]) use(hash uint64, e *entry[K, V], slot table.Slot[K, V]) *entry[K, V] {
	if e == nil {
		return nil
	}
	s := c.shardOf(hash)
	x := extensionOf(e)
	if moves := x != nil && (x.slide != 0 || c.byRecency()); !moves && !c.clock.Reached(deadlineOf(e)) {
		if s.isNews(slot.Cell()) {
			s.policy.use(e, slot.Cell())
		}
		return e
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if e, slot = c.findLive(s, hash, e.Key); e == nil {
		return nil
	}
	if x = extensionOf(e); x != nil && x.slide != 0 {
		x.deadline.Store(clock.Add(c.clock.Now(), x.slide))
	}
	if !c.protects(e) {
		s.policy.use(e, slot.Cell())
	}
	return e
}

// peek returns the key's live entry or nil, and leaves no trace.
//
// Like use, it calls an entry expired only under the lock. Otherwise:
//
//  1. Touch, Update or a sliding hit finds the entry live, just before its deadline.
//  2. The deadline passes, and a reader without the lock reports a miss.
//  3. The first call moves the deadline, and the entry is back from the dead.
func (c *Cache[K, V]) peek(hash uint64, key K) *entry[K, V] {
	s := c.shardOf(hash)
	e, _ := s.values.Find(hash, key)
	if e != nil && c.clock.Reached(deadlineOf(e)) {
		s.mu.Lock()
		e, _ = c.findLive(s, hash, key)
		s.mu.Unlock()
	}
	return e
}

// findLive needs s.mu.
func (c *Cache[K, V]) findLive(s *shard[K, V], hash uint64, key K) (*entry[K, V], table.Slot[K, V]) {
	e, slot := s.values.Find(hash, key)
	if e == nil || c.clock.Reached(deadlineOf(e)) {
		return nil, slot
	}
	return e, slot
}

// Peek returns the key's entry, never a stale one. It has no effect on the policy, on a sliding
// deadline or on Stats.
func (c *Cache[K, V]) Peek(key K) (Entry[K, V], bool) {
	e := c.peek(c.hash(key), key)
	if e == nil {
		return Entry[K, V]{}, false
	}
	c.clock.Align()
	return c.export(e), true
}

// All yields the live values, with no effect on the policy or Stats. Each key that stays present is
// yielded exactly once. No lock is held while the loop's body runs, so it may use the cache.
//
// Under LRU with one shard, the order is from the least recently used to the most, and then the
// pinned. Otherwise it is not specified.
func (c *Cache[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for held := range c.held() {
			// The body may have changed the key since its entry was collected.
			if e := c.peek(c.hash(held.Key), held.Key); e != nil && !yield(e.Key, e.Value) {
				return
			}
		}
	}
}

// held yields an entry, live or not, for each key that stays present. It holds no lock while it
// yields, so the entry may have been replaced or removed by then.
func (c *Cache[K, V]) held() iter.Seq[*entry[K, V]] {
	return func(yield func(*entry[K, V]) bool) {
		for batch := range c.heldBatches() {
			for _, e := range batch {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// heldBatches is held, in batches that fit the processor's cache. Each is valid until the next.
func (c *Cache[K, V]) heldBatches() iter.Seq[[]*entry[K, V]] {
	const batchSize = 256
	return func(yield func([]*entry[K, V]) bool) {
		var collected []*entry[K, V]
		touched := new(entry[K, V])
		for i := range c.shards {
			s := &c.shards[i]
			for from, more := uint64(0), true; more; more = from != 0 {
				s.mu.Lock()
				if order := c.exactOrder(); order != nil {
					collected = order.collect(&s.values)
				} else {
					collected, from = s.values.Collect(from, collected[:0])
				}
				s.mu.Unlock()
				for batch := range slices.Chunk(collected, batchSize) {
					// Entries lie all over the heap. Copying them in a tight loop lets the cache misses overlap.
					for _, e := range batch {
						*touched = *e
					}
					if !yield(batch) {
						return
					}
				}
			}
		}
	}
}
