package defter

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/counter"
)

// Stats are a cache's counts since New, and its present size.
type Stats struct {
	// Every lookup counts in exactly one of these, unless DisableStats is set. NegativeHits are
	// loading lookups that a negative entry, a remembered error or the Guard answered.
	Hits, Misses, NegativeHits, StaleHits uint64
	// Loads are the loader calls that have ended, and LoadErrors those that failed; ErrNotFound is
	// not a failure. Coalesced are the lookups that joined a load already under way.
	Loads, LoadErrors, Coalesced uint64
	// Values that were evicted, that expired, and that were refused for their size or for lack of room.
	Evictions, Expirations, Rejections uint64
	// LoadTime is the sum over all Loads.
	LoadTime time.Duration
	// Entries is Len. Negatives are the negative entries and remembered errors.
	Entries, Negatives int
	// Bytes is what counts toward MaxBytes. It is 0 unless MaxBytes or Size is set.
	Bytes int64
}

// HitRatio returns the share of lookups that were not misses, or 0 before the first.
func (s Stats) HitRatio() float64 {
	answered := s.Hits + s.NegativeHits + s.StaleHits
	if answered == 0 {
		return 0
	}
	return float64(answered) / float64(answered+s.Misses)
}

// Stats returns the current figures. It takes each stripe's lock in turn.
func (c *Cache[K, V]) Stats() Stats {
	// Len and Negatives come from one reading, so that their sum is within the cap.
	used := c.room.used.load()
	negatives := min(used.entries, c.absent.used.entries.Load())
	stats := Stats{
		Hits:         c.lookups.Sum(hit),
		Misses:       c.lookups.Sum(miss),
		NegativeHits: c.lookups.Sum(negativeHit),
		StaleHits:    c.lookups.Sum(staleHit),
		LoadErrors:   c.loads.failed.Load(),
		Loads:        c.loads.ended.Load(),
		LoadTime:     time.Duration(c.loads.time.Load()),
		Entries:      int(used.entries - negatives),
		Negatives:    int(negatives),
		Bytes:        used.bytes,
	}
	c.eachShard(func(_ *mutation[K, V], s *shard[K, V]) {
		stats.Coalesced += s.counts.coalesced
		stats.Evictions += s.counts.evictions
		stats.Expirations += s.counts.expirations
		stats.Rejections += s.counts.rejections
	})
	return stats
}

// The kinds of lookup.
const (
	hit = iota
	miss
	negativeHit
	staleHit
)

type shardCounts struct{ evictions, expirations, rejections, coalesced uint64 }

type loadCounts struct {
	ended, failed atomic.Uint64
	time          atomic.Int64
}

func newLookupCounter[K comparable, V any](cfg *Config[K, V]) counter.Set {
	if cfg.DisableStats {
		return counter.Set{}
	}
	return counter.New(cfg.limit().bytes / 256) // it is not charged, so it must stay negligible
}

// An Observer is told of misses and loads, for metrics. Either function may be nil. They are never
// called on a hit or under a lock, but callers wait for them, so they should be quick.
type Observer[K comparable] struct {
	// Miss is called for each lookup that counts in Stats.Misses, or would but for DisableStats.
	Miss func(key K)
	// Load is called when a loader ends or times out. It must not change keys.
	Load func(keys []K, took time.Duration, err error)
}

// Observe adds an observer, until stop is called.
func (c *Cache[K, V]) Observe(o Observer[K]) (stop func()) {
	c.observers.edit(func(all []*Observer[K]) []*Observer[K] { return append(all, &o) })
	return func() {
		c.observers.edit(func(all []*Observer[K]) []*Observer[K] {
			return slices.DeleteFunc(all, func(other *Observer[K]) bool { return other == &o })
		})
	}
}

// observers is a list that is copied on write.
type observers[K comparable] struct {
	mu   sync.Mutex // orders edits
	list atomic.Pointer[[]*Observer[K]]
}

func (o *observers[K]) all() []*Observer[K] {
	if list := o.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (o *observers[K]) edit(change func([]*Observer[K]) []*Observer[K]) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.list.Store(new(change(slices.Clone(o.all()))))
}

func (c *Cache[K, V]) countMiss(key K) {
	c.lookups.Add(miss)
	for _, o := range c.observers.all() {
		if o.Miss != nil {
			o.Miss(key)
		}
	}
}

func (c *Cache[K, V]) countLoad(keys []K, took time.Duration, err error, failed bool) {
	c.loads.ended.Add(1)
	c.loads.time.Add(int64(took))
	if failed {
		c.loads.failed.Add(1)
	}
	for _, o := range c.observers.all() {
		if o.Load != nil {
			func() {
				defer logPanic("Observer.Load")
				o.Load(keys, took, err)
			}()
		}
	}
}
