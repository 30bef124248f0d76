package defter

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// A Loader fetches a key's value from its source. It returns ErrNotFound, wrapped or not, for a key
// that does not exist.
//
// It runs on a goroutine of its own. Its context has the first caller's values, and ends at
// LoadTimeout or Close, not when callers leave. With InlineLoads it runs on the first caller's
// goroutine, and its context also ends with that caller's.
//
// Servers such as gin reuse a context for the next request. So once that caller has returned, and in a
// background reload, the context has only the values that context.WithValue added, back to the nearest
// context of a type from outside the standard library.
//
// A loader that uses a cache should pass its context on, so that cycles are found and MaxLoads cannot
// deadlock it.
type Loader[K comparable, V any] func(ctx context.Context, key K) (V, error)

// A LoaderWith is a Loader that chooses the entry's options. With ErrNotFound, the options can tag
// the negative entry and shorten its life.
type LoaderWith[K comparable, V any] func(ctx context.Context, key K) (V, Options, error)

// A BulkLoader fetches many keys at once. A key that it leaves out is not found, and one that it was
// not asked for is not cached. If it returns values with an error, the values are cached and the other
// keys fail. ErrNotFound for several keys does not say which is absent, so it too is a failure, and
// callers get an error that does not match it. Otherwise it is like a Loader.
type BulkLoader[K comparable, V any] = func(ctx context.Context, keys []K) (map[K]V, error)

// Loaded is a value with the options that its BulkLoader chose.
type Loaded[V any] struct {
	Value   V
	Options Options
	// Err fails this key alone. With ErrNotFound, Options can tag the negative entry and shorten its
	// life.
	Err error
}

// GetOrLoad returns the key's value, and loads it on a miss: once, however many ask. A caller whose
// context ends leaves with its error, and the load goes on, unless it is the caller's own under
// InlineLoads. The loaded value is returned even where the cache has no room to keep it.
//
// A load never undoes a later write. If the key is set or deleted while it loads, the result goes to
// those who were already waiting, and is not cached.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load Loader[K, V]) (V, error) {
	var zero V
	if load == nil {
		return zero, errNilLoader
	}
	k, v := erased.Var[K]{V: key}, erased.Var[V]{}
	var l table.Lookup
	if erased.FitsWord(&k) { // as in Get
		l = c.engine.loadingHits.Word(erased.To(&k), erased.To(&v))
	} else {
		l = c.engine.loadingHits.Text(erased.To(&k), erased.To(&v))
	}
	if l.Progress == table.Counted {
		return v.V, nil
	}
	hash, _, found := c.engine.probe(l, erased.To(&k), erased.To(&v), true)
	if found == fresh {
		return v.V, nil
	}
	_, _, err := c.engine.getOrLoad(ctx, &request{loader: load}, pair{erased.Key{Ptr: erased.To(&k), Hash: hash}, erased.To(&v)}, found)
	if err != nil {
		return zero, err
	}
	return v.V, nil
}

// Cached is the first half of GetOrLoad. It returns the value, and counts a hit, if no load or
// refresh is called for; otherwise it counts nothing, and the caller should go on to a loading
// method. It is for hot paths whose loader is a closure, which Go allocates even for a hit.
func (c *Cache[K, V]) Cached(key K) (V, bool) {
	k, v := erased.Var[K]{V: key}, erased.Var[V]{}
	_, _, found := c.engine.probeLoading(erased.To(&k), erased.To(&v))
	if found != fresh {
		v = erased.Var[V]{}
	}
	return v.V, found == fresh
}

// GetOrLoadWith is GetOrLoad with a loader that chooses the entry's options. It also tells the
// caller when the value expires, and whether it is stale.
func (c *Cache[K, V]) GetOrLoadWith(ctx context.Context, key K, load LoaderWith[K, V]) (Entry[K, V], error) {
	if load == nil {
		return Entry[K, V]{}, errNilLoader
	}
	return c.loadEntry(ctx, key, load, nil)
}

