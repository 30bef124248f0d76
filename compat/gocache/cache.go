// Package cache is a drop-in for github.com/patrickmn/go-cache, running on defter. Change the import
// path and nothing else; NewWithCap adds a limit on the number of items. docs/migrating.md lists the
// differences.
package cache

import (
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/compat/internal/outbox"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/observe"
)

// Cache maps strings to values of any type, each with its own lifetime. Every method is atomic, and
// safe to call from any goroutine. A copy of a Cache refers to the same items.
type Cache struct {
	*store
}

// store keeps deadlines in its items, not in the engine, because an expired item must stay, counted
// and unreported, until the janitor or the caller removes it.
type store struct {
	lifetime time.Duration

	// mu is held for every write to engine, and for every read of more than one key.
	mu     outbox.Mutex[string, any]
	engine any // see engineOf
	// inBulk is set while the holder of mu is changing many keys. See lookup.
	inBulk atomic.Bool

	observers observe.List
	counts    counts
}

// engineOf keeps the engine's type out of a Cache's. Otherwise its methods would be compiled in every user's package.
func engineOf(c *store) *defter.Cache[string, Item] { return c.engine.(*defter.Cache[string, Item]) }

var keys = erased.KeysOf[string]()

// New returns an empty cache with no limit on its size. Items set with DefaultExpiration live for
// defaultExpiration, or for ever unless that is positive. A janitor calls DeleteExpired once every
// cleanupInterval, if that is positive.
func New(defaultExpiration, cleanupInterval time.Duration) *Cache {
	return NewWithCap(defaultExpiration, cleanupInterval, 0)
}

// NewFrom is New, starting with a copy of items.
func NewFrom(defaultExpiration, cleanupInterval time.Duration, items map[string]Item) *Cache {
	c := New(defaultExpiration, cleanupInterval)
	c.merge(items)
	return c
}

// NewWithCap is New for a cache that holds at most maxItems, or any number unless that is positive.
// A full cache makes room by evicting the item least likely to be read again, even one set with
// NoExpiration, and tells the OnEvicted function. Expired items count until they are removed.
func NewWithCap(defaultExpiration, cleanupInterval time.Duration, maxItems int) *Cache {
	if maxItems <= 0 {
		maxItems = defter.Unlimited
	}
	c := &store{lifetime: defaultExpiration}
	engine, err := defter.New(defter.Config[string, Item]{MaxEntries: maxItems, OnRemove: c.removed})
	must(err)
	c.engine = engine
	if cleanupInterval > 0 {
		startJanitor(c, cleanupInterval)
	}
	return &Cache{c}
}

// must is for engine calls that cannot fail on an open cache with string keys, no pins and no byte cap.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (c *store) removed(k string, item Item, cause defter.Cause) {
	if cause != defter.Replaced {
		c.mu.Post(k, item.Object)
	}
}

// OnEvicted chooses the function that hears of items removed by Delete, DeleteExpired, the janitor or
// the cap; nil chooses none. Overwriting and Flush do not call it. It may use the cache.
func (c *store) OnEvicted(f func(string, any)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mu.SetCallback(f)
}

// Get returns the value under k, unless it is absent or expired.
func (c *store) Get(k string) (any, bool) {
	item, found := c.lookup(k)
	return item.Object, found
}

// GetWithExpiration is Get with the item's deadline, which is the zero time if it has none.
func (c *store) GetWithExpiration(k string) (any, time.Time, bool) {
	item, found := c.lookup(k)
	if item.Expiration <= 0 {
		return item.Object, time.Time{}, found
	}
	return item.Object, time.Unix(0, item.Expiration), found
}

// lookup takes no lock, unless it may have seen part of a Flush or a Load. Then it waits for the rest,
// so that the caller's next lookup cannot find another key as it was before.
func (c *store) lookup(k string) (Item, bool) {
	item, found := engineOf(c).Get(k)
	if c.inBulk.Load() {
		c.mu.Wait()
	}
	if found && item.live() {
		return item, true
	}
	if found {
		c.counts.expiredHits.Add(1)
	}
	observe.Miss(&c.observers, keys, k)
	return Item{}, false
}

// Set stores x under k for the lifetime d, whatever was there.
func (c *store) Set(k string, x any, d time.Duration) {
	item := c.newItem(x, d)
	c.mu.Lock()
	defer c.mu.Unlock()
	must(engineOf(c).Set(k, item))
}

// SetDefault is Set with DefaultExpiration.
func (c *store) SetDefault(k string, x any) {
	c.Set(k, x, DefaultExpiration)
}

// Add is Set, but fails where Get would find k.
func (c *store) Add(k string, x any, d time.Duration) error {
	if !c.setIf(false, k, x, d) {
		return fmt.Errorf("Item %s already exists", k)
	}
	return nil
}

// Replace is Set, but fails where Get would not find k.
func (c *store) Replace(k string, x any, d time.Duration) error {
	if !c.setIf(true, k, x, d) {
		return fmt.Errorf("Item %s doesn't exist", k)
	}
	return nil
}

func (c *store) setIf(present bool, k string, x any, d time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, found := engineOf(c).Peek(k); (found && old.Value.live()) != present {
		return false
	}
	must(engineOf(c).Set(k, c.newItem(x, d)))
	return true
}

// Delete removes the item under k, expired or not, if there is one.
func (c *store) Delete(k string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	engineOf(c).Delete(k)
}

// DeleteExpired removes every item whose deadline has passed.
func (c *store) DeleteExpired() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now().UnixNano()
	removed := engineOf(c).DeleteFunc(func(_ string, item Item) bool { return item.expiredAt(now) })
	c.counts.expirations += uint64(removed)
}

// Flush removes every item, and does not tell the OnEvicted function.
func (c *store) Flush() {
	c.inOneStep(func() {
		onEvicted := c.mu.SetCallback(nil)
		engineOf(c).Clear()
		c.mu.SetCallback(onEvicted)
	})
}

// inOneStep makes a change to many keys appear at once.
func (c *store) inOneStep(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inBulk.Store(true)
	defer c.inBulk.Store(false)
	change()
}

// Items returns a copy of the items that have not expired.
func (c *store) Items() map[string]Item {
	items, now := c.snapshot(), time.Now().UnixNano()
	maps.DeleteFunc(items, func(_ string, item Item) bool { return item.expiredAt(now) })
	return items
}

func (c *store) snapshot() map[string]Item {
	c.mu.Lock()
	defer c.mu.Unlock()
	items := make(map[string]Item, engineOf(c).Len())
	maps.Insert(items, engineOf(c).All())
	return items
}

// ItemCount counts the items, with those that have expired and are yet to be removed.
func (c *store) ItemCount() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return engineOf(c).Len()
}
