package defter

import (
	"hash/maphash"
	"iter"
	"time"

	"github.com/defter/defter/internal/table"
)

// Set stores the value, in place of any entry and its options. A load of the key that is under way
// will not be cached.
//
// If the value is refused, with ErrTooLarge, ErrFull or ErrCannotWeigh, no other key is harmed. The
// key's outdated value is removed, unless a pin or the policy protects it.
func (c *Cache[K, V]) Set(key K, value V) error { return c.set(key, value, nil) }

// SetWith is Set with options.
func (c *Cache[K, V]) SetWith(key K, value V, opts Options) error { return c.set(key, value, &opts) }

func (st *storage[K, V]) set(key K, value V, opts *Options) error {
	var ch change[K, V]
	ch.key, ch.hash = key, maphash.Comparable(st.seed, key)&st.hashMask // as in Get
	if !validKey(key) {
		return ErrInvalidKey
	}
	st.shardOf(ch.hash).prefetch(ch.hash) // so that those misses overlap the reading of the clock
	var m mutation[K, V]                  // built in place: a copy of newMutation's would stall on its stores
	m.st, m.timing = st, &st.timing
	m.resolve(&ch.attrs, opts)
	st.store(&ch, value)
	m.apply(&ch)
	m.finish()
	return ch.err
}

// SetIfAbsent stores the value unless the key has a live one, which it then returns with loaded
// true. That counts as a use of the entry, but not in Stats.
func (c *Cache[K, V]) SetIfAbsent(key K, value V) (actual V, loaded bool, err error) {
	hash := c.hash(key)
	if !validKey(key) {
		return actual, false, ErrInvalidKey
	}
	for {
		present, _, ok := c.shardOf(hash).get(hash, key, actual, table.Busy, nil)
		if ok {
			return present, true, nil
		}
		ch, m := newChange[K, V](hash, key), c.newMutation()
		ch.only = ifNotLive
		m.resolve(&ch.attrs, nil)
		c.store(&ch, value)
		m.apply(&ch)
		m.finish()
		if ch.err != nil {
			return actual, false, ch.err
		}
		if ch.applied {
			return value, false, nil
		}
	}
}

// Touch gives a live entry a new deadline, ttl from now, and reports whether there was one. The ttl
// reads as Options.TTL does, and becomes the entry's own: it slides by it, and a reload keeps it.
func (c *Cache[K, V]) Touch(key K, ttl time.Duration) bool {
	ch := newChange[K, V](c.hash(key), key)
	ch.op, ch.by, ch.only, ch.touchTTL = opStore, byTouch, ifLive, ttl
	c.mutate(&ch)
	return ch.applied
}

// Delete removes the key, and reports whether it had a live value. It also forgets a negative entry
// and a stale value, and a load of the key that is under way will not be cached.
func (c *Cache[K, V]) Delete(key K) bool {
	ch := newChange[K, V](c.hash(key), key)
	ch.op = opDelete
	c.mutate(&ch)
	return ch.wasLive
}

// Clear removes everything that was stored before it, and supersedes every load under way.
func (c *Cache[K, V]) Clear() {
	m := c.newMutation()
	for s := range c.shardsFrom(0) {
		s.mu.Lock()
		s.supersedeAll(&m)
		removed := s.clear(&m)
		s.mu.Unlock()
		m.refund()
		m.reportCleared(s, removed)
	}
	if c.forecast != nil {
		c.forecast.cleared()
	}
	m.finish()
}

// reportCleared is report for what a shard no longer holds, so that it needs the lock only to count.
func (m *mutation[K, V]) reportCleared(s *shard[K, V], removed iter.Seq[table.Slot[K, V]]) {
	var expirations uint64
	for slot := range removed {
		cause := Deleted
		if m.reached(deadlineOf(slot)) {
			cause = Expired
			expirations++
		}
		if s.cfg.OnRemove != nil {
			m.queue(slot.Key(), slot.Value(), cause)
		}
	}
	s.mu.Lock()
	s.counts.expirations += expirations
	s.mu.Unlock()
}
