package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/defter/defter"
)

// errIndirect passes a load on from a direct read. It never reaches a caller.
var errIndirect = errors.New("no direct answer")

// GetOrLoad returns the key's value from L1, or else from the server, or else from one instance's loader.
func (t *Tier[V]) GetOrLoad(ctx context.Context, key string, load defter.Loader[string, V]) (value V, err error) {
	if load == nil {
		return value, t.errNilLoader()
	}
	if !t.closed.Load() {
		if value, ok := t.local.Cached(key); ok { // before any closure is made
			return value, nil
		}
	}
	e, err := t.loadOne(ctx, key, true, func(ctx context.Context, key string) (V, defter.Options, error) {
		value, err := load(ctx, key)
		return value, defter.Options{}, err
	})
	return e.Value, err
}

// GetOrLoadWith is GetOrLoad with a loader that chooses the entry's options.
func (t *Tier[V]) GetOrLoadWith(ctx context.Context, key string, load defter.LoaderWith[string, V]) (defter.Entry[string, V], error) {
	if load == nil {
		return defter.Entry[string, V]{}, t.errNilLoader()
	}
	if e, ok := t.local.Peek(key); ok && !t.closed.Load() {
		if _, ok := t.local.Cached(key); ok { // which counts the hit, or finds a refresh due
			return e, nil
		}
	}
	return t.loadOne(ctx, key, false, load)
}

func (t *Tier[V]) loadOne(ctx context.Context, key string, plain bool, load defter.LoaderWith[string, V]) (defter.Entry[string, V], error) {
	if err := t.admit(key); err != nil {
		return defter.Entry[string, V]{}, err
	}
	var primed *request[V] // what a direct read leaves for the rest
	fetchOne := func(ctx context.Context, key string) (V, defter.Options, error) {
		r := primed
		if r == nil || time.Since(r.asked) > t.DirectTimeout { // or the load had to queue
			r = &request[V]{key: key}
		}
		f := fetch[V]{Tier: t, plain: plain, primed: r == primed, source: func(ctx context.Context, _ []*request[V]) {
			r.Value, r.Options, r.Err = load(ctx, key)
		}}
		f.run(ctx, []*request[V]{r})
		return r.Value, r.Options, r.Err
	}
	if t.Direct == nil {
		return t.local.GetOrLoadWith(ctx, key, fetchOne)
	}
	return t.local.GetOrLoadVia(ctx, key, func(ctx context.Context, key string) (V, defter.Options, error) {
		r := request[V]{key: key}
		conclusive := t.readDirect(ctx, &r)
		if r.done {
			return r.Value, r.Options, r.Err
		}
		if conclusive {
			primed = new(r)
		}
		return r.Value, r.Options, errIndirect
	}, fetchOne)
}

// GetOrLoadMany is GetOrLoad for many keys.
func (t *Tier[V]) GetOrLoadMany(ctx context.Context, keys []string, load defter.BulkLoader[string, V]) (map[string]V, error) {
	if load == nil {
		return nil, t.errNilLoader()
	}
	entries, err := t.loadMany(ctx, keys, true, func(ctx context.Context, keys []string) (map[string]defter.Loaded[V], error) {
		values, err := load(ctx, keys)
		loaded := make(map[string]defter.Loaded[V], len(values))
		for key, value := range values {
			loaded[key] = defter.Loaded[V]{Value: value}
		}
		return loaded, err
	})
	values := make(map[string]V, len(entries))
	for key, e := range entries {
		values[key] = e.Value
	}
	return values, err
}

// GetOrLoadManyWith is GetOrLoadMany with a loader that chooses each entry's options.
func (t *Tier[V]) GetOrLoadManyWith(ctx context.Context, keys []string, load defter.BulkLoader[string, defter.Loaded[V]]) (map[string]defter.Entry[string, V], error) {
	if load == nil {
		return nil, t.errNilLoader()
	}
	return t.loadMany(ctx, keys, false, load)
}

func (t *Tier[V]) loadMany(ctx context.Context, keys []string, plain bool, load defter.BulkLoader[string, defter.Loaded[V]]) (map[string]defter.Entry[string, V], error) {
	if err := t.admit(keys...); err != nil {
		return nil, err
	}
	return t.local.GetOrLoadManyWith(ctx, keys, func(ctx context.Context, keys []string) (map[string]defter.Loaded[V], error) {
		requests := make([]*request[V], len(keys))
		for i, key := range keys {
			requests[i] = &request[V]{key: key}
		}
		f := fetch[V]{Tier: t, plain: plain, source: bulkSource(load)}
		f.run(ctx, slices.Clone(requests))

		var failure error // for the local cache's Stats
		answers := make(map[string]defter.Loaded[V], len(keys))
		for _, r := range requests {
			answers[r.key] = r.Loaded
			if r.failed() {
				failure = r.Err
			}
		}
		return answers, failure
	})
}

func bulkSource[V any](load defter.BulkLoader[string, defter.Loaded[V]]) source[V] {
	return func(ctx context.Context, requests []*request[V]) {
		loaded, err := load(ctx, keysOf(requests))
		if err == nil {
			err = defter.ErrNotFound
		}
		for _, r := range requests {
			var ok bool
			r.Loaded, ok = loaded[r.key]
			if !ok {
				r.Err = err
			}
		}
	}
}

func (m *Member) errNilLoader() error { return m.Config.Errorf("the loader is nil") }

func (m *Member) admit(keys ...string) error {
	if m.closed.Load() {
		return defter.ErrClosed
	}
	return m.Config.checkNames("a key", keys...)
}