// GetOrLoadVia is GetOrLoadWith for a value that a nearby store, such as a shared cache, often has. It
// tries quick first, on the caller's goroutine and with its context, which spares the load a goroutine
// of its own. If quick returns an error other than ErrNotFound, load runs as usual, and only that
// counts in Stats. Neither is called twice.
//
// MaxLoads and LoadTimeout do not hold quick, so it must bound its own waits; other callers of the key
// wait for it no longer than LoadTimeout. A reload in the background skips it, as does a load that
// SoftTimeout applies to, so load alone must give the right answer.
func (c *Cache[K, V]) GetOrLoadVia(ctx context.Context, key K, quick, load LoaderWith[K, V]) (Entry[K, V], error) {
	if quick == nil || load == nil {
		return Entry[K, V]{}, errNilLoader
	}
	return c.loadEntry(ctx, key, load, quick)
}

func (c *Cache[K, V]) loadEntry(ctx context.Context, key K, loader, quick any) (Entry[K, V], error) {
	k, v := erased.Var[K]{V: key}, erased.Var[V]{}
	hash, deadline, found := c.engine.probeLoading(erased.To(&k), erased.To(&v))
	var stale bool
	if found != fresh {
		var err error
		p := pair{erased.Key{Ptr: erased.To(&k), Hash: hash}, erased.To(&v)}
		deadline, stale, err = c.engine.getOrLoad(ctx, &request{loader: loader, quick: quick}, p, found)
		if err != nil {
			return Entry[K, V]{}, err
		}
	}
	return Entry[K, V]{key, v.V, c.engine.clock.Time(deadline), stale}, nil
}

// GetOrLoadMany returns the values of the keys that exist. It asks once for all the keys that are
// neither cached nor already loading, and waits for those that are. With an error, which is that of
// the first key to fail, it still returns the values that it has.
func (c *Cache[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load BulkLoader[K, V]) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	if load == nil {
		return values, errNilLoader
	}
	return values, c.loadMany(ctx, keys, &request{loader: load}, func(e Entry[K, V]) { values[e.Key] = e.Value })
}

// GetOrLoadManyWith is GetOrLoadMany with a loader that chooses each entry's options. It also tells
// the caller when each value expires, and whether it is stale.
func (c *Cache[K, V]) GetOrLoadManyWith(ctx context.Context, keys []K, load BulkLoader[K, Loaded[V]]) (map[K]Entry[K, V], error) {
	entries := make(map[K]Entry[K, V], len(keys))
	if load == nil {
		return entries, errNilLoader
	}
	return entries, c.loadMany(ctx, keys, &request{loader: load}, func(e Entry[K, V]) { entries[e.Key] = e })
}

func (c *Cache[K, V]) loadMany(ctx context.Context, keys []K, r *request, found func(Entry[K, V])) error {
	held, pairs := make([]vars[K, V], len(keys)), make([]pair, 0, len(keys))
	seen := make(map[K]bool, len(keys))
	for _, key := range keys {
		if v := &held[len(pairs)]; !seen[key] {
			seen[key], v.key.V = true, key
			pairs = append(pairs, pair{erased.Key{Ptr: erased.To(&v.key)}, erased.To(&v.value)})
		}
	}
	return c.engine.getOrLoadMany(ctx, r, pairs, func(i int, expiresAt time.Time, stale bool) {
		found(Entry[K, V]{held[i].key.V, held[i].value.V, expiresAt, stale})
	})
}

// Refresh reloads the key now, superseding any load begun before it, and returns the result. Readers
// keep the old value meanwhile, and after any failure but ErrNotFound. The entry keeps its TTL, tags,
// pin, sliding and NotAfter, and starts a new life.
func (c *Cache[K, V]) Refresh(ctx context.Context, key K, load Loader[K, V]) (V, error) {
	e, err := c.refresh(ctx, key, load, load == nil)
	return e.Value, err
}

// RefreshWith is Refresh with a loader that chooses the entry's options.
func (c *Cache[K, V]) RefreshWith(ctx context.Context, key K, load LoaderWith[K, V]) (Entry[K, V], error) {
	return c.refresh(ctx, key, load, load == nil)
}

func (c *Cache[K, V]) refresh(ctx context.Context, key K, loader any, isNil bool) (Entry[K, V], error) {
	if isNil {
		return Entry[K, V]{}, errNilLoader
	}
	var v erased.Var[V]
	deadline, err := c.engine.reload(ctx, request{loader: loader, reload: supersedeLoad}, erased.To(&erased.Var[K]{V: key}), erased.To(&v))
	if err != nil {
		return Entry[K, V]{}, err
	}
	return Entry[K, V]{Key: key, Value: v.V, ExpiresAt: c.engine.clock.Time(deadline)}, nil
}

