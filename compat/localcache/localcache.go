// Package localcache is an in-process tier for github.com/go-redis/cache, running on defter. It takes
// the place of that library's TinyLFU, and is capped in bytes where TinyLFU is capped in entries.
package localcache

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
)

// Cache satisfies go-redis/cache's LocalCache interface. It is safe for concurrent use.
type Cache struct {
	engine any // see engineOf
	ttl    time.Duration
	spread atomic.Int64 // a time.Duration
}

// engineOf keeps the engine's type out of a Cache's. Otherwise its methods would be compiled in every user's package.
func engineOf(c *Cache) *defter.Cache[string, []byte] {
	return c.engine.(*defter.Cache[string, []byte])
}

// New returns a cache that keeps at most maxBytes of heap alive, its bookkeeping included. It fails
// unless maxBytes is positive.
//
// As in TinyLFU, an entry lives for ttl plus a random part of a tenth of it, 10 seconds at most, and
// a ttl of zero or less keeps nothing. For entries that never expire, pass defter.Forever.
func New(maxBytes int64, ttl time.Duration) (*Cache, error) {
	if maxBytes <= 0 {
		return nil, fmt.Errorf("localcache: maxBytes is %d, and must be positive", maxBytes)
	}
	engine, err := defter.New(defter.Config[string, []byte]{MaxBytes: maxBytes, TTL: max(ttl, 0)})
	if err != nil {
		return nil, fmt.Errorf("localcache: %w", err)
	}
	c := &Cache{engine: engine, ttl: ttl}
	c.UseRandomizedTTL(min(ttl/10, 10*time.Second))
	return c, nil
}

// UseRandomizedTTL makes later entries outlive the TTL by a random time below offset. Zero makes the
// TTL exact.
func (c *Cache) UseRandomizedTTL(offset time.Duration) {
	c.spread.Store(int64(offset))
}

// Set stores a copy of data. If that alone exceeds the cap, the key is left absent.
func (c *Cache) Set(key string, data []byte) {
	ttl := c.ttl
	if spread := time.Duration(c.spread.Load()); spread > 0 {
		extra := rand.N(spread)
		ttl = min(ttl, defter.Forever-extra) + extra
	}
	if ttl <= 0 {
		engineOf(c).Delete(key)
		return
	}
	// go-redis/cache compresses into a buffer sized for the worst case, which the copy sheds.
	// A refusal needs no handling: the engine drops the key's old value, and Redis has the new one.
	_ = engineOf(c).SetWith(key, bytes.Clone(data), defter.Options{TTL: ttl})
}

// Get returns the bytes under key. All readers share them, so none may change them.
func (c *Cache) Get(key string) ([]byte, bool) { return engineOf(c).Get(key) }

// Del removes the key, if it is present.
func (c *Cache) Del(key string) { engineOf(c).Delete(key) }

// Stats returns the engine's figures. With Stats, Config and Observe, defter's dashboard and metrics
// packages accept the cache.
func (c *Cache) Stats() defter.Stats { return engineOf(c).Stats() }

// Config returns the engine's configuration.
func (c *Cache) Config() defter.Config[string, []byte] { return engineOf(c).Config() }

// Observe tells o of each miss, until stop is called.
func (c *Cache) Observe(o defter.Observer[string]) (stop func()) { return engineOf(c).Observe(o) }
