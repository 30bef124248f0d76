package bytecache

import (
	"runtime"

	"github.com/defter/defter"
)

// Stats returns the counts since New, and the present size. Bytes are those of the records and the index,
// without the free space between records. With Config and Observe, it lets the dashboard and the metrics
// modules take a Cache as they take a [*defter.Cache].
func (c *Cache) Stats() defter.Stats {
	stats := c.loads.Stats()
	stats.Loads = c.loaderCalls(stats.Loads)
	c.eachShard(func(s *shard) {
		stats.Hits += s.counts.hits
		stats.Evictions += s.counts.evictions
		stats.Expirations += s.counts.expirations
		stats.Rejections += s.counts.rejections
		stats.Entries += s.index.Len()
		stats.Bytes += s.used()
	})
	stats.Bytes = min(stats.Bytes, c.maxBytes) // a chunk that changed shards meanwhile was counted twice
	runtime.KeepAlive(c)
	return stats
}

// loaderCalls takes the needless loads out of those that have ended. One is known to be needless before it
// ends, so the difference may dip, which a counter must not.
func (c *Cache) loaderCalls(ended uint64) uint64 {
	calls := ended - min(ended, c.needless.Load())
	for {
		reported := c.reported.Load()
		if calls <= reported {
			return reported
		}
		swapped := c.reported.CompareAndSwap(reported, calls)
		if swapped {
			return calls
		}
	}
}

// Config returns the configuration with defaults filled in, as the dashboard and the metrics modules read it.
func (c *Cache) Config() defter.Config[string, []byte] {
	cfg := c.loads.Config()
	cfg.MaxBytes, cfg.Shards, cfg.Policy = c.maxBytes, len(c.shards), defter.Adaptive
	return cfg
}

// Observe tells o of misses and loads, until stop is called. It gets copies of the keys, as strings.
func (c *Cache) Observe(o defter.Observer[string]) (stop func()) { return c.loads.Observe(o) }
