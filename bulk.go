package defter

import (
	"context"
	"slices"
)

// A BulkLoader fetches many keys at once. A key that it leaves out is not found, and one that it was
// not asked for is ignored. If it returns values with an error, the values are cached and the other
// keys fail. Otherwise it is like a Loader.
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
		missing := err
		if missing == nil {
			missing = ErrNotFound
		}
		answers := make([]answer[V], len(keys))
		for i, key := range keys {
			t, ok := loaded[key]
			answers[i] = read(t)
			if !ok {
				answers[i].err = missing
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
