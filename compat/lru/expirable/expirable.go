// Package expirable is a drop-in for github.com/hashicorp/golang-lru/v2/expirable.
// Change the import path and nothing else. docs/migrating.md lists the differences.
package expirable

import (
	"math"
	"time"

	"github.com/defter/defter/compat/internal/outbox"
	"github.com/defter/defter/compat/internal/recency"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/observe"
)

// EvictCallback hears of each entry that expires, or is evicted, removed or purged, though not of a
// value that is overwritten. Calls never overlap, and each has ended when the method that caused it
// returns. It may use the cache; the calls that this causes follow once it has returned.
type EvictCallback[K comparable, V any] func(key K, value V)

// LRU is a cache in exact LRU order whose entries expire a fixed time after their last Add.
// Every method is atomic, and safe to call from any goroutine.
//
// Get, Peek and Values never return an expired entry. The other methods see it until it is swept,
// about a hundredth of the TTL later at most.
type LRU[K comparable, V any] struct {
	ttl       time.Duration // zero or less: nothing expires
	epoch     time.Time
	observers observe.List
	keys      *erased.Keys

	mu       outbox.Mutex[K, V] // guards the fields below
	list     recency.List[K, timed[V]]
	sweeping bool // a sweep is scheduled or under way
}

// NewLRU returns a cache with room for size entries, each of which lives for ttl. A size of zero or
// less sets no limit, a ttl of zero or less lets entries live for ever, and onEvict may be nil.
func NewLRU[K comparable, V any](size int, onEvict EvictCallback[K, V], ttl time.Duration) *LRU[K, V] {
	c := &LRU[K, V]{ttl: ttl, epoch: time.Now(), keys: erased.KeysOf[K]()}
	c.mu.SetCallback(onEvict)
	c.mu.Serialize()
	c.list.Init(limit(size), true, func(key K, t timed[V]) { c.mu.Post(key, t.value) })
	return c
}

const unlimited = math.MaxInt

func limit(size int) int {
	if size <= 0 {
		return unlimited
	}
	return size
}

// Add stores value as the newest entry with a whole TTL, and reports whether another had to leave.
func (c *LRU[K, V]) Add(key K, value V) (evicted bool) {
	hash := c.list.Hash(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	t := timed[V]{value, c.now()}
	if r := c.list.Find(key, hash); r != 0 {
		c.list.At(r).Value = t
		c.list.Index.Uses.Renew(r)
		c.list.Index.Writes.Renew(r)
	} else {
		c.mu.Follow() // the callback for this key's last entry must not come after Add has returned
		evicted = c.list.Insert(key, hash, t)
	}
	c.scheduleSweep()
	return evicted
}

// Get returns the key's value, and makes its entry the newest. It does not renew the TTL.
func (c *LRU[K, V]) Get(key K) (value V, ok bool) {
	hash := c.list.Hash(key)
	c.mu.Lock()
	r := c.list.Find(key, hash)
	if r == 0 || c.expired(r, c.now()) {
		c.list.Stats.Misses++
		c.mu.Unlock()
		observe.Miss(&c.observers, c.keys, key)
		return value, false
	}
	c.list.Stats.Hits++
	c.list.Index.Uses.Renew(r)
	value = c.list.At(r).Value.value
	c.mu.Unlock()
	return value, true
}

// Peek is Get with no effect on the order.
func (c *LRU[K, V]) Peek(key K) (value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.list.Find(key, c.list.Hash(key))
	if r == 0 || c.expired(r, c.now()) {
		return value, false
	}
	return c.list.At(r).Value.value, true
}

// Contains reports whether the key has an entry, and has no effect on the order.
func (c *LRU[K, V]) Contains(key K) (ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Find(key, c.list.Hash(key)) != 0
}

// Remove drops the key's entry, and reports whether there was one.
func (c *LRU[K, V]) Remove(key K) (present bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _, present = c.list.Remove(c.list.Find(key, c.list.Hash(key)))
	return present
}

// GetOldest returns the entry that is next to be evicted, and leaves it so.
func (c *LRU[K, V]) GetOldest() (key K, value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.list.Index.Uses.Oldest()
	return c.list.At(r).Key, c.list.At(r).Value.value, r != 0
}

// RemoveOldest drops and returns the entry that is next to be evicted.
func (c *LRU[K, V]) RemoveOldest() (key K, value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key, t, ok := c.list.Remove(c.list.Index.Uses.Oldest())
	return key, t.value, ok
}

// Resize sets a new size, evicts down to it from the oldest, and returns how many entries left.
// A size of zero or less lifts the limit.
func (c *LRU[K, V]) Resize(size int) (evicted int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Resize(limit(size))
}

// Purge drops every entry. The callback hears of them in no set order.
func (c *LRU[K, V]) Purge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.list.Clear()
}

// Keys lists the keys, least recently used first.
func (c *LRU[K, V]) Keys() []K {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Keys()
}

// Values lists the values that have not expired, least recently used first.
func (c *LRU[K, V]) Values() []V {
	c.mu.Lock()
	defer c.mu.Unlock()
	values, uses, now := make([]V, 0, c.list.Index.Len()), c.list.Index.Uses, c.now()
	for r := uses.Oldest(); r != 0; r = uses.After(r) {
		if !c.expired(r, now) {
			values = append(values, c.list.At(r).Value.value)
		}
	}
	return values
}

// Len counts the entries.
func (c *LRU[K, V]) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Index.Len()
}
