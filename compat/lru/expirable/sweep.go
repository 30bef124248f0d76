package expirable

import (
	"time"

	"github.com/defter/defter/compat/internal/recency"
)

// The original's callers count on a pace of sweeping that follows the TTL: with 50 ms, the callback has run by 51.
const sweepsPerTTL = 100

// Entries share one TTL, so they expire in the order of their last writes.
type timed[V any] struct {
	value   V
	written time.Duration // since the cache's epoch
}

// now spares a cache without a TTL the cost of reading the clock.
func (c *LRU[K, V]) now() time.Duration {
	if c.ttl <= 0 {
		return 0
	}
	return time.Since(c.epoch)
}

func (c *LRU[K, V]) expired(r recency.Ref, now time.Duration) bool {
	return c.ttl > 0 && now-c.list.At(r).Value.written >= c.ttl
}

// scheduleSweep sets a timer for the next deadline, unless one is set. The caller holds mu.
func (c *LRU[K, V]) scheduleSweep() {
	if c.sweeping || c.ttl <= 0 || c.list.Index.Len() == 0 {
		return
	}
	c.sweeping = true
	left := c.ttl - (c.now() - c.list.At(c.list.Index.Writes.Oldest()).Value.written)
	time.AfterFunc(max(left, c.ttl/sweepsPerTTL), c.sweep)
}

func (c *LRU[K, V]) sweep() {
	c.mu.Lock()
	for now := c.now(); c.list.Index.Len() > 0 && c.expired(c.list.Index.Writes.Oldest(), now); {
		c.list.Remove(c.list.Index.Writes.Oldest())
		c.list.Stats.Expirations++
	}
	c.mu.Unlock()

	// The callbacks have now run, so slow ones cannot make sweeps pile up.
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sweeping = false
	c.scheduleSweep()
}
