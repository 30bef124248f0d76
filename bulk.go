package defter

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
)

// A BulkLoader fetches many keys at once. A key that it leaves out is not found, and one that it was
// not asked for is ignored. If it returns values with an error, the values are cached and the other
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

// GetOrLoadMany returns the values of the keys that exist. It asks once for all the keys that are
// neither cached nor already loading, and waits for those that are. With an error, which is that of
// the first key to fail, it still returns the values that it has.
func (c *Cache[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load BulkLoader[K, V]) (map[K]V, error) {
	found, err := c.loadMany(ctx, keys, plainBulk(load))
	values := make(map[K]V, len(found))
	for i := range found {
		values[found[i].key] = found[i].value
	}
	return values, err
}

// GetOrLoadManyWith is GetOrLoadMany with a loader that chooses each entry's options. It also tells
// the caller when each value expires, and whether it is stale.
func (c *Cache[K, V]) GetOrLoadManyWith(ctx context.Context, keys []K, load BulkLoader[K, Loaded[V]]) (map[K]Entry[K, V], error) {
	found, err := c.loadMany(ctx, keys, bulkWithOptions(load))
	entries := make(map[K]Entry[K, V], len(found))
	for i := range found {
		entries[found[i].key] = c.entryOf(&found[i])
	}
	return entries, err
}

// A bulkSource is any kind of bulk loader. It returns an answer for each key, and the loader's own error.
type bulkSource[K comparable, V any] func(ctx context.Context, keys []K) ([]answer[V], error)

func plainBulk[K comparable, V any](load BulkLoader[K, V]) bulkSource[K, V] {
	return newBulkSource(load, func(value V) answer[V] { return answer[V]{value: value} })
}

func bulkWithOptions[K comparable, V any](load BulkLoader[K, Loaded[V]]) bulkSource[K, V] {
	return newBulkSource(load, func(l Loaded[V]) answer[V] {
		return answer[V]{value: l.Value, err: l.Err, opts: l.Options, hasOptions: true}
	})
}

// newBulkSource returns nil for a nil loader.
func newBulkSource[K comparable, V, T any](load BulkLoader[K, T], read func(T) answer[V]) bulkSource[K, V] {
	if load == nil {
		return nil
	}
	return func(ctx context.Context, keys []K) ([]answer[V], error) {
		loaded, err := load(ctx, slices.Clone(keys)) // loaders like to sort their keys
		answers := make([]answer[V], len(keys))
		for i, key := range keys {
			t, ok := loaded[key]
			answers[i] = read(t)
			if !ok {
				answers[i].err, answers[i].unanswered = ErrNotFound, err != nil
			}
		}
		return answers, err
	}
}

// loadMany returns the lookups that found a value, and the first error of a key that may exist.
func (c *Cache[K, V]) loadMany(ctx context.Context, keys []K, load bulkSource[K, V]) (found []lookup[K, V], err error) {
	if load == nil {
		return nil, errNilLoader
	}
	lookups := make([]lookup[K, V], 0, len(keys))
	seen := make(map[K]bool, len(keys))
	for _, key := range keys {
		if seen[key] {
			continue
		}
		seen[key] = true
		l := lookup[K, V]{key: key, hash: c.hash(key)}
		value, deadline, found := c.probe(l.hash, key)
		if found == fresh {
			l.serve(value, deadline, hit)
			l.counted, l.done = true, true
		}
		c.screen(&l, found)
		lookups = append(lookups, l)
	}
	c.fetch(ctx, lookups, request[K, V]{load: source[K, V]{bulk: load}})

	if i := slices.IndexFunc(lookups, func(l lookup[K, V]) bool { return l.err != nil && !l.notFound }); i >= 0 {
		err = lookups[i].err
	}
	return slices.DeleteFunc(lookups, func(l lookup[K, V]) bool { return l.err != nil }), err
}

// WarmConfig paces Warm.
type WarmConfig struct {
	BatchSize   int // keys for each call of the loader; 0 means 500
	Concurrency int // batches under way at once; 0 means 4
	// Progress, if set, is told after each batch how many keys are done, found or not. It runs on
	// Warm's own goroutine.
	Progress func(done int)
}

// Warm loads those of the keys that are not cached, in batches, as GetOrLoadMany does. It reads the
// keys no further ahead than it loads them. After an error it starts no more batches, waits for
// those under way, and returns the error; what was loaded stays.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq[K], load BulkLoader[K, V], cfg WarmConfig) error {
	return c.warm(ctx, keys, plainBulk(load), cfg)
}

// WarmWith is Warm with a loader that chooses each entry's options.
func (c *Cache[K, V]) WarmWith(ctx context.Context, keys iter.Seq[K], load BulkLoader[K, Loaded[V]], cfg WarmConfig) error {
	return c.warm(ctx, keys, bulkWithOptions(load), cfg)
}

func (c *Cache[K, V]) warm(ctx context.Context, keys iter.Seq[K], load bulkSource[K, V], cfg WarmConfig) error {
	switch {
	case load == nil:
		return errNilLoader
	case cfg.BatchSize < 0:
		return fmt.Errorf("defter: BatchSize is %d; it must not be negative", cfg.BatchSize)
	case cfg.Concurrency < 0:
		return fmt.Errorf("defter: Concurrency is %d; it must not be negative", cfg.Concurrency)
	}

	type report struct {
		keys int
		err  error
	}
	reports := make(chan report)
	var running sync.WaitGroup
	defer running.Wait()            // they use ctx, which may be reused once Warm has returned
	returned := make(chan struct{}) // frees the batches if keys or Progress panics
	defer close(returned)
	run := func(batch []K) {
		r := report{keys: len(batch)}
		ended := false
		defer func() {
			if !ended { // in a Guard
				r.err = newPanicError(recover())
			}
			select {
			case reports <- r:
			case <-returned:
			}
		}()
		_, r.err = c.loadMany(ctx, batch, load)
		ended = true
	}

	var failure error
	active, done := 0, 0
	collect := func() {
		r := <-reports
		active--
		failure = cmp.Or(failure, r.err)
		if r.err == nil && cfg.Progress != nil {
			done += r.keys
			cfg.Progress(done)
		}
	}
	for batch := range batches(keys, cmp.Or(cfg.BatchSize, 500)) {
		failure = ctx.Err()
		if failure != nil {
			break
		}
		running.Go(func() { run(batch) })
		active++
		if active == cmp.Or(cfg.Concurrency, 4) {
			collect()
		}
		if failure != nil {
			break
		}
	}
	for active > 0 {
		collect()
	}
	return failure
}

func batches[K any](keys iter.Seq[K], size int) iter.Seq[[]K] {
	return func(yield func([]K) bool) {
		var batch []K
		for key := range keys {
			batch = append(batch, key)
			if len(batch) == size {
				if !yield(batch) {
					return
				}
				batch = nil
			}
		}
		if len(batch) > 0 {
			yield(batch)
		}
	}
}
