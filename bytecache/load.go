package bytecache

import (
	"bytes"
	"context"
	"errors"
	"runtime/debug"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/flight"
)

// A Loader fetches a key's value from its source, as a [defter.Loader] does. The key is its own copy, and the
// value is copied as soon as it returns.
type Loader func(ctx context.Context, key []byte) ([]byte, error)

// A LoaderWith is a Loader that chooses the entry's options. With ErrNotFound, they can shorten the life of
// the negative entry.
type LoaderWith func(ctx context.Context, key []byte) ([]byte, Options, error)

var errNilLoader = errors.New("bytecache: loader is nil")

// GetOrLoad appends the key's value to dst, and loads it on a miss: once, however many ask. With an error it
// returns dst as it was. Everything that [defter.Cache.GetOrLoad] says holds here.
func (c *Cache) GetOrLoad(ctx context.Context, dst, key []byte, load Loader) ([]byte, error) {
	if load == nil {
		return dst, errNilLoader
	}
	dst, ok := c.probe(dst, key)
	if ok {
		return dst, nil
	}
	return c.fetch(ctx, dst, key, func(ctx context.Context, key []byte) ([]byte, Options, error) {
		value, err := load(ctx, key)
		return value, Options{}, err
	})
}

// GetOrLoadWith is GetOrLoad with a loader that chooses the entry's options.
func (c *Cache) GetOrLoadWith(ctx context.Context, dst, key []byte, load LoaderWith) ([]byte, error) {
	if load == nil {
		return dst, errNilLoader
	}
	dst, ok := c.probe(dst, key)
	if ok {
		return dst, nil
	}
	return c.fetch(ctx, dst, key, load)
}

