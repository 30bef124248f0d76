// Package expirable is a drop-in for github.com/hashicorp/golang-lru/v2/expirable, running on defter.
// Change the import path and nothing else. docs/migrating.md lists the differences.
package expirable

import (
	"math"
	"time"

	"github.com/defter/defter/compat/internal/outbox"
	"github.com/defter/defter/compat/internal/recency"
	"github.com/defter/defter/compat/internal/watch"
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
	observers watch.Observers[K]

	mu       outbox.Mutex[K, V] // guards the fields below, and every entry
	list     *recency.List[K, *entry[K, V]]
	queue    queue[K, V]
	sweeping bool // a sweep is scheduled or under way
}

// NewLRU returns a cache with room for size entries, each of which lives for ttl. A size of zero or
// less sets no limit, a ttl of zero or less lets entries live for ever, and onEvict may be nil.
func NewLRU[K comparable, V any](size int, onEvict EvictCallback[K, V], ttl time.Duration) *LRU[K, V] {
	c := &LRU[K, V]{ttl: ttl, epoch: time.Now()}
	c.mu.SetCallback(onEvict)
	c.mu.Serialize()
	c.list = recency.New(limit(size), func(key K, e *entry[K, V]) {
		c.queue.remove(e)
		c.mu.Post(key, e.value)
	})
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
	c.mu.Lock()
	defer c.mu.Unlock()
	e, found := c.list.Get(key)
	if found {
		c.queue.remove(e)
	} else {
		c.mu.Follow() // the callback for this key's last entry must not come after Add has returned
		e = new(entry[K, V])
		e.slot, evicted = c.list.Put(key, e)
	}
	e.value, e.written = value, c.now()
	c.queue.push(e)
	c.scheduleSweep()
	return evicted
}

// Get returns the key's value, and makes its entry the newest. It does not renew the TTL.
func (c *LRU[K, V]) Get(key K) (value V, ok bool) {
	if value, ok = c.use(key); !ok {
		c.observers.Miss(key)
	}
	return value, ok
}

func (c *LRU[K, V]) use(key K) (value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.awaitsSweep(key) {
		if e, found := c.list.Get(key); found {
			value, ok = e.value, true
		}
	}
	c.list.Count(ok)
	return value, ok
}

// Peek is Get with no effect on the order.
func (c *LRU[K, V]) Peek(key K) (value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.list.Peek(key)
	if !ok || c.expired(e, c.now()) {
		return value, false
	}
	return e.value, true
}

// Contains reports whether the key has an entry, and has no effect on the order.
func (c *LRU[K, V]) Contains(key K) (ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok = c.list.Peek(key)
	return ok
}

// Remove drops the key's entry, and reports whether there was one.
func (c *LRU[K, V]) Remove(key K) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Remove(key)
}

// GetOldest returns the entry that is next to be evicted, and leaves it so.
func (c *LRU[K, V]) GetOldest() (key K, value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return unwrap(c.list.Oldest())
}

// RemoveOldest drops and returns the entry that is next to be evicted.
func (c *LRU[K, V]) RemoveOldest() (key K, value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return unwrap(c.list.RemoveOldest())
}

func unwrap[K comparable, V any](key K, e *entry[K, V], ok bool) (_ K, value V, _ bool) {
	if ok {
		value = e.value
	}
	return key, value, ok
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
	values, now := make([]V, 0, c.list.Len()), c.now()
	for e := range c.list.Values() {
		if !c.expired(e, now) {
			values = append(values, e.value)
		}
	}
	return values
}

// Len counts the entries.
func (c *LRU[K, V]) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Len()
}
