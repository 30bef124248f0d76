// Package ristretto is a drop-in for github.com/dgraph-io/ristretto/v2, running on defter. Change the import
// path and nothing else. Package z is not included, and may still be imported from the original.
// docs/migrating.md lists the differences.
package ristretto

import (
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
)

// Cache holds values up to a total cost. Every method is safe to call from any goroutine, and on a nil Cache.
type Cache[K Key, V any] struct {
	// Metrics is nil unless Config.Metrics is set.
	Metrics *Metrics

	store store
	cost  func(V) int64
}

// NewCache returns an empty cache. It fails unless NumCounters, MaxCost and BufferItems are positive.
func NewCache[K Key, V any](config *Config[K, V]) (*Cache[K, V], error) {
	store, metrics, err := newStore(settingsOf(*config))
	if err != nil {
		return nil, err
	}
	return &Cache[K, V]{Metrics: metrics, store: store, cost: config.Cost}, nil
}

// valueOf allows for a nil interface, which a plain assertion would not.
func valueOf[V any](value any) V {
	v, _ := value.(V)
	return v
}

// Get returns the key's value, unless it is absent or expired.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	if c == nil {
		return value, false
	}
	found, ok := c.store.get(erased.To(&erased.Var[K]{V: key}).Lend())
	return valueOf[V](found), ok
}

// GetTTL returns the time that the key's value has left, which is 0 if it never expires. It is not a use of the value.
func (c *Cache[K, V]) GetTTL(key K) (time.Duration, bool) {
	if c == nil {
		return 0, false
	}
	return c.store.timeLeft(erased.To(&erased.Var[K]{V: key}).Lend())
}

// Set is SetWithTTL for a value that never expires.
func (c *Cache[K, V]) Set(key K, value V, cost int64) bool { return c.SetWithTTL(key, value, cost, 0) }

// SetWithTTL stores the value, which the next Get can see. A cost of 0 is left to Config.Cost, and a ttl of 0
// never ends.
//
// If it returns true, the cache has taken charge of the value, and will pass it to OnExit. A value that costs
// more than MaxCost, or that ShouldUpdate turns down, goes straight to OnReject and OnExit.
//
// It returns false if ttl is negative or the cache is closed. It also does for anything but an overwrite
// while the callbacks are 32,768 writes behind.
func (c *Cache[K, V]) SetWithTTL(key K, value V, cost int64, ttl time.Duration) bool {
	if c == nil || ttl < 0 {
		return false
	}
	if cost == 0 && c.cost != nil {
		cost = c.cost(value)
	}
	return c.store.set(erased.To(&erased.Var[K]{V: key}).Lend(), value, cost, ttl)
}

// Del removes the key's value, if it has one.
func (c *Cache[K, V]) Del(key K) {
	if c != nil {
		c.store.delete(erased.To(&erased.Var[K]{V: key}).Lend())
	}
}

// Wait returns once the callbacks of earlier writes have ended. The writes themselves need no waiting for.
// Called from OnEvict or OnReject, it returns at once.
func (c *Cache[K, V]) Wait() {
	if c != nil {
		c.store.wait()
	}
}

// IterValues passes each live value to cb, in no set order, until that returns true. It may use the cache.
func (c *Cache[K, V]) IterValues(cb func(v V) (stop bool)) {
	if c != nil {
		c.store.each(func(value any) bool { return cb(valueOf[V](value)) })
	}
}

// Clear evicts every value, waits as Wait does, and clears Metrics.
func (c *Cache[K, V]) Clear() {
	if c != nil {
		c.store.clear()
	}
}

// Close is Clear, after which reads miss and writes do nothing.
func (c *Cache[K, V]) Close() {
	if c != nil {
		c.store.close()
	}
}

// MaxCost returns the cap on the total cost.
func (c *Cache[K, V]) MaxCost() int64 {
	if c == nil {
		return 0
	}
	return c.store.maxCost()
}

// UpdateMaxCost changes the cap, to 1 at the least, and evicts down to it.
func (c *Cache[K, V]) UpdateMaxCost(maxCost int64) {
	if c != nil {
		c.store.setMaxCost(maxCost)
	}
}

// RemainingCost returns MaxCost, less the cost of the values held.
func (c *Cache[K, V]) RemainingCost() int64 { return c.MaxCost() - c.Stats().Weight }

// The methods below are additions to the original's. With them, defter's dashboard and metrics packages accept
// the cache. Their keys are strings, since a []byte is not comparable.

// Stats returns the engine's figures, in which a cost is a weight. Clear does not reset them.
func (c *Cache[K, V]) Stats() defter.Stats {
	if c == nil {
		return defter.Stats{}
	}
	return c.store.stats()
}

// Config gives the present cap in defter's terms.
func (c *Cache[K, V]) Config() defter.Config[string, V] {
	return defter.Config[string, V]{MaxWeight: c.MaxCost()}
}

// Observe tells o of each miss of Get, until stop is called. An integer key comes in decimal.
func (c *Cache[K, V]) Observe(o defter.Observer[string]) (stop func()) {
	if c == nil || o.Miss == nil {
		return func() {}
	}
	return c.store.observe(o.Miss)
}
