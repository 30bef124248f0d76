package bytecache

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/offheap"
)

// These are defter's errors, so that either name matches.
var (
	// ErrNotFound is what a loader returns, wrapped or not, for a key that does not exist.
	ErrNotFound = defter.ErrNotFound
	// ErrTooLarge means that a key and its value are over seven eighths of MaxBytes, or over 1 GiB.
	ErrTooLarge = defter.ErrTooLarge
	// ErrClosed means that Close has been called.
	ErrClosed = defter.ErrClosed
)

// A Cache maps keys to values within a cap. It never keeps or hands out a slice of the caller's or its own.
// Operations on one key are linearizable. Make one with New.
type Cache struct {
	// Fixed by New.
	*store
	loads *loads

	needless atomic.Uint64 // loads that found their value stored, and called no loader
	reported atomic.Uint64 // the most Loads that Stats has returned
}

// New returns a cache, or an error that names the field of cfg at fault.
func New(cfg Config) (*Cache, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	loads, err := defter.New(cfg.forLoads())
	if err != nil {
		return nil, fmt.Errorf("bytecache: %w", err)
	}
	offheap.CollectIfGrown() // this cache may replace one that was dropped
	c := &Cache{store: newStore(&cfg), loads: loads}
	// Closing is safe beside any call. Methods keep c alive only so that the last one still finds its entry.
	runtime.AddCleanup(c, (*store).close, c.store)
	return c, nil
}

// Get appends the key's value to dst. On a miss it returns dst as it was.
func (c *Cache) Get(dst, key []byte) ([]byte, bool) {
	s, digest := c.locate(key)
	s.mu.Lock()
	dst, ok := s.get(dst, digest, key)
	s.mu.Unlock()
	if !ok {
		c.loads.Get(erased.View(key)) // counts the miss, and tells observers
	}
	runtime.KeepAlive(c)
	return dst, ok
}

// Set stores a copy of the value, in place of any entry. A load of the key that is under way will not be
// cached.
//
// If the value is refused, with ErrTooLarge or because the system allows the whole cache too little memory for it,
// the key's outdated value is removed.
func (c *Cache) Set(key, value []byte) error { return c.SetWith(key, value, Options{}) }

// SetWith is Set with options.
func (c *Cache) SetWith(key, value []byte, opts Options) error {
	ch := change{loads: c.loads}
	c.put(&ch, &pair{key, value}, &opts)
	runtime.KeepAlive(c)
	return ch.err
}

// Delete removes the key, and reports whether it had a live value. It also forgets a negative entry, and a
// load of the key that is under way will not be cached.
func (c *Cache) Delete(key []byte) bool {
	ch := change{remove: true, loads: c.loads}
	c.apply(&ch, &pair{key: key})
	runtime.KeepAlive(c)
	return ch.wasLive
}

// Clear removes everything that was stored before it, supersedes every load under way, and gives the memory
// back to the system.
func (c *Cache) Clear() {
	c.loads.Clear() // first, or an older load could store in a shard that has been cleared
	c.clear()
}

// Len returns the number of values held, including expired ones that are not yet swept.
func (c *Cache) Len() (n int) {
	c.eachShard(func(s *shard) { n += s.index.Len() })
	runtime.KeepAlive(c)
	return n
}

// Close gives the memory back to the system, and cancels loads. It is safe beside any other call. Afterwards
// reads miss, and writes and loads get ErrClosed. It always returns nil.
//
// A cache that is dropped returns its memory too, after the next collection.
func (c *Cache) Close() error {
	err := c.loads.Close()
	c.sweeper.Stop()
	c.close()
	return err
}
