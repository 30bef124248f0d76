package contender

import (
	"cmp"
	"time"

	"github.com/Yiling-J/theine-go"
	"github.com/codeGROOVE-dev/fido"
	"github.com/dgraph-io/ristretto/v2"
	"github.com/maypok86/otter/v2"
	"github.com/unkn0wn-root/kioshun"
)

// CoarseTick is the resolution of OtterCoarse's clock.
const CoarseTick = 100 * time.Millisecond

func newOtter[K Key, V any](cfg Config, coarse bool) (Cache[K, V], error) {
	var opts otter.Options[K, V]
	if cfg.MaxBytes > 0 {
		opts.MaximumWeight = uint64(cfg.MaxBytes)
		opts.Weigher = func(key K, value V) uint32 { return uint32(length(key) + length(value)) }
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
		Delete: func(key K) { c.Invalidate(key) },
		Settle: c.CleanUp,
		Close:  func() { c.StopAllGoroutines(); stopClock() },
	}, nil
}

// newTheine cannot turn off theine's count of hits.
func newTheine[K Key, V any](cfg Config, pool bool) (Cache[K, V], error) {
	c, err := theine.NewBuilder[K, V](cfg.limit()).UseEntryPool(pool).Build()
	if err != nil {
		return Cache[K, V]{}, err
	}
	return Cache[K, V]{
		Get:    func(key K) (V, bool) { return c.Get(key) },
		Set:    func(key K, value V) { c.SetWithTTL(key, value, cost(cfg.MaxBytes, key, value), cfg.TTL) },
		Delete: func(key K) { c.Delete(key) },
		Settle: c.Wait,
		Close:  c.Close,
	}.paced(cfg), nil
}

func newRistretto[K Key, V any](cfg Config) (Cache[K, V], error) {
	c, err := ristretto.NewCache(&ristretto.Config[K, V]{
		MaxCost:            cfg.limit(),
		NumCounters:        10 * int64(cfg.Capacity), // this and the next as its documentation advises
		BufferItems:        64,
		IgnoreInternalCost: cfg.MaxBytes == 0, // its overhead is in bytes, so it must not count as entries
	})
	if err != nil {
		return Cache[K, V]{}, err
	}
	return Cache[K, V]{
		Get:    func(key K) (V, bool) { return c.Get(key) },
		Set:    func(key K, value V) { c.SetWithTTL(key, value, cost(cfg.MaxBytes, key, value), cfg.TTL) },
		Delete: func(key K) { c.Del(key) },
		Settle: c.Wait,
		Close:  c.Close,
	}.paced(cfg), nil
}

// newFido always allocates for the capacity.
func newFido[K Key, V any](cfg Config) Cache[K, V] {
	c := fido.New[K, V](fido.Size(cfg.Capacity), fido.TTL(cfg.TTL))
	return Cache[K, V]{
		Get:    func(key K) (V, bool) { return c.Get(key) },
		Set:    func(key K, value V) { c.Set(key, value) },
		Delete: func(key K) { c.Delete(key) },
		Settle: nothing,
		Close:  nothing,
	}
}

func newKioshun[K Key, V any](cfg Config, async bool) (Cache[K, V], error) {
	config := kioshun.DefaultConfig()
	config.MaxSize, config.MaxCost = int64(cfg.Capacity), cfg.MaxBytes // its policy needs MaxSize under MaxCost too
	config.DefaultTTL = cmp.Or(cfg.TTL, kioshun.NoExpiration)
	var weigher kioshun.Weigher[K, V]
	if cfg.MaxBytes > 0 {
		weigher = func(key K, value V) int64 { return length(key) + length(value) }
	}
	c, err := kioshun.New(config, kioshun.WithWeigher(weigher))
	if err != nil {
		return Cache[K, V]{}, err
	}
	cache := Cache[K, V]{
		Get:    func(key K) (V, bool) { return c.Get(key) },
		Set:    func(key K, value V) { accepted(c.Set(key, value, kioshun.DefaultExpiration)) },
		Delete: func(key K) { c.Delete(key) },
		Settle: func() { accepted(c.Sync()) },
		Close:  func() { _ = c.Close() },
	}
	if !async {
		return cache, nil
	}
	cache.Set = func(key K, value V) { accepted(c.SetAsync(key, value, kioshun.DefaultExpiration)) }
	return cache.paced(cfg), nil
}

// limit is the cap, in the units of cost.
func (cfg Config) limit() int64 { return cmp.Or(cfg.MaxBytes, int64(cfg.Capacity)) }

func cost[K, V any](maxBytes int64, key K, value V) int64 {
	if maxBytes == 0 {
		return 1
	}
	return length(key) + length(value)
}

// length is that of a string, a slice or a uint64, in bytes.
func length[T any](v T) int64 {
	switch v := any(v).(type) {
	case string:
		return int64(len(v))
	case []byte:
		return int64(len(v))
	}
	return 8
}

// paced implements Config.InStep for a cache that has no such mode.
func (c Cache[K, V]) paced(cfg Config) Cache[K, V] {
	if set, remove := c.Set, c.Delete; cfg.InStep {
		c.Set = func(key K, value V) { set(key, value); c.Settle() }
		c.Delete = func(key K) { remove(key); c.Settle() }
	}
	return c
}
