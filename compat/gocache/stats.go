package cache

import (
	"sync/atomic"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/observe"
)

// The methods in this file are additions to the original's. With them, defter's dashboard and metrics
// packages accept the cache.

// counts corrects the engine's figures, which know nothing of the items' deadlines.
type counts struct {
	expiredHits atomic.Uint64 // hits to the engine, and misses to the caller
	expirations uint64        // guarded by store.mu
	lastHits    uint64        // guarded by store.mu
}

// Stats counts the hits and misses of Get and GetWithExpiration, the evictions, the expirations and
// the items.
func (c *store) Stats() defter.Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	expiredHits := c.counts.expiredHits.Load()
	stats := engineOf(c).Stats()
	// An earlier reading may have caught a hit before its correction, and a counter must never fall.
	c.counts.lastHits = max(c.counts.lastHits, stats.Hits-expiredHits)
	stats.Hits = c.counts.lastHits
	stats.Misses += expiredHits
	stats.Expirations = c.counts.expirations
	return stats
}

// Config gives the cap and the default lifetime in defter's terms.
func (c *store) Config() defter.Config[string, any] {
	engine := engineOf(c).Config()
	return defter.Config[string, any]{MaxEntries: engine.MaxEntries, Shards: engine.Shards, TTL: max(c.lifetime, 0)}
}

// Observe tells o of each miss that Stats counts, until stop is called.
func (c *store) Observe(o defter.Observer[string]) (stop func()) {
	return observe.Add(&c.observers, o.Miss, nil)
}