// KeepWarm loads the key now and then at every interval, so that its readers never miss; choose an
// interval well below the TTL. It blocks until ctx ends or the cache closes, and returns why.
//
// A failed load leaves the old value, counts in Stats and is tried again at the next interval. Loads
// never overlap, so a slow one is kept. To keep the key from eviction too, pin it with KeepWarmWith.
func (c *Cache[K, V]) KeepWarm(ctx context.Context, key K, every time.Duration, load Loader[K, V]) error {
	if load == nil {
		return errNilLoader
	}
	return c.engine.keepWarm(ctx, erased.To(&erased.Var[K]{V: key}), every, load)
}

// KeepWarmWith is KeepWarm with a loader that chooses the entry's options.
func (c *Cache[K, V]) KeepWarmWith(ctx context.Context, key K, every time.Duration, load LoaderWith[K, V]) error {
	if load == nil {
		return errNilLoader
	}
	return c.engine.keepWarm(ctx, erased.To(&erased.Var[K]{V: key}), every, load)
}

// WarmConfig paces Warm.
type WarmConfig struct {
	BatchSize   int // keys for each call of the loader; 0 means 500
	Concurrency int // batches under way at once; 0 means 4
	// Progress, if set, is told after each batch how many keys are done, found or not. It runs on
	// Warm's own goroutine.
	Progress func(done int)
}

// Warm loads those of the keys that are not cached, in batches, as GetOrLoadMany does. But a batch
// has no SoftTimeout, and waits for the refreshes that it starts. Warm reads the keys no further ahead
// than it loads them. After an error it starts no more batches, waits for those under way, and returns
// the error; what was loaded stays.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq[K], load BulkLoader[K, V], cfg WarmConfig) error {
	return c.warm(ctx, keys, load, load == nil, cfg)
}

// WarmWith is Warm with a loader that chooses each entry's options.
func (c *Cache[K, V]) WarmWith(ctx context.Context, keys iter.Seq[K], load BulkLoader[K, Loaded[V]], cfg WarmConfig) error {
	return c.warm(ctx, keys, load, load == nil, cfg)
}

func (c *Cache[K, V]) warm(ctx context.Context, keys iter.Seq[K], loader any, isNil bool, cfg WarmConfig) error {
	if isNil {
		return errNilLoader
	}
	return warm(ctx, cfg, func(size int, start func(keys int, load func() error) (more bool)) {
		var gathered []K
		startBatch := func() bool {
			batch := gathered
			gathered = nil
			return start(len(batch), func() error {
				return c.loadMany(ctx, batch, &request{loader: loader, patient: true}, func(Entry[K, V]) {})
			})
		}
		for key := range keys {
			gathered = append(gathered, key)
			if len(gathered) == size && !startBatch() {
				return
			}
		}
		if len(gathered) > 0 {
			startBatch()
		}
	})
}

// WriteThrough saves the value, then caches it. Writers of one key take turns, so that cache and
// store agree on which was last; save must not write the same key through again. The entry keeps its
// options, as after a Refresh.
//
// If save fails or panics, or the key is written or invalidated in another way meanwhile, the entry
// is deleted, since what the store holds is not known. Once saved it returns nil, even where the
// cache refuses the value.
func (c *Cache[K, V]) WriteThrough(ctx context.Context, key K, value V, save func(context.Context, K, V) error) error {
	return c.writeThrough(ctx, key, value, nil, save)
}

// WriteThroughWith is WriteThrough with options, which replace the entry's.
func (c *Cache[K, V]) WriteThroughWith(ctx context.Context, key K, value V, opts Options, save func(context.Context, K, V) error) error {
	return c.writeThrough(ctx, key, value, &opts, save)
}

func (c *Cache[K, V]) writeThrough(ctx context.Context, key K, value V, opts *Options, save func(context.Context, K, V) error) error {
	if save == nil {
		return errors.New("defter: save is nil")
	}
	k, v := erased.Var[K]{V: key}, erased.Var[V]{V: value}
	return c.engine.writeThrough(ctx, erased.To(&k), erased.To(&v), opts, func() error { return save(ctx, key, value) })
}
