package defter

import (
	"hash/maphash"
	"iter"

	"github.com/defter/defter/internal/table"
)

// Get returns the key's value. It never loads, and never returns a stale value.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	hash := maphash.Comparable(c.seed, key) & c.hashMask // c.hash is too long to be inlined
	s := c.shardOf(hash)
	if c.byRecency {
		value, _, ok := s.getLocked(hash, key)
		return value, c.counted(hash, key, ok)
	}
	value, deadline, cell := s.values.Get(hash, key)
	if cell == nil || c.clock.Reached(deadline) {
		value, _, ok := s.get(hash, key, value, deadline, cell)
		return value, c.counted(hash, key, ok)
	}
	if s.isNews(cell) {
		s.policy.hit(cell)
	}
	c.lookups.Add(hit) // countLookup is too long to be inlined
	if c.forecast != nil {
		c.forecast.lookedUp(hash, true)
	}
	return value, true
}

// counted counts a Get, and returns found.
func (c *Cache[K, V]) counted(hash uint64, key K, found bool) bool {
	if found {
		c.countLookup(hash, hit)
		return true
	}
	c.countLookup(hash, miss)
	if c.observers.wantMisses() {
		c.observers.miss(c.cloner.Clone(key))
	}
	return false
}

// Peek returns the key's entry, never a stale one. It has no effect on the policy, on a sliding
// deadline or on Stats.
func (c *Cache[K, V]) Peek(key K) (Entry[K, V], bool) {
	hash := c.hash(key)
	value, deadline, ok := c.shardOf(hash).peek(hash, key, 0)
	if !ok {
		return Entry[K, V]{}, false
	}
	return c.describe(key, value, deadline, false), true
}

// PeekStale is Peek, and also returns a value that is within a stale window. A loader can use it to
// ask its source whether the old value still stands.
func (c *Cache[K, V]) PeekStale(key K) (Entry[K, V], bool) {
	hash := c.hash(key)
	value, deadline, ok := c.shardOf(hash).peek(hash, key, c.retention)
	if !ok {
		return Entry[K, V]{}, false
	}
	return c.describe(key, value, deadline, c.clock.Reached(deadline)), true
}

// describe is export, by the wall clock as it stands now.
func (r *rules[K, V]) describe(key K, value V, deadline int64, stale bool) Entry[K, V] {
	if deadline != never {
		r.clock.Align()
	}
	return r.export(key, value, deadline, stale)
}

// All yields the live values, with no effect on the policy or Stats. Each key that stays present is
// yielded exactly once. No lock is held while the loop's body runs, so it may use the cache.
//
// Under LRU with one shard, the order is from the least recently used to the most, and then the
// pinned. Otherwise it is not specified.
func (c *Cache[K, V]) All() iter.Seq2[K, V] {
	addKey := func(keys []K, _ *shard[K, V], slot table.Slot[K, V]) []K { return append(keys, slot.Key()) }
	return func(yield func(K, V) bool) {
		for keys := range walk(&c.storage, addKey) {
			for _, key := range keys {
				hash := c.hash(key)
				value, _, ok := c.shardOf(hash).peek(hash, key, 0) // the body may have changed it
				if ok && !yield(key, value) {
					return
				}
			}
		}
	}
}
