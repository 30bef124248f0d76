package defter

import (
	"context"
	"errors"
	"hash/maphash"
	"time"

	"github.com/defter/defter/internal/clock"
)

// A Loader fetches a key's value from its source. It returns ErrNotFound, wrapped or not, for a key
// that does not exist.
//
// It runs on a goroutine of its own. Its context has the first caller's values, and ends at
// LoadTimeout or Close, not when callers leave. A loader that uses the cache should pass that
// context on, so that cycles are found and MaxLoads cannot deadlock it.
type Loader[K comparable, V any] func(ctx context.Context, key K) (V, error)

// A LoaderWith is a Loader that chooses the entry's options. With ErrNotFound, the options can tag
// the negative entry and shorten its life.
type LoaderWith[K comparable, V any] func(ctx context.Context, key K) (V, Options, error)

func (load Loader[K, V]) source() source[K, V] {
	return func(ctx context.Context, keys []K, answers []answer[V]) error {
		a := &answers[0]
		a.value, a.err = load(ctx, keys[0])
		return a.err
	}
}

func (load LoaderWith[K, V]) source() source[K, V] {
	return func(ctx context.Context, keys []K, answers []answer[V]) error {
		value, opts, err := load(ctx, keys[0])
		answers[0] = answer[V]{value, &opts, err}
		return err
	}
}

// GetOrLoad returns the key's value, and loads it on a miss: once, however many ask. A caller whose
// context ends leaves with its error, and the load goes on. The loaded value is returned even where
// the cache has no room to keep it.
//
// A load never undoes a later write. If the key is set or deleted while it loads, the result goes to
// those who were already waiting, and is not cached.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load Loader[K, V]) (V, error) {
	if load == nil {
		var zero V
		return zero, errNilLoader
	}
	if value, ok := c.Cached(key); ok {
		return value, nil
	}
	l := lookup[K, V]{key: key, hash: c.hash(key)}
	if !c.consult(&l) {
		c.fetch(ctx, []*lookup[K, V]{&l}, nil, load.source())
	}
	return l.value, l.err
}

// Cached is the first half of GetOrLoad. It returns the value, and counts a hit, if no load or
// refresh is called for; otherwise it counts nothing, and the caller should go on to a loading
// method. It is for hot paths whose loader is a closure, which Go allocates even for a hit.
func (c *Cache[K, V]) Cached(key K) (V, bool) {
	hash := maphash.Comparable(c.seed, key) & c.hashMask // as in Get
	s := c.shardOf(hash)
	e, slot := s.values.Find(hash, key)
	if e == nil || c.cfg.RefreshBefore != 0 || !c.clock.Distant(e.Deadline) {
		if e = c.use(hash, e, slot); e == nil || c.wantsRefresh(deadlineOf(e)) {
			var zero V
			return zero, false
		}
	} else if s.isNews(slot.Cell()) {
		s.policy.use(e, slot.Cell())
	}
	c.lookups.Add(hit)
	return e.Value, true
}

// GetOrLoadWith is GetOrLoad with a loader that chooses the entry's options. It also tells the
// caller when the value expires, and whether it is stale.
func (c *Cache[K, V]) GetOrLoadWith(ctx context.Context, key K, load LoaderWith[K, V]) (Entry[K, V], error) {
	if load == nil {
		return Entry[K, V]{}, errNilLoader
	}
	return c.loadEntry(ctx, key, nil, load)
}

// loadEntry is GetOrLoadWith, or with a quick loader GetOrLoadVia.
func (c *Cache[K, V]) loadEntry(ctx context.Context, key K, quick, load LoaderWith[K, V]) (Entry[K, V], error) {
	l := lookup[K, V]{key: key, hash: c.hash(key)}
	if !c.consult(&l) {
		c.fetch(ctx, []*lookup[K, V]{&l}, quick, load.source())
	}
	return c.entryOf(&l), l.err
}

// A lookup is one key's way through a loading call: consult, then begin, then await.
type lookup[K comparable, V any] struct {
	key  K
	hash uint64

	result[V]
	kind     int  // how it counts in Stats
	stale    bool // the value is past its deadline
	fallback bool // a stale value could answer, should the load fail
	done     bool

	flight *flight[K, V] // what it waits for
}

func (l *lookup[K, V]) serve(e *entry[K, V], kind int) {
	l.result = result[V]{value: e.Value, deadline: deadlineOf(e)}
	l.kind, l.stale = kind, kind == staleHit
}

func (l *lookup[K, V]) reject(err error, kind int) {
	l.result, l.kind = result[V]{err: err}, kind
}

func (c *Cache[K, V]) entryOf(l *lookup[K, V]) Entry[K, V] {
	if l.err != nil {
		return Entry[K, V]{}
	}
	return Entry[K, V]{Key: l.key, Value: l.value, ExpiresAt: c.clock.Time(l.deadline), Stale: l.stale}
}

func (c *Cache[K, V]) count(l *lookup[K, V]) {
	if l.kind == miss {
		c.countMiss(l.key)
	} else {
		c.lookups.Add(l.kind)
	}
}

// consult answers and counts the lookup if no load is called for, and reports whether it did. It may
// run user code.
func (c *Cache[K, V]) consult(l *lookup[K, V]) bool {
	e, slot := c.shardOf(l.hash).values.Find(l.hash, l.key)
	switch e = c.use(l.hash, e, slot); {
	case e != nil:
		if l.serve(e, hit); c.wantsRefresh(l.deadline) {
			return false
		}
	case c.remembered(l.hash, l.key) == ErrNotFound: //nolint:errorlint // a negative entry holds the very sentinel
		l.reject(ErrNotFound, negativeHit)
	default:
		switch err := c.loadable(l.key); {
		case err == nil:
			return false
		case errors.Is(err, ErrNotFound):
			l.reject(err, negativeHit)
		default:
			l.reject(err, miss)
		}
	}
	c.count(l)
	return true
}

