package lru

import (
	"github.com/defter/defter"
	"github.com/defter/defter/internal/observe"
)

// The methods in this file are additions to the original's. With them, defter's dashboard and metrics
// packages accept the cache.

// Stats counts the hits and misses of Get, the evictions and the entries.
func (c *Cache[K, V]) Stats() defter.Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.list.Stats
	stats.Entries = c.list.Index.Len()
	return stats
}

// Config gives the present size in defter's terms.
func (c *Cache[K, V]) Config() defter.Config[K, V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	return defter.Config[K, V]{MaxEntries: max(c.list.Size(), 0), Policy: defter.LRU, Shards: 1}
}

// Observe tells o of each miss of Get, until stop is called.
func (c *Cache[K, V]) Observe(o defter.Observer[K]) (stop func()) {
	return observe.Add(&c.observers, o.Miss, nil)
}
