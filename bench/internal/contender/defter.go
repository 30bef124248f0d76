package contender

import (
	"strconv"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/compat/lru"
)

func newDefter[K Key, V any](cfg Config, who Contender) (Cache[K, V], error) {
	config := defter.Config[K, V]{
		MaxBytes: cfg.MaxBytes, TTL: cfg.TTL, Policy: cfg.Policy,
		DisableStats: who == DefterNoStats, ExactClock: who == DefterExact,
	}
	if cfg.MaxBytes == 0 {
		config.MaxEntries = cfg.Capacity
	}
	if who == DefterLRU {
		config.Policy = defter.LRU
	}
	if who == DefterIdle {
		config.RefreshBefore, config.StaleWhileRevalidate, config.StaleIfError = cfg.TTL/10, time.Minute, time.Hour
		config.NegativeTTL, config.ErrorBackoff = time.Minute, time.Second
		config.Guard = func(K) bool { return true }
	}
	c, err := defter.New(config)
	if err != nil {
		return Cache[K, V]{}, err
	}
	cache := Cache[K, V]{
		Get:    func(key K) (V, bool) { return c.Get(key) },
		Set:    func(key K, value V) { accepted(c.Set(key, value)) },
		Settle: nothing,
		Close:  func() { _ = c.Close() },
	}

	opts := defter.Options{Tags: []string{"catalog"}, Sliding: true}
	switch who {
	case DefterTagged:
		cache.Set = func(key K, value V) { accepted(c.SetWith(key, value, opts)) }
	case DefterIdle:
		opts.Pinned = true
		for i := range Bystanders {
			accepted(c.SetWith(bystander[K](i), *new(V), opts))
		}
	}
	return cache, nil
}

func newCompatLRU[K Key, V any](cfg Config) (Cache[K, V], error) {
	c, err := lru.New[K, V](cfg.Capacity)
	return Cache[K, V]{
		Get:    func(key K) (V, bool) { return c.Get(key) },
		Set:    func(key K, value V) { c.Add(key, value) },
		Settle: nothing,
		Close:  nothing,
	}, err
}

// accepted stops at a refusal. No measurement gives cause for one, and it would pass for a fast write.
func accepted(err error) {
	if err != nil {
		panic(err)
	}
}

// Bystanders is how many entries of DefterIdle are tagged, sliding and pinned.
const Bystanders = 100

// bystander returns a key that no measurement asks for.
func bystander[K Key](i int) (key K) {
	switch key := any(&key).(type) {
	case *string:
		*key = "bystander:" + strconv.Itoa(i)
	case *uint64:
		*key = ^uint64(i)
	}
	return key
}
