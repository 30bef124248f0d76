package defter

import (
	"context"
	"hash/maphash"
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

// A source is any kind of loader. One of its fields is set.
type source[K comparable, V any] struct {
	plain Loader[K, V]
	with  LoaderWith[K, V]
	bulk  bulkSource[K, V]
}

// An answer is what a loader said of one key.
type answer[V any] struct {
	value      V
	err        error
	opts       Options
	hasOptions bool
	unanswered bool // a bulk loader left the key out and returned an error
}

func unanswered[V any](answers []answer[V]) (n int) {
	for i := range answers {
		if answers[i].unanswered {
			n++
		}
	}
	return n
}

// options returns nil for a loader that gives none.
func (a *answer[V]) options() *Options {
	if !a.hasOptions {
		return nil
	}
	return &a.opts
}

// ask returns an answer for each of the job's keys, and the loader's own error. A loader of one key
// answers in one, which spares it an allocation.
func (s source[K, V]) ask(ctx context.Context, j *job[K, V], one []answer[V]) ([]answer[V], error) {
	a := &one[0]
	switch {
	case s.plain != nil:
		a.value, a.err = s.plain(ctx, j.first.key)
	case s.with != nil:
		a.value, a.opts, a.err = s.with(ctx, j.first.key)
		a.hasOptions = true
	default:
		return s.bulk(ctx, j.keyList())
	}
	return one, a.err
}

// GetOrLoad returns the key's value, and loads it on a miss: once, however many ask. A caller whose
// context ends leaves with its error, and the load goes on, unless it is the caller's own under
// InlineLoads. The loaded value is returned even where the cache has no room to keep it.
//
// A load never undoes a later write. If the key is set or deleted while it loads, the result goes to
// those who were already waiting, and is not cached.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load Loader[K, V]) (V, error) {
	if load == nil {
		var zero V
		return zero, errNilLoader
	}
	hash := maphash.Comparable(c.seed, key) & c.hashMask // as in Get
	value, _, found := c.probe(hash, key)
	if found == fresh {
		return value, nil
	}
	lookups := [1]lookup[K, V]{{key: key, hash: hash}}
	c.screen(&lookups[0], found)
	c.fetch(ctx, lookups[:], request[K, V]{load: source[K, V]{plain: load}})
	return lookups[0].value, lookups[0].err
}

// Cached is the first half of GetOrLoad. It returns the value, and counts a hit, if no load or
// refresh is called for; otherwise it counts nothing, and the caller should go on to a loading
// method. It is for hot paths whose loader is a closure, which Go allocates even for a hit.
func (c *Cache[K, V]) Cached(key K) (V, bool) {
	value, _, found := c.probe(maphash.Comparable(c.seed, key)&c.hashMask, key)
	return value, found == fresh
}

// GetOrLoadWith is GetOrLoad with a loader that chooses the entry's options. It also tells the
// caller when the value expires, and whether it is stale.
func (c *Cache[K, V]) GetOrLoadWith(ctx context.Context, key K, load LoaderWith[K, V]) (Entry[K, V], error) {
	if load == nil {
		return Entry[K, V]{}, errNilLoader
	}
	return c.loadEntry(ctx, key, nil, load)
}

// GetOrLoadVia is GetOrLoadWith for a value that a nearby store, such as a shared cache, often has. It
// tries quick first, on the caller's goroutine and with its context, which spares the load a goroutine
// of its own. If quick returns an error other than ErrNotFound, load runs as usual, and only that
// counts in Stats. Neither is called twice.
//
// MaxLoads and LoadTimeout do not hold quick, so it must bound its own waits; other callers of the key
// wait for it no longer than LoadTimeout. A reload in the background skips it, so load alone must give
// the right answer.
func (c *Cache[K, V]) GetOrLoadVia(ctx context.Context, key K, quick, load LoaderWith[K, V]) (Entry[K, V], error) {
	if quick == nil || load == nil {
		return Entry[K, V]{}, errNilLoader
	}
	return c.loadEntry(ctx, key, quick, load)
}

// loadEntry is GetOrLoadWith, or with a quick loader GetOrLoadVia.
func (c *Cache[K, V]) loadEntry(ctx context.Context, key K, quick, load LoaderWith[K, V]) (Entry[K, V], error) {
	hash := c.hash(key)
	value, deadline, found := c.probe(hash, key)
	if found == fresh {
		return c.export(key, value, deadline, false), nil
	}
	lookups := [1]lookup[K, V]{{key: key, hash: hash}}
	c.screen(&lookups[0], found)
	c.fetch(ctx, lookups[:], request[K, V]{quick: quick, load: source[K, V]{with: load}})
	return c.entryOf(&lookups[0]), lookups[0].err
}

func (c *Cache[K, V]) entryOf(l *lookup[K, V]) Entry[K, V] {
	if l.err != nil {
		return Entry[K, V]{}
	}
	return c.export(l.key, l.value, l.deadline, l.kind == staleHit)
}
