package defter

import (
	"context"
	"errors"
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

func plainBulk[K comparable, V any](load BulkLoader[K, V]) source[K, V] {
	return bulkSource(load, func(value V) answer[V] { return answer[V]{value: value} })
}

func bulkWithOptions[K comparable, V any](load BulkLoader[K, Loaded[V]]) source[K, V] {
	return bulkSource(load, func(l Loaded[V]) answer[V] { return answer[V]{l.Value, &l.Options, l.Err} })
}

// bulkSource returns nil for a nil loader.
func bulkSource[K comparable, V, T any](load BulkLoader[K, T], read func(T) answer[V]) source[K, V] {
	if load == nil {
		return nil
	}
	return func(ctx context.Context, keys []K, answers []answer[V]) error {
		loaded, err := load(ctx, slices.Clone(keys)) // loaders like to sort their keys
		for i, key := range keys {
			t, ok := loaded[key]
			if answers[i] = read(t); !ok {
				if answers[i].err = err; err == nil {
					answers[i].err = ErrNotFound
				}
			}
		}
		return err
	}
}

// loadMany returns the lookups that found a value, and the first error other than ErrNotFound.
func (c *Cache[K, V]) loadMany(ctx context.Context, keys []K, load source[K, V]) (found []lookup[K, V], err error) {
	if load == nil {
		return nil, errNilLoader
	}
	lookups := make([]lookup[K, V], 0, len(keys))
	seen := make(map[K]struct{}, len(keys))
	var open []*lookup[K, V]
	for _, key := range keys {
		if _, repeated := seen[key]; repeated {
			continue
		}
		seen[key] = struct{}{}
		lookups = append(lookups, lookup[K, V]{key: key, hash: c.hash(key)})
		if l := &lookups[len(lookups)-1]; !c.consult(l) {
			open = append(open, l)
		}
	}
	c.fetch(ctx, open, nil, load)

	for i := range lookups {
		if failure := lookups[i].err; failure != nil && !errors.Is(failure, ErrNotFound) {
			err = failure
			break
		}
	}
	return slices.DeleteFunc(lookups, func(l lookup[K, V]) bool { return l.err != nil }), err
}
