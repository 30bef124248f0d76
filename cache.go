package defter

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/counter"
	"github.com/defter/defter/internal/table"
)

// A Cache maps keys to values within a cap. Operations on one key are linearizable. Make one with
// New.
type Cache[K comparable, V any] struct {
	// Fixed by New. A hit reads nothing else of the Cache.
	seed      maphash.Seed
	hashMask  uint64 // all ones, except in tests that want a bad hash
	shards    []shard[K, V]
	clock     *clock.Clock
	lookups   counter.Set
	cfg       Config[K, V]
	scale     *scale[K, V]  // nil unless bytes are counted
	ordered   bool          // the policy links entries, so all are extended
	retention time.Duration // how long past its deadline a value may still be served
	closing   chan struct{} // closed by Close

	// Seldom written.
	closed    atomic.Bool
	observers observers[K]
	sweeper   sweeper
	_         [64]byte

	// Written by writers, with no lock.
	room      budget       // everything
	absent    budget       // negative entries and remembered errors, which are in room too
	protected protection   // the part of room that may not be evicted
	overhead  atomic.Int64 // the bytes of room that are tables and the tag index
	_         [64]byte

	resizing sync.Mutex // held while a cap changes
	tagLog   tagLog
	jobs     scheduler[K, V]
	loads    loadCounts
}

// New returns a cache, or an error that names the field of cfg at fault.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	scale, err := newScale(&cfg)
	if err != nil {
		return nil, err
	}
	cfg.fillDefaults()

	c := &Cache[K, V]{
		seed:      maphash.MakeSeed(),
		hashMask:  ^uint64(0),
		shards:    make([]shard[K, V], cfg.Shards),
		clock:     clock.New(cfg.ExactClock),
		lookups:   newLookupCounter(&cfg),
		cfg:       cfg,
		scale:     scale,
		ordered:   cfg.Policy == LRU || cfg.Policy == VolatileLRU || cfg.Policy == VolatileTTL,
		retention: max(cfg.StaleWhileRevalidate, cfg.StaleIfError),
		closing:   make(chan struct{}),
	}
	c.setLimit(cfg.limit())
	c.sweeper.next.Store(never)
	c.tagLog.end.Store(new(invalidation))

	values := &table.Config[K, V]{Hash: c.hash, Due: c.dueOf, Ghosts: cfg.Policy == Adaptive || cfg.Policy == LFU}
	newPolicy := c.policyMaker()
	for i := range c.shards {
		s := &c.shards[i]
		s.values.Config = values
		s.due.Store(never)
		s.policy = newPolicy(i)
	}
	return c, nil
}

func (c *Cache[K, V]) hash(key K) uint64 { return maphash.Comparable(c.seed, key) & c.hashMask }

func (c *Cache[K, V]) shardOf(hash uint64) *shard[K, V] {
	return &c.shards[hash&uint64(len(c.shards)-1)]
}

// validKey reports whether the key could ever be found again.
func validKey[K comparable](key K) bool {
	same := key
	return key == same
}

// Len returns the number of values held, including expired ones that are not yet swept.
func (c *Cache[K, V]) Len() int {
	return int(max(0, c.room.used.entries.Load()-c.absent.used.entries.Load()))
}

// Close empties the cache and cancels its loads. It runs OnRemove, but waits for no loader or save.
// Afterwards reads miss, and writes and loads get ErrClosed. It always returns nil.
//
// Close is optional: a cache that is dropped is collected, and an idle one has no goroutine.
func (c *Cache[K, V]) Close() error {
	if !c.closed.Swap(true) {
		close(c.closing)
	}
	c.cancelJobs()
	c.sweeper.stop()
	c.Clear()
	return nil
}
