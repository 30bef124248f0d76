package contender

import (
	"time"

	"github.com/Yiling-J/theine-go"
	"github.com/dgraph-io/ristretto/v2"
	"github.com/maypok86/otter/v2"
)

// CoarseTick is the resolution of OtterCoarse's clock.
const CoarseTick = 100 * time.Millisecond

func newOtter[K Key, V any](cfg Config, coarse bool) (Cache[K, V], error) {
	var opts otter.Options[K, V]
	if cfg.MaxBytes > 0 {
		opts.MaximumWeight = uint64(cfg.MaxBytes)
		opts.Weigher = func(K, V) uint32 { return uint32(cfg.EntryBytes) }
	} else {
		opts.MaximumSize = cfg.Capacity
	}
	if !cfg.Grow {
		opts.InitialCapacity = cfg.Capacity
	}
	if cfg.TTL > 0 {
		opts.ExpiryCalculator = otter.ExpiryWriting[K, V](cfg.TTL)
	}
	if cfg.InStep {
		opts.Executor = func(task func()) { task() }
	}
	stopClock := nothing
	if coarse {
		clock := otter.NewCoarseClock(CoarseTick)
		opts.Clock, stopClock = clock, clock.Stop
	}
	c, err := otter.New(&opts)
	if err != nil {
		stopClock()
		return Cache[K, V]{}, err
	}
	return Cache[K, V]{
		Get:    func(key K) (V, bool) { return c.GetIfPresent(key) },
		Set:    func(key K, value V) { c.Set(key, value) },
		Settle: c.CleanUp,
		Close:  func() { c.StopAllGoroutines(); stopClock() },
	}, nil
}

// newTheine cannot turn off theine's count of hits.
func newTheine[K Key, V any](cfg Config, pool bool) (Cache[K, V], error) {
	limit, cost := cfg.costs()
	c, err := theine.NewBuilder[K, V](limit).UseEntryPool(pool).Build()
	if err != nil {
		return Cache[K, V]{}, err
	}
	return Cache[K, V]{
		Get:    func(key K) (V, bool) { return c.Get(key) },
		Set:    func(key K, value V) { c.SetWithTTL(key, value, cost, cfg.TTL) },
		Settle: c.Wait,
		Close:  c.Close,
	}.paced(cfg), nil
}

func newRistretto[K Key, V any](cfg Config) (Cache[K, V], error) {
	limit, cost := cfg.costs()
	c, err := ristretto.NewCache(&ristretto.Config[K, V]{
		MaxCost:            limit,
		NumCounters:        10 * int64(cfg.Capacity), // this and the next as its documentation advises
		BufferItems:        64,
		IgnoreInternalCost: cfg.MaxBytes == 0, // its overhead is in bytes, so it must not count as entries
	})
	if err != nil {
		return Cache[K, V]{}, err
	}
	return Cache[K, V]{
		Get:    func(key K) (V, bool) { return c.Get(key) },
		Set:    func(key K, value V) { c.SetWithTTL(key, value, cost, cfg.TTL) },
		Settle: c.Wait,
		Close:  c.Close,
	}.paced(cfg), nil
}

// costs returns the cap, and the share of it that an entry takes.
func (cfg Config) costs() (limit, each int64) {
	if cfg.MaxBytes > 0 {
		return cfg.MaxBytes, int64(cfg.EntryBytes)
	}
	return int64(cfg.Capacity), 1
}

// paced implements Config.InStep for a cache that has no such mode.
func (c Cache[K, V]) paced(cfg Config) Cache[K, V] {
	if set := c.Set; cfg.InStep {
		c.Set = func(key K, value V) { set(key, value); c.Settle() }
	}
	return c
}
