package contender

import (
	"hash/maphash"
	"runtime"

	"github.com/elastic/go-freelru"
	golanglru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/expirable"
	phuslu "github.com/phuslu/lru"
	"github.com/puzpuzpuz/xsync/v4"
)

// lruShards is more than the sharded LRUs' default of 16 a core, since their readers take a lock.
// phuslu has at most 512.
func lruShards() uint32 { return uint32(min(64*runtime.GOMAXPROCS(0), 512)) }

func newPhuslu[K Key, V any](cfg Config) Cache[K, V] {
	cache := Cache[K, V]{Settle: nothing, Close: nothing}
	shards := phuslu.WithShards[K, V](lruShards())
	if cfg.TTL == 0 {
		c := phuslu.NewLRUCache(cfg.Capacity, shards)
		cache.Get = func(key K) (V, bool) { return c.Get(key) }
		cache.Set = func(key K, value V) { c.Set(key, value) }
	} else {
		c := phuslu.NewTTLCache(cfg.Capacity, shards)
		cache.Get = func(key K) (V, bool) { return c.Get(key) }
		cache.Set = func(key K, value V) { c.Set(key, value, cfg.TTL) }
	}
	return cache
}

func newFreeLRU[K Key, V any](cfg Config) (Cache[K, V], error) {
	seed := maphash.MakeSeed()
	hash := func(key K) uint32 { return uint32(maphash.Comparable(seed, key)) }
	capacity := uint32(cfg.Capacity)
	c, err := freelru.NewShardedWithSize[K, V](lruShards(), capacity, capacity+capacity/4, hash)
	if err != nil {
		return Cache[K, V]{}, err
	}
	c.SetLifetime(cfg.TTL)
	return Cache[K, V]{
		Get:    func(key K) (V, bool) { return c.Get(key) },
		Set:    func(key K, value V) { c.Add(key, value) },
		Settle: nothing,
		Close:  nothing,
	}, nil
}

func newGolangLRU[K Key, V any](cfg Config) (Cache[K, V], error) {
	cache := Cache[K, V]{Settle: nothing, Close: nothing}
	if cfg.TTL > 0 {
		c := expirable.NewLRU[K, V](cfg.Capacity, nil, cfg.TTL)
		cache.Get = func(key K) (V, bool) { return c.Get(key) }
		cache.Set = func(key K, value V) { c.Add(key, value) }
		cache.Close = c.Purge // its goroutine cannot be stopped, and would keep the entries alive
		return cache, nil
	}
	c, err := golanglru.New[K, V](cfg.Capacity)
	cache.Get = func(key K) (V, bool) { return c.Get(key) }
	cache.Set = func(key K, value V) { c.Add(key, value) }
	cache.Delete = func(key K) { c.Remove(key) }
	return cache, err
}

func newXsync[K Key, V any](cfg Config) Cache[K, V] {
	size := cfg.Capacity
	if cfg.Grow {
		size = 0
	}
	m := xsync.NewMap[K, V](xsync.WithPresize(size))
	return Cache[K, V]{
		Get:    func(key K) (V, bool) { return m.Load(key) },
		Set:    func(key K, value V) { m.Store(key, value) },
		Settle: nothing,
		Close:  nothing,
	}
}
