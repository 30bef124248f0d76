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
	// Values that were evicted, that expired, and that were refused: for their size, for lack of room, or
	// because they could not be weighed.
	Evictions, Expirations, Rejections uint64
	// LoadTime is the sum over all Loads.
	LoadTime time.Duration
	// Entries is Len. Negatives are the negative entries and remembered errors.
	Entries, Negatives int
	// Bytes is what counts toward MaxBytes. It is 0 unless MaxBytes or Size is set.
	Bytes int64

	// ErrorHits are those of the NegativeHits that a remembered error answered.
	ErrorHits uint64
	// Loading are the loader calls under way, and Queued those that wait because of MaxLoads.
	Loading, Queued int
	// OldestLoad is how long the oldest of the calls under way has been running.
	OldestLoad time.Duration
}

// HitRatio returns the share of lookups that the cache answered, or 0 before the first. A remembered
// error is no answer, so the ratio does not rise while the source is down.
func (s Stats) HitRatio() float64 {
	lookups := s.Hits + s.NegativeHits + s.StaleHits + s.Misses
	if lookups == 0 {
		return 0
	}
	return float64(lookups-s.Misses-s.ErrorHits) / float64(lookups)
}

// Stats returns the current figures. It takes each shard's lock in turn.
func (c *Cache[K, V]) Stats() Stats {
	// Len and Negatives come from one reading, so that their sum is within the cap.
	used := c.capacity.room.Used.Load()
	negatives := min(used.Entries, c.capacity.negatives.Used.Entries.Load())
	loads, errorHits := c.loads.Stats(), c.lookups.Sum(errorHit)
	stats := Stats{
		Hits:         c.lookups.Sum(hit),
		Misses:       c.lookups.Sum(miss),
		NegativeHits: c.lookups.Sum(negativeHit) + errorHits,
		StaleHits:    c.lookups.Sum(staleHit),
		ErrorHits:    errorHits,
		Loads:        loads.Ended,
		LoadErrors:   loads.Failed,
		LoadTime:     loads.Time,
		Loading:      loads.Running,
		Queued:       loads.Queued,
		OldestLoad:   loads.Oldest,
		Entries:      int(used.Entries - negatives),
		Negatives:    int(negatives),
		Bytes:        used.Bytes,
	}
	c.eachShard(func(s *shard[K, V]) {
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
	errorHit
)

func (c *Cache[K, V]) countLookup(hash uint64, kind int) {
	c.lookups.Add(kind)
	if c.forecast != nil && kind != negativeHit && kind != errorHit { // those find no value under any cap
		c.forecast.lookedUp(hash, kind != miss)
	}
}

type shardCounts struct{ evictions, expirations, rejections, coalesced uint64 }

func newLookupCounter[K comparable, V any](cfg *Config[K, V]) counter.Set {
	if cfg.DisableStats {
		return counter.Set{}
	}
	return counter.New(cfg.limit().Bytes / 256) // so that it is negligible
}

// An Observer is told of misses and loads, for metrics. Either function may be nil. They are never
// called on a hit or under a lock, but callers wait for them, so they should be quick. A panic in
// one is logged.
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

func (o *observers[K]) wantMisses() bool {
	return slices.ContainsFunc(o.all(), func(o *Observer[K]) bool { return o.Miss != nil })
}

func (o *observers[K]) wantLoads() bool {
	return slices.ContainsFunc(o.all(), func(o *Observer[K]) bool { return o.Load != nil })
}

func (o *observers[K]) miss(key K) {
	for _, observer := range o.all() {
		if observer.Miss != nil {
			func() {
				defer logPanic("Observer.Miss")
				observer.Miss(key)
			}()
		}
	}
}

func (o *observers[K]) load(keys []K, took time.Duration, err error) {
	for _, observer := range o.all() {
		if observer.Load != nil {
			func() {
				defer logPanic("Observer.Load")
				observer.Load(keys, took, err)
			}()
		}
	}
}
