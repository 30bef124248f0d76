// Package lru is a drop-in for the Cache of github.com/hashicorp/golang-lru/v2.
// Change the import path and nothing else. docs/migrating.md lists the differences.
package lru

import (
	"errors"

	"github.com/defter/defter/compat/internal/outbox"
	"github.com/defter/defter/compat/internal/recency"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/observe"
)

// DefaultEvictedBufferSize exists so that code which names it still compiles. It tunes nothing.
const DefaultEvictedBufferSize = 16

// Cache holds an exact number of entries, and makes room by dropping the one unused for longest.
// Every method is atomic, and safe to call from any goroutine.
type Cache[K comparable, V any] struct {
	observers observe.List
	keys      *erased.Keys

	mu   outbox.Mutex[K, V] // guards list
	list recency.List[K, V]
}

// New returns a cache with room for size entries. It fails unless size is positive.
func New[K comparable, V any](size int) (*Cache[K, V], error) {
	return NewWithEvict[K, V](size, nil)
}

// NewWithEvict is New with a callback for each entry that is evicted, removed or purged, though not
// for a value that is overwritten. The callback runs before the call that caused it returns, with no
// lock held, so it may use the cache.
func NewWithEvict[K comparable, V any](size int, onEvicted func(key K, value V)) (*Cache[K, V], error) {
	if size <= 0 {
		return nil, errors.New("must provide a positive size")
	}
	c := &Cache[K, V]{keys: erased.KeysOf[K]()}
	var onRemove func(K, V)
	if onEvicted != nil {
		c.mu.SetCallback(onEvicted)
		onRemove = c.mu.Post
	}
	c.list.Init(size, false, onRemove)
	return c, nil
}

// Add stores value as the newest entry, and reports whether another had to leave.
func (c *Cache[K, V]) Add(key K, value V) (evicted bool) {
	hash := c.list.Hash(key)
	c.mu.Lock()
	if r := c.list.Find(key, hash); r != 0 {
		c.list.At(r).Value = value
		c.list.Index.Uses.Renew(r)
	} else {
		evicted = c.list.Insert(key, hash, value)
	}
	c.mu.Unlock()
	return evicted
}

// Get returns the key's value, and makes its entry the newest.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	hash := c.list.Hash(key)
	c.mu.Lock()
	r := c.list.Find(key, hash)
	if r == 0 {
		c.list.Stats.Misses++
		c.mu.Unlock()
		observe.Miss(&c.observers, c.keys, key)
		return value, false
	}
	c.list.Stats.Hits++
	c.list.Index.Uses.Renew(r)
	value = c.list.At(r).Value
	c.mu.Unlock()
	return value, true
}

// Peek is Get with no effect on the order.
func (c *Cache[K, V]) Peek(key K) (value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.list.Find(key, c.list.Hash(key))
	return c.list.At(r).Value, r != 0
}

// Contains is Peek without the value.
func (c *Cache[K, V]) Contains(key K) bool {
	_, ok := c.Peek(key)
	return ok
}

// PeekOrAdd acts as Peek where the key is present, and as Add where it is not.
func (c *Cache[K, V]) PeekOrAdd(key K, value V) (previous V, ok, evicted bool) {
	hash := c.list.Hash(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.list.Find(key, hash); r != 0 {
		return c.list.At(r).Value, true, false
	}
	return previous, false, c.list.Insert(key, hash, value)
}

// ContainsOrAdd is PeekOrAdd without the value that it found.
func (c *Cache[K, V]) ContainsOrAdd(key K, value V) (ok, evicted bool) {
	_, ok, evicted = c.PeekOrAdd(key, value)
	return ok, evicted
}

// Remove drops the key's entry, and reports whether there was one.
func (c *Cache[K, V]) Remove(key K) (present bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _, present = c.list.Remove(c.list.Find(key, c.list.Hash(key)))
	return present
}

// GetOldest returns the entry that is next to be evicted, and leaves it so.
func (c *Cache[K, V]) GetOldest() (key K, value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.list.Index.Uses.Oldest()
	return c.list.At(r).Key, c.list.At(r).Value, r != 0
}

// RemoveOldest drops and returns the entry that is next to be evicted.
func (c *Cache[K, V]) RemoveOldest() (key K, value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Remove(c.list.Index.Uses.Oldest())
}

// Resize sets a new size, evicts down to it from the oldest, and returns by how much Len exceeded it.
// At a size of zero or less, every Add evicts its own entry.
func (c *Cache[K, V]) Resize(size int) (evicted int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Resize(size)
}

// Purge drops every entry. The callback hears of them in no set order.
func (c *Cache[K, V]) Purge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.list.Clear()
}

// Keys lists the keys, least recently used first.
func (c *Cache[K, V]) Keys() []K {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Keys()
}

// Values lists the values in the order of Keys.
func (c *Cache[K, V]) Values() []V {
	c.mu.Lock()
	defer c.mu.Unlock()
	values, uses := make([]V, 0, c.list.Index.Len()), c.list.Index.Uses
	for r := uses.Oldest(); r != 0; r = uses.After(r) {
		values = append(values, c.list.At(r).Value)
	}
	return values
}

// Len counts the entries.
func (c *Cache[K, V]) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Index.Len()
}
