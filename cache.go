package defter

import (
	"github.com/defter/defter/internal/counter"
	"github.com/defter/defter/internal/sched"
	"github.com/defter/defter/internal/words"
)

// A Cache maps keys to values within a cap. Operations on one key are linearizable. Make one with
// New.
type Cache[K comparable, V any] struct {
	// Fixed by New.
	lookups counter.Set
	cloner  words.Cloner[K]
	loads   *sched.Scheduler
	closing chan struct{} // closed by Close

	observers observers[K]
	storage[K, V]
}

// A user's package compiles its own Cache[K, V], and can inline a function of an internal package
// only if this package has inlined it first: the compiler passes on no other bodies. This instance
// makes it do so. Without it a hit makes a dozen more calls. The linker drops it.
var _ = New[string, string]

// New returns a cache, or an error that names the field of cfg at fault.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.fillDefaults()
	c := &Cache[K, V]{lookups: newLookupCounter(&cfg), cloner: words.NewCloner[K](), closing: make(chan struct{})}
	c.init(cfg)
	c.loads = sched.New(c.clock, cfg.Shards, cfg.MaxLoads, cfg.LoadTimeout)
	return c, nil
}

// Len returns the number of values held, including expired ones that are not yet swept.
func (c *Cache[K, V]) Len() int { return int(c.capacity.values()) }

// Close empties the cache and cancels its loads. It runs OnRemove, but waits for no loader or save.
// Afterwards reads miss, and writes and loads get ErrClosed. It always returns nil.
//
// Close is optional: a cache that is dropped is collected, and an idle one has no goroutine.
func (c *Cache[K, V]) Close() error {
	wasClosed := c.closed.Swap(true)
	if !wasClosed {
		close(c.closing)
	}
	c.loads.Close()
	c.sweeper.Stop()
	c.Clear()
	return nil
}
