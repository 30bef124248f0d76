package fleet

import (
	"context"
	"iter"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
)

// A Keyed is a Member with the types of its keys and values. The tiers that wrap it describe its methods.
// It is all that is generic here, and does no more than move keys and values in and out of requests.
type Keyed[K comparable, V any] struct {
	Member
	local *defter.Cache[K, V]
}

// A Tier has string keys.
type Tier[V any] = Keyed[string, V]

// New returns a tier that has yet to be started.
func New[K comparable, V any](local *defter.Cache[K, V], cfg Config) (*Keyed[K, V], error) {
	if local == nil {
		return nil, cfg.Errorf("local is nil")
	}
	t, c := &Keyed[K, V]{local: local}, local.Config()
	err := t.init(local, cfg, localConfig{
		TTL: c.TTL, NegativeTTL: c.NegativeTTL, Jitter: c.Jitter, RefreshBefore: c.RefreshBefore, RefreshAfter: c.RefreshAfter,
		StaleWindow: max(c.StaleWhileRevalidate, c.StaleIfError), LoadTimeout: c.LoadTimeout,
		KeepsWeight: c.MaxWeight != 0 && c.Size == nil, NotFound: c.NotFound, Codec: c.Codec,
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

func box[T any](v T) erased.Ptr { return erased.To(&erased.Var[T]{V: v}) }

func answerOf[V any](r *request) (value V, opts defter.Options, err error) {
	if r.err == nil {
		value = *erased.At[V](r.value)
	}
	return value, r.opts, r.err
}

// GetOrLoad returns the key's value from L1, or else from the server, or else from one instance's loader.
func (t *Keyed[K, V]) GetOrLoad(ctx context.Context, key K, load defter.Loader[K, V]) (V, error) {
	if load != nil && !t.closed.Load() {
		if value, ok := t.local.Cached(key); ok { // before any closure is made
			return value, nil
		}
	}
	e, err := t.loadOne(ctx, key, load, nil, false)
	return e.Value, err
}

// GetOrLoadWith is GetOrLoad with a loader that chooses the entry's options.
func (t *Keyed[K, V]) GetOrLoadWith(ctx context.Context, key K, load defter.LoaderWith[K, V]) (defter.Entry[K, V], error) {
	if e, ok := t.local.Peek(key); ok && load != nil && !t.closed.Load() {
		if _, ok := t.local.Cached(key); ok { // which counts the hit, or finds a refresh due
			return e, nil
		}
	}
	return t.loadOne(ctx, key, nil, load, false)
}

// Refresh reloads the key for the fleet.
func (t *Keyed[K, V]) Refresh(ctx context.Context, key K, load defter.Loader[K, V]) (V, error) {
	e, err := t.loadOne(ctx, key, load, nil, true)
	return e.Value, err
}

// RefreshWith is Refresh with a loader that chooses the entry's options.
func (t *Keyed[K, V]) RefreshWith(ctx context.Context, key K, load defter.LoaderWith[K, V]) (defter.Entry[K, V], error) {
	return t.loadOne(ctx, key, nil, load, true)
}

// loadOne takes either kind of loader.
func (t *Keyed[K, V]) loadOne(ctx context.Context, key K, plain defter.Loader[K, V], with defter.LoaderWith[K, V], refresh bool) (defter.Entry[K, V], error) {
	if plain == nil && with == nil {
		return defter.Entry[K, V]{}, t.errNilLoader()
	}
	one, err := t.newSingle(ctx, box(key), plain != nil, func(ctx context.Context, requests []*request) {
		r, value := requests[0], new(erased.Var[V])
		if plain != nil {
			value.V, r.err = plain(ctx, key)
		} else {
			value.V, r.opts, r.err = with(ctx, key)
		}
		r.value = erased.To(value)
	})
	if err != nil {
		return defter.Entry[K, V]{}, err
	}
	if refresh {
		e, err := t.local.RefreshWith(ctx, key, func(ctx context.Context, _ K) (V, defter.Options, error) { return answerOf[V](one.refresh(ctx)) })
		return e, one.withPending(err)
	}
	load := func(ctx context.Context, _ K) (V, defter.Options, error) { return answerOf[V](one.load(ctx)) }
	var e defter.Entry[K, V]
	if t.Direct == nil {
		e, err = t.local.GetOrLoadWith(ctx, key, load)
	} else {
		e, err = t.local.GetOrLoadVia(ctx, key, func(ctx context.Context, _ K) (V, defter.Options, error) { return answerOf[V](one.direct(ctx)) }, load)
	}
	for range one.fetch.takeAged() {
		_, _ = t.local.GetOrLoadWith(ctx, key, load) // a hit, which starts the refresh
	}
	return e, err
}

// GetOrLoadMany is GetOrLoad for many keys.
func (t *Keyed[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load defter.BulkLoader[K, V]) (map[K]V, error) {
	if err := t.admit(load != nil); err != nil {
		return nil, err
	}
	entries, err := t.loadMany(ctx, keys, load, nil)
	values := make(map[K]V, len(entries))
	for key, e := range entries {
		values[key] = e.Value
	}
	return values, err
}

// GetOrLoadManyWith is GetOrLoadMany with a loader that chooses each entry's options.
func (t *Keyed[K, V]) GetOrLoadManyWith(ctx context.Context, keys []K, load defter.BulkLoader[K, defter.Loaded[V]]) (map[K]defter.Entry[K, V], error) {
	if err := t.admit(load != nil); err != nil {
		return nil, err
	}
	return t.loadMany(ctx, keys, nil, load)
}

func (t *Keyed[K, V]) loadMany(ctx context.Context, keys []K, plain defter.BulkLoader[K, V], with defter.BulkLoader[K, defter.Loaded[V]]) (map[K]defter.Entry[K, V], error) {
	f := t.newBulkFetch(ctx, plain, with)
	f.aged = new(agedKeys)
	load := bulkLoader[K, V](f)
	entries, err := t.local.GetOrLoadManyWith(ctx, keys, load)
	if aged := f.takeAged(); len(aged) > 0 {
		_, _ = t.local.GetOrLoadManyWith(ctx, keysOf[K](aged), load) // hits, which start the refresh
	}
	return entries, err
}

// Warm is GetOrLoadMany in batches.
func (t *Keyed[K, V]) Warm(ctx context.Context, keys iter.Seq[K], load defter.BulkLoader[K, V], cfg defter.WarmConfig) error {
	if err := t.admit(load != nil); err != nil {
		return err
	}
	return t.local.WarmWith(ctx, keys, bulkLoader[K, V](t.newBulkFetch(ctx, load, nil)), cfg)
}

// WarmWith is Warm with a loader that chooses each entry's options.
func (t *Keyed[K, V]) WarmWith(ctx context.Context, keys iter.Seq[K], load defter.BulkLoader[K, defter.Loaded[V]], cfg defter.WarmConfig) error {
	if err := t.admit(load != nil); err != nil {
		return err
	}
	return t.local.WarmWith(ctx, keys, bulkLoader[K, V](t.newBulkFetch(ctx, nil, load)), cfg)
}

func keysOf[K any](requests []*request) []K {
	keys := make([]K, len(requests))
	for i, r := range requests {
		keys[i] = *erased.At[K](r.key)
	}
	return keys
}

// newBulkFetch takes either kind of loader.
func (t *Keyed[K, V]) newBulkFetch(caller context.Context, plain defter.BulkLoader[K, V], with defter.BulkLoader[K, defter.Loaded[V]]) fetch {
	return t.newFetch(caller, plain != nil, func(ctx context.Context, requests []*request) {
		var values map[K]V
		var loaded map[K]defter.Loaded[V]
		var err error
		if plain != nil {
			values, err = plain(ctx, keysOf[K](requests))
		} else {
			loaded, err = with(ctx, keysOf[K](requests))
		}
		var unanswered []*request
		for _, r := range requests {
			key := *erased.At[K](r.key)
			if value, ok := values[key]; ok {
				r.value = box(value)
			} else if l, ok := loaded[key]; ok {
				r.value, r.opts, r.err = box(l.Value), l.Options, l.Err
			} else {
				unanswered = append(unanswered, r)
			}
		}
		t.leaveOut(unanswered, err)
	})
}

// bulkLoader returns the loader that the local cache runs.
func bulkLoader[K comparable, V any](f fetch) defter.BulkLoader[K, defter.Loaded[V]] {
	return func(ctx context.Context, keys []K) (map[K]defter.Loaded[V], error) {
		requests := make([]*request, len(keys))
		for i, key := range keys {
			requests[i] = &request{key: box(key)}
		}
		failure := f.loadMany(ctx, requests)
		answers := make(map[K]defter.Loaded[V], len(keys))
		for i, key := range keys {
			var l defter.Loaded[V]
			l.Value, l.Options, l.Err = answerOf[V](requests[i])
			answers[key] = l
		}
		return answers, failure
	}
}

// Set stores the value on the server and in L1, and removes the old one from the other instances.
func (t *Keyed[K, V]) Set(ctx context.Context, key K, value V, opts defter.Options) error {
	return t.set(ctx, &request{key: box(key), value: box(value), opts: opts}, t.writer(ctx, key, value))
}

// WriteThrough saves the value, and then is Set. Nil options keep the entry's.
func (t *Keyed[K, V]) WriteThrough(ctx context.Context, key K, value V, opts *defter.Options, save func(context.Context, K, V) error) error {
	if save == nil {
		return t.Config.Errorf("save is nil")
	}
	r := &request{key: box(key), value: box(value)}
	return t.writeThrough(ctx, r, opts, func() error { return save(ctx, key, value) }, t.writer(ctx, key, value))
}

func (t *Keyed[K, V]) writer(ctx context.Context, key K, value V) writer {
	return func(opts defter.Options, first func() error) error {
		return t.local.WriteThroughWith(ctx, key, value, opts, func(context.Context, K, V) error { return first() })
	}
}

// Delete invalidates a key.
func (t *Keyed[K, V]) Delete(ctx context.Context, key K) error { return t.delete(ctx, box(key)) }
