package defter

import (
	"hash/maphash"
	"iter"
	"sync/atomic"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/counter"
	"github.com/defter/defter/internal/sched"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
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

// New returns a cache, or an error that names the field of cfg at fault. With MaxBytes and no Size, it
// returns ErrCannotWeigh unless K and V are plain data.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.fillDefaults()
	c := &Cache[K, V]{lookups: newLookupCounter(&cfg), cloner: words.NewCloner[K](), closing: make(chan struct{})}
	c.init(cfg)
	c.loads = sched.New(c.clock, cfg.Shards, cfg.MaxLoads, cfg.LoadTimeout)
	c.capacity.counterBytes = SizeOf(c.lookups)
	if cfg.Forecast {
		c.startForecast()
	}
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

// storage is the part of a cache that holds entries: the shards, and what they share. It knows of a
// load only that a write supersedes it.
type storage[K comparable, V any] struct {
	shards []shard[K, V] // fixed by New
	rules[K, V]

	closed   atomic.Bool
	sweeper  *clock.Alarm // fixed by New
	_        [64]byte
	capacity capacity
	tagLog   tags.Log
}

// rules are what a shard knows of its cache. They are fixed by New.
type rules[K comparable, V any] struct {
	seed     maphash.Seed
	hashMask uint64 // all ones, except in tests that want a bad hash
	timing
	byRecency bool      // a hit must take the shard's lock, to move its entry
	forecast  *forecast // nil without Config.Forecast
	sizer     *sizer    // nil unless bytes are counted
	tagConfig *tags.Config[K]
	cfg       Config[K, V]
}

func (st *storage[K, V]) init(cfg Config[K, V]) {
	st.rules = rules[K, V]{
		seed:      maphash.MakeSeed(),
		hashMask:  ^uint64(0),
		timing:    newTiming(&cfg),
		byRecency: cfg.Policy == LRU || cfg.Policy == VolatileLRU,
		sizer:     newSizer(&cfg),
		tagConfig: tags.NewConfig(st.hash),
		cfg:       cfg,
	}
	st.sweeper = clock.NewAlarm(st.clock, st, (*storage[K, V]).sweep)
	st.capacity.init(cfg.limit(), cfg.Shards)
	st.tagLog.Init()

	values := &table.Config[K, V]{
		Hash:    st.hash,
		Due:     st.dueOf,
		Columns: st.fixedColumns(),
		Ghosts:  cfg.Policy == Adaptive || cfg.Policy == LFU,
		// OnRemove would need a string made for each key. And under a byte cap, evicting would not free a key's bytes.
		CopyKeys: words.IsString[K]() && cfg.OnRemove == nil && st.sizer == nil,
	}
	setPolicy := policySetter[K, V](cfg.Policy, &st.capacity, cfg.Shards)
	st.shards = make([]shard[K, V], cfg.Shards)
	for i := range st.shards {
		s := &st.shards[i]
		s.rules = &st.rules
		s.values.Init(values)
		s.due.Store(never)
		setPolicy(s, i)
	}
}

func (r *rules[K, V]) hash(key K) uint64 { return maphash.Comparable(r.seed, key) & r.hashMask }

// validKey reports whether the key could ever be found again.
func validKey[K comparable](key K) bool {
	same := key
	return key == same
}

func (st *storage[K, V]) shardOf(hash uint64) *shard[K, V] {
	return &st.shards[hash&uint64(len(st.shards)-1)]
}

// shardsFrom yields every shard, starting with that of the hash.
func (st *storage[K, V]) shardsFrom(hash uint64) iter.Seq[*shard[K, V]] {
	return func(yield func(*shard[K, V]) bool) {
		for i := range uint64(len(st.shards)) {
			if !yield(st.shardOf(hash + i)) {
				return
			}
		}
	}
}

// eachShard calls visit under the lock of each shard in turn.
func (st *storage[K, V]) eachShard(visit func(*shard[K, V])) {
	for s := range st.shardsFrom(0) {
		s.mu.Lock()
		visit(s)
		s.mu.Unlock()
	}
}

// walk offers add each entry, live or not, under its shard's lock. It yields what add has gathered a
// segment at a time, under no lock. Each key that stays present is offered once. A batch is valid until
// the next.
func walk[K comparable, V, T any](st *storage[K, V], add func([]T, *shard[K, V], table.Slot[K, V]) []T) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		var batch []T
		for s := range st.shardsFrom(0) {
			visit := func(slot table.Slot[K, V]) { batch = add(batch, s, slot) }
			for from, more := uint64(0), true; more; more = from != 0 {
				batch = batch[:0]
				s.mu.Lock()
				if order := st.exactOrder(); order != nil {
					order.scan(visit)
				} else {
					from = s.values.Scan(from, visit)
				}
				s.mu.Unlock()
				if !yield(batch) {
					return
				}
			}
		}
	}
}