// probe is Get for a caller that goes on to fetch, which counts the miss.
func (c *Cache) probe(dst, key []byte) ([]byte, bool) {
	s, digest := c.locate(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.get(dst, digest, key)
}

// A lookup is a loading method's way from a miss to its answer.
type lookup struct {
	cache   *Cache
	ctx     context.Context
	loader  LoaderWith
	counted bool

	// Of the present attempt.
	ended  error        // of ctx, when it began
	parent *flight.Node // whose loader is the caller
	load   *load        // what it waits for, unless it has its answer
	own    bool         // it made that load
	missed bool         // it counted a miss
}

func (c *Cache) fetch(ctx context.Context, dst, key []byte, loader LoaderWith) ([]byte, error) {
	l := lookup{cache: c, ctx: ctx, loader: loader, ended: ctx.Err()}
	for {
		l.parent, l.load, l.own, l.missed = flight.NodeOf(ctx), nil, false, false
		value, err := l.begin(dst, key)
		if l.load != nil {
			value, err = l.await(dst, key)
		} else {
			l.observe(key)
		}
		if err != flight.ErrAbandoned { //nolint:errorlint // it is never wrapped
			return value, err
		}
		l.counted, l.ended = true, flight.Over(ctx)
	}
}

// begin answers the lookup, or gives it a load. Its caller may have missed just before a write, or before a load ended.
func (l *lookup) begin(dst, key []byte) ([]byte, error) {
	c := l.cache
	s, digest := c.locate(key)
	loads, name := &c.loads[s.number], names.Key(erased.ToLookup(&erased.Var[string]{V: erased.View(key)}))
	count := func(counter *uint64) {
		if !l.counted {
			*counter++
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()

	if slot := s.find(digest, key); s.isLive(slot) {
		count(&s.counts.hits)
		s.noteUse(slot.Cell())
		return s.records.AppendValue(dst, indexedIn(slot).record), nil
	}
	if err := loads.negatives.find(name, c.clock); err != nil {
		count(&loads.negativeHits)
		return dst, err
	}
	count(&s.counts.misses)
	l.missed = !l.counted
	switch {
	case c.closed.Load():
		return dst, ErrClosed
	case l.ended != nil:
		return dst, l.ended
	case c.group.Encloses(l.parent, names, name):
		return dst, defter.ErrLoadCycle
	}

	l.load, _ = loads.flights.Get(names, name).(*load)
	if l.load != nil {
		count(&loads.coalesced)
		return dst, nil
	}
	ld := &load{cache: c, shard: s, loader: l.loader, name: erased.Var[string]{V: string(key)}}
	ld.Key = erased.Key{Ptr: erased.To(&ld.name), Hash: name.Hash}
	ld.call.Init(l.ctx, c.group, ld, name.Hash, flight.Detached)
	loads.flights.Add(&ld.Flight, ld, &ld.call)
	l.load, l.own, s.hasLoaded = ld, true, true
	return dst, nil
}

// await tells observers only once the load is under way, so that they do not delay it.
func (l *lookup) await(dst, key []byte) ([]byte, error) {
	call := &l.load.call
	if l.own {
		call.Attach(l.parent)
		defer call.Detach()
		call.Submit()
		l.observe(key)
		call.WaitOwn()
	} else {
		var waiter flight.Waiter
		defer waiter.Leave()
		joined := waiter.Join(l.parent, call)
		l.observe(key)
		if !joined {
			return dst, defter.ErrLoadCycle
		}
		call.Wait(l.ctx)
	}
	if !call.Finished() {
		return dst, l.ctx.Err()
	}
	return append(dst, l.load.value...), l.load.err
}

func (l *lookup) observe(key []byte) {
	if l.missed {
		l.cache.observeMiss(key)
	}
}

// names are keys in the form that flights and negative entries have.
var names = erased.KeysOf[string]()

// loads are what loading has left with one shard, whose lock guards them. They lead to the user's functions and
// errors, and so are no part of the store.
type loads struct {
	flights                 flight.Registry
	negatives               *negatives // nil until there is one
	negativeHits, coalesced uint64
}

// supersedeLocked keeps the key's load from being cached or joined, and forgets its negative entry.
func (ls *loads) supersedeLocked(key []byte) {
	if ls.flights.Len()+ls.negatives.len() == 0 {
		return
	}
	name := names.Key(erased.ToLookup(&erased.Var[string]{V: erased.View(key)}))
	ls.flights.Supersede(names, name)
	ls.negatives.forget(name)
}

// A load is the flight of one key, and the call of its loader.
type load struct {
	flight.Flight
	call   flight.Call
	cache  *Cache
	shard  *shard
	name   erased.Var[string]
	loader LoaderWith

	// Set before the call is finished.
	value []byte
	err   error
}

// An answer is what a loader said.
type answer struct {
	value    []byte
	opts     Options
	err      error
	notFound bool
}

// Run implements flight.Runner.
func (l *load) Run() {
	var a answer
	returned := false
	defer func() {
		if !returned {
			a = answer{err: &defter.PanicError{Value: recover(), Stack: debug.Stack()}}
		}
		l.end(&a)
	}()
	a.value, a.opts, a.err = l.loader(&l.call, []byte(l.name.V))
	if a.err == nil {
		a.value = bytes.Clone(a.value)
	} else {
		a.notFound, a.err = l.classify(a.err)
	}
	returned = true
}

// classify reports whether a loader's error means that the key does not exist. It may run user code.
func (l *load) classify(err error) (notFound bool, _ error) {
	notFound, err = flight.Classify[*defter.PanicError](err, ErrNotFound, l.cache.cfg.NotFound)
	if notFound && l.call.IsBulkError(err) {
		return false, flight.Inconclusive(err)
	}
	return notFound, err
}

// end completes the load, unless its group has ended it.
func (l *load) end(a *answer) {
	now, outcome := l.cache.clock.Now(), flight.Succeeded
	if l.call.Overdue(now) {
		a, outcome = &answer{err: context.DeadlineExceeded}, flight.TimedOut
	} else if a.err != nil && !a.notFound {
		outcome = flight.Failed
	}
	first := l.call.End(now, outcome)
	if first {
		l.complete(a, true)
	}
}

// Abort implements flight.Runner.
func (l *load) Abort(reason error) {
	if errors.Is(reason, flight.ErrClosed) {
		reason = ErrClosed
	}
	l.complete(&answer{err: reason}, errors.Is(reason, context.DeadlineExceeded))
}

// complete stores the answer, unless the key was written first, and frees the callers.
func (l *load) complete(a *answer, counted bool) {
	defer l.call.Finish()
	c := l.cache
	l.err = a.err
	if a.err == nil {
		l.value = a.value
		c.put(&change{loads: c.loads, guard: l}, &pair{[]byte(l.name.V), l.value}, &a.opts)
	} else {
		l.leave(a)
	}
	if counted && c.observers.WantsLoads() {
		c.observers.Load([]string{l.name.V}, l.call.Took(), a.err)
	}
}

// leave is for a load that has no value.
func (l *load) leave(a *answer) {
	l.shard.mu.Lock()
	defer l.shard.mu.Unlock()
	loads := &l.cache.loads[l.shard.number]
	if a.notFound && l.Registered() {
		l.cache.rememberLocked(loads, l, a)
	}
	loads.flights.Remove(&l.Flight)
}
