package bytecache

import (
	"cmp"
	"runtime"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/flight"
	"github.com/defter/defter/internal/observe"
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
	cfg             Config  // with defaults filled in
	loads           []loads // by the number of their shard
	group           *flight.Group
	negativeSweeper *clock.Alarm

	observers observe.List
}

// New returns a cache, or an error that names the field of cfg at fault.
func New(cfg Config) (*Cache, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.LoadTimeout, cfg.MaxLoads = cmp.Or(cfg.LoadTimeout, time.Minute), cmp.Or(cfg.MaxLoads, 10_000)
	offheap.CollectIfGrown() // this cache may replace one that was dropped
	c := &Cache{store: newStore(&cfg), cfg: cfg}
	c.loads = make([]loads, len(c.shards))
	c.group = flight.New(c.clock, len(c.shards), cfg.MaxLoads, cfg.LoadTimeout)
	c.negativeSweeper = clock.NewAlarm(c.clock, c, (*Cache).sweepNegatives)
	// Closing is safe beside any call. Methods keep c alive only so that the last one still finds its entry.
	runtime.AddCleanup(c, (*store).close, c.store)
	return c, nil
}

// Get appends the key's value to dst. On a miss it returns dst as it was.
func (c *Cache) Get(dst, key []byte) ([]byte, bool) {
	s, digest := c.locate(key)
	s.mu.Lock()
	dst, ok := s.get(dst, digest, key)
	if !ok {
		s.counts.misses++
	}
	s.mu.Unlock()
	if !ok {
		c.observeMiss(key)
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
	c.supersedeAll() // first, or an older load could store in a shard that has been cleared
	c.clear()
}

func (c *Cache) supersedeAll() {
	c.eachShard(func(s *shard) {
		loads := &c.loads[s.number]
		loads.flights.SupersedeAll()
		loads.negatives = nil
	})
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
	c.group.Close()
	c.sweeper.Stop()
	c.negativeSweeper.Stop()
	c.close()
	c.supersedeAll()
	return nil
}
