package bytecache

import (
	"runtime"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/observe"
)

// Stats returns the counts since New, and the present size. Bytes are those of the records and the index,
// without the free space between records. With Config and Observe, it lets the dashboard and the metrics
// modules take a Cache as they take a [*defter.Cache].
func (c *Cache) Stats() defter.Stats {
	calls := c.group.Stats()
	stats := defter.Stats{
		Loads: calls.Ended, LoadErrors: calls.Failed, LoadTime: calls.Time,
		Loading: calls.Running, Queued: calls.Queued, OldestLoad: calls.Oldest,
	}
	c.eachShard(func(s *shard) {
		loads := &c.loads[s.number]
		stats.Hits += s.counts.hits
		stats.Misses += s.counts.misses
		stats.NegativeHits += loads.negativeHits
		stats.Coalesced += loads.coalesced
		stats.Negatives += loads.negatives.len()
		stats.Evictions += s.counts.evictions
		stats.Expirations += s.counts.expirations
		stats.Rejections += s.counts.rejections
		stats.Entries += s.index.Len()
		stats.Bytes += s.used() + loads.negatives.bytes()
	})
	stats.Bytes = min(stats.Bytes, c.maxBytes) // a chunk that changed shards meanwhile was counted twice
	runtime.KeepAlive(c)
	return stats
}

// Config returns the configuration with defaults filled in, as the dashboard and the metrics modules read it.
func (c *Cache) Config() defter.Config[string, []byte] {
	cfg := &c.cfg
	return defter.Config[string, []byte]{
		MaxBytes: cfg.MaxBytes, Shards: len(c.shards),
		TTL: cfg.TTL, Jitter: cfg.Jitter, NegativeTTL: cfg.NegativeTTL, ExactClock: cfg.ExactClock,
		LoadTimeout: cfg.LoadTimeout, MaxLoads: cfg.MaxLoads, NotFound: cfg.NotFound,
	}
}

// Observe tells o of misses and loads, until stop is called. It gets copies of the keys, as strings.
func (c *Cache) Observe(o defter.Observer[string]) (stop func()) {
	return observe.Add(&c.observers, o.Miss, o.Load)
}

func (c *Cache) observeMiss(key []byte) {
	if c.observers.WantsMisses() {
		name := string(key) // on the heap, since observers may keep it
		c.observers.Miss(erased.To(&erased.Var[string]{V: name}))
	}
}
