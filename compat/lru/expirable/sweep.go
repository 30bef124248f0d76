package expirable

import (
	"time"

	"github.com/defter/defter/compat/internal/recency"
)

// Deadlines are kept here, not in the engine, because the original's callers count on a pace of
// sweeping that follows the TTL: with 50 ms, the callback has run by 51.
const sweepsPerTTL = 100

type entry[K comparable, V any] struct {
	slot           recency.Slot[K]
	value          V
	written        time.Duration // since the cache's epoch
	earlier, later *entry[K, V]
}

// queue links entries in the order of their last write. They share one TTL, so they expire in it too.
type queue[K comparable, V any] struct {
	first, last *entry[K, V]
}

func (q *queue[K, V]) push(e *entry[K, V]) {
	e.earlier, e.later = q.last, nil
	if q.last == nil {
		q.first = e
	} else {
		q.last.later = e
	}
	q.last = e
}

func (q *queue[K, V]) remove(e *entry[K, V]) {
	if e.earlier == nil {
		q.first = e.later
	} else {
		e.earlier.later = e.later
	}
	if e.later == nil {
		q.last = e.earlier
	} else {
		e.later.earlier = e.earlier
	}
}

// now spares a cache without a TTL the cost of reading the clock.
func (c *LRU[K, V]) now() time.Duration {
	if c.ttl <= 0 {
		return 0
	}
	return time.Since(c.epoch)
}

func (c *LRU[K, V]) expired(e *entry[K, V], now time.Duration) bool {
	return c.ttl > 0 && now-e.written >= c.ttl
}

// awaitsSweep reports whether the key's entry has expired. Mostly none has, which the queue shows
// without a lookup. The caller holds mu.
func (c *LRU[K, V]) awaitsSweep(key K) bool {
	now := c.now()
	if c.queue.first == nil || !c.expired(c.queue.first, now) {
		return false
	}
	e, ok := c.list.Peek(key)
	return ok && c.expired(e, now)
}

// scheduleSweep sets a timer for the next deadline, unless one is set. The caller holds mu.
func (c *LRU[K, V]) scheduleSweep() {
	if c.sweeping || c.ttl <= 0 || c.queue.first == nil {
		return
	}
	c.sweeping = true
	left := c.ttl - (c.now() - c.queue.first.written)
	time.AfterFunc(max(left, c.ttl/sweepsPerTTL), c.sweep)
}

func (c *LRU[K, V]) sweep() {
	c.mu.Lock()
	for now := c.now(); c.queue.first != nil && c.expired(c.queue.first, now); {
		c.list.Expire(c.queue.first.slot)
	}
	c.mu.Unlock()

	// The callbacks have now run, so slow ones cannot make sweeps pile up.
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sweeping = false
	c.scheduleSweep()
}