// loadable says why a key may not be loaded, if it may not. It may run user code.
func (c *Cache[K, V]) loadable(key K) error {
	switch {
	case c.closed.Load():
		return ErrClosed
	case !validKey(key):
		return ErrInvalidKey
	case c.cfg.Guard != nil && !c.cfg.Guard(key):
		return ErrNotFound
	}
	return nil
}

// A call is one use of a loading method. It gathers the keys that it must load into one job, and
// those that it reloads in the background into another.
type call[K comparable, V any] struct {
	c      *Cache[K, V]
	ctx    context.Context
	ended  error      // of ctx, when the call began
	since  uint64     // the tag log's position then
	parent *job[K, V] // whose loader is the caller
	quick  bool       // it has a quick loader

	ahead, behind *job[K, V]
}

func (c *Cache[K, V]) newCall(ctx context.Context) call[K, V] {
	return call[K, V]{c: c, ctx: ctx, ended: ctx.Err(), parent: c.jobOf(ctx)}
}

// fetch finishes and counts lookups that consult could not answer. It submits its own jobs before it
// waits for any other, so overlapping batches cannot deadlock. quick is nil, or for one lookup.
func (c *Cache[K, V]) fetch(ctx context.Context, lookups []*lookup[K, V], quick LoaderWith[K, V], load source[K, V]) {
	since := c.tagLog.end.Load().position
	for first, done := true, false; !done; first = false {
		cl := c.newCall(ctx)
		cl.since, cl.quick = since, quick != nil
		for _, l := range lookups {
			if !l.done {
				cl.begin(l)
			}
		}
		if quick == nil || cl.ahead == nil || c.tryQuick(ctx, cl.ahead, quick) {
			cl.launch(load)
		}

		for _, l := range lookups {
			if first && !l.fallback { // its kind is settled, however the load ends
				c.count(l)
			}
		}
		done = true
		for _, l := range lookups {
			l.done = l.done || cl.await(l)
			done = done && l.done
		}
	}
}

// begin looks again under the lock. It answers the lookup, or gives it a flight to wait for.
func (cl *call[K, V]) begin(l *lookup[K, V]) {
	s := cl.c.shardOf(l.hash)
	s.mu.Lock()
	defer s.mu.Unlock()

	e, _ := s.values.Find(l.hash, l.key)
	failure := cl.c.remembered(l.hash, l.key)
	switch live := cl.c.within(e, 0); {
	case live || cl.c.within(e, cl.c.cfg.StaleWhileRevalidate):
		if l.serve(e, staleHit); live {
			l.serve(e, hit)
		}
		if cl.c.wantsReload(l) && failure == nil && s.flights.get(l.key) == nil {
			cl.behind = cl.c.addFlight(cl.behind, s, l.hash, l.key).job
		}
	case failure == nil:
		l.reject(nil, miss)
		l.fallback = l.fallback || l.flight == nil && cl.c.within(e, cl.c.cfg.StaleIfError)
		if cl.board(s, l) {
			s.counts.coalesced++
		}
		return
	case cl.c.within(e, cl.c.cfg.StaleIfError):
		l.serve(e, staleHit)
	default:
		l.reject(failure, negativeHit)
	}
	l.flight = nil
}

// board gives the lookup the key's flight, or a new one, or else an error. It reports whether the
// flight was already there. It needs s.mu.
func (cl *call[K, V]) board(s *shard[K, V], l *lookup[K, V]) (joined bool) {
	l.flight = nil
	switch f := s.flights.get(l.key); {
	case cl.ended != nil:
		l.err = cl.ended
	case cl.parent.awaits(l.key):
		l.err = ErrLoadCycle
	case f != nil && cl.c.join(f.job, cl.parent):
		l.flight = f
		return true
	default:
		l.flight = cl.c.addFlight(cl.ahead, s, l.hash, l.key)
		if cl.ahead == nil { // no one else can see the job yet
			cl.ahead = l.flight.job
			if cl.ahead.parent = cl.parent; cl.quick {
				cl.ahead.state = onTrial
			}
		}
	}
	return false
}

func (cl *call[K, V]) launch(load source[K, V]) {
	if cl.ahead != nil {
		cl.c.submit(cl.ctx, cl.ahead, load, len(cl.ahead.flights))
	}
	if cl.behind != nil {
		cl.c.submit(cl.ctx, cl.behind, load, 0)
	}
}

// await waits for the lookup's flight, if it has one. It returns false if the lookup must begin
// again, because the result carries a tag that was invalidated before the call began.
func (cl *call[K, V]) await(l *lookup[K, V]) bool {
	if f := l.flight; f != nil {
		switch {
		case !f.job.wait(cl.ctx):
			cl.c.leave(f.job, cl.parent)
			l.err = cl.ctx.Err()
		case f.outdatedAt != 0 && f.outdatedAt <= cl.since:
			return false
		default:
			l.result = f.result
		}
	}
	if l.fallback {
		cl.fallBack(l)
		cl.c.count(l)
	}
	return true
}

// within reports whether the entry, which may be nil, is less than the window past its deadline.
func (c *Cache[K, V]) within(e *entry[K, V], window time.Duration) bool {
	return e != nil && !c.clock.Reached(clock.Add(deadlineOf(e), window))
}
