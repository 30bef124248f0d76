package defter

import (
	"context"
	"errors"

	"github.com/defter/defter/internal/sched"
	"github.com/defter/defter/internal/table"
)

// A lookup is one key's way through a loading call:
//
//  1. probe and screen answer it without a lock, if no load is called for;
//  2. begin looks again under the lock, and answers it or gives it a flight;
//  3. await waits for that flight.
type lookup[K comparable, V any] struct {
	key  K
	hash uint64

	result[V]
	kind       int  // how it counts in Stats
	counted    bool // or is not to be
	unobserved bool // it is a miss of which observers have not heard
	fallback   bool // a stale value could answer, should the load fail
	done       bool

	flight *flight[K, V] // what it waits for
	joined bool          // and it must leave its job
	wait   *sched.Wait   // for that job, if another made it and the caller is a loader
}

func (l *lookup[K, V]) serve(value V, deadline int64, kind int) {
	l.result, l.kind = result[V]{value: value, deadline: deadline}, kind
}

// reject answers with a failure that was remembered.
func (l *lookup[K, V]) reject(f failure) {
	l.result, l.kind = result[V]{failure: f}, errorHit
	if f.notFound {
		l.kind = negativeHit
	}
}

// A finding is what a loading call makes of the cache's value for a key.
type finding uint8

const (
	absent finding = iota
	ageing         // live, but due for a reload in the background
	fresh
)

// probe returns the key's value only if it is fresh, and then counts the hit.
func (c *Cache[K, V]) probe(hash uint64, key K) (value V, deadline int64, found finding) {
	s := c.shardOf(hash)
	var held V
	var cell *table.Cell
	deadline = table.Busy
	if !c.byRecency {
		held, deadline, cell = s.values.Get(hash, key)
	}
	ok := cell != nil && !c.clock.Reached(deadline)
	if !ok {
		held, deadline, ok = s.get(hash, key, held, deadline, cell)
	} else if s.isNews(cell) {
		s.policy.hit(cell)
	}
	switch {
	case !ok:
		return value, 0, absent
	case c.refreshBefore != 0 && s.wantsRefresh(hash, key, deadline):
		return value, 0, ageing
	}
	c.lookups.Add(hit) // countLookup is too long to be inlined
	if c.forecast != nil {
		c.forecast.lookedUp(hash, true)
	}
	return held, deadline, fresh
}

// screen answers a lookup for an absent key that is not to be loaded. It may run user code.
func (c *Cache[K, V]) screen(l *lookup[K, V], found finding) {
	if found != absent {
		return
	}
	f := c.shardOf(l.hash).remembered(l.hash, l.key)
	if !f.notFound {
		f = c.unloadable(l.key)
	}
	if f.err == nil {
		return
	}
	l.failure, l.kind, l.done = f, miss, true
	if f.notFound {
		l.kind = negativeHit
	}
	c.count(l)
	c.observe(l)
}

// unloadable says why a key may not be loaded, if it may not. It may run user code.
func (st *storage[K, V]) unloadable(key K) failure {
	switch {
	case st.closed.Load():
		return failure{err: ErrClosed}
	case !validKey(key):
		return failure{err: ErrInvalidKey}
	case st.cfg.Guard != nil && !st.cfg.Guard(key):
		return failure{err: ErrNotFound, notFound: true}
	}
	return failure{}
}

func (c *Cache[K, V]) count(l *lookup[K, V]) {
	if l.counted {
		return
	}
	l.counted, l.unobserved = true, l.kind == miss
	c.countLookup(l.hash, l.kind)
}

// observe may run user code.
func (c *Cache[K, V]) observe(l *lookup[K, V]) {
	if l.unobserved {
		l.unobserved = false
		c.observers.miss(l.key)
	}
}

// A request is how a loading method wants its keys loaded.
type request[K comparable, V any] struct {
	load     source[K, V]
	quick    LoaderWith[K, V] // only for one key
	reload   reload
	detached bool // even under InlineLoads
}

// A round is one attempt to answer the lookups of a loading call. It gathers the keys that it must load
// into one job, and those that it reloads in the background into another.
type round[K comparable, V any] struct {
	request[K, V]
	c      *Cache[K, V]
	ctx    context.Context
	ended  error       // of ctx, when the round began
	since  uint64      // the tag log's position when the call began
	parent *sched.Node // whose loader is the caller

	own, background *job[K, V]
}

// fetch finishes and counts the lookups that are not done.
func (c *Cache[K, V]) fetch(ctx context.Context, lookups []lookup[K, V], req request[K, V]) {
	var r round[K, V]
	r.request, r.c, r.ctx, r.since = req, c, ctx, c.tagLog.End()
	for ended := ctx.Err(); !allDone(lookups); {
		r.ended, r.parent, r.own, r.background = ended, sched.NodeOf(ctx), nil, nil
		r.run(lookups)
		if !allDone(lookups) {
			ended = sched.Over(ctx)
			r.reload = min(r.reload, joinAnyLoad) // all that it had to supersede is gone
		}
	}
}

func allDone[K comparable, V any](lookups []lookup[K, V]) bool {
	for i := range lookups {
		if !lookups[i].done {
			return false
		}
	}
	return true
}

// run launches its own job before it waits for any other, so overlapping batches cannot deadlock.
func (r *round[K, V]) run(lookups []lookup[K, V]) {
	defer r.leave(lookups)
	for i := range lookups {
		l := &lookups[i]
		if l.done {
			continue
		}
		r.begin(l)
		if l.flight != nil && l.flight.job != r.own {
			r.join(l)
		}
		if !l.fallback { // its kind is settled, however the load ends
			r.c.count(l)
		}
	}

	submitted := r.own != nil && r.own.launch(r.parent, r.quick)
	if r.background != nil {
		r.background.Submit()
	}
	if submitted {
		r.own.RunInline()
	}
	for i := range lookups {
		r.c.observe(&lookups[i]) // only now, so that an Observer delays no load
	}
	if r.own != nil {
		r.own.WaitOwn()
	}

	for i := range lookups {
		if l := &lookups[i]; !l.done {
			l.done = r.await(l)
		}
	}
}

// join prepares to wait for a flight that another caller made, unless that is waiting for this caller.
func (r *round[K, V]) join(l *lookup[K, V]) {
	wait, ok := r.parent.Await(&l.flight.job.Node, nil)
	if !ok {
		l.flight, l.err = nil, ErrLoadCycle
		return
	}
	l.wait, l.joined = wait, l.flight.job.Join()
}

func (r *round[K, V]) leave(lookups []lookup[K, V]) {
	for i := range lookups {
		l := &lookups[i]
		l.wait.End()
		if l.joined {
			l.joined = false
			l.flight.job.Leave()
		}
	}
	if r.own != nil {
		r.own.Detach()
	}
}

func (r *round[K, V]) begin(l *lookup[K, V]) {
	s := r.c.shardOf(l.hash)
	s.mu.Lock()
	defer s.mu.Unlock()

	slot := s.values.Find(l.hash, l.key)
	l.flight = nil
	if r.reload != onlyOnMiss {
		r.board(s, l, slot)
		return
	}
	remembered := s.remembered(l.hash, l.key)
	switch live := s.within(slot, 0); {
	case live || s.within(slot, s.cfg.StaleWhileRevalidate):
		l.serve(slot.Value(), deadlineOf(slot), hit)
		if !live {
			l.kind = staleHit
		}
		if remembered.err == nil && s.wantsReload(slot) && s.flights.Get(l.key) == nil {
			r.background = r.jobFor(r.background, l.hash, sched.Background)
			r.background.addFlight(s, l.hash, l.key, slot)
		}
	case remembered.err == nil:
		l.result, l.kind = result[V]{}, miss
		l.fallback = l.fallback || !l.counted && s.within(slot, s.cfg.StaleIfError)
		r.board(s, l, slot)
	case s.within(slot, s.cfg.StaleIfError):
		l.serve(slot.Value(), deadlineOf(slot), staleHit)
	default:
		l.reject(remembered)
	}
}

// board gives the lookup the key's flight, or a new one, or else an error. It needs s.mu.
func (r *round[K, V]) board(s *shard[K, V], l *lookup[K, V], slot table.Slot[K, V]) {
	switch {
	case r.ended != nil:
		l.err = r.ended
		return
	case r.c.isLoading(r.parent, l.hash, l.key):
		l.err = ErrLoadCycle
		return
	case r.reload == supersedeLoad:
		s.supersede(l.key, byLoad, opNone)
	}

	l.flight = s.flights.Get(l.key)
	if l.flight != nil {
		if !l.counted {
			s.counts.coalesced++
		}
		return
	}
	mode := sched.Detached
	if s.cfg.InlineLoads && !r.detached {
		mode = sched.Inline
	}
	r.own = r.jobFor(r.own, l.hash, mode)
	l.flight = r.own.addFlight(s, l.hash, l.key, slot)
}

// jobFor returns j, or a new job if that is nil.
func (r *round[K, V]) jobFor(j *job[K, V], hash uint64, mode sched.Mode) *job[K, V] {
	if j != nil {
		return j
	}
	j = &job[K, V]{cache: r.c, source: r.load}
	j.Init(r.ctx, r.c.loads, j, hash, mode)
	if r.quick != nil && mode != sched.Background {
		j.BeginQuick()
	}
	return j
}

// await waits for the lookup's flight, if it has one. It returns false if the lookup must begin again:
// the load was abandoned, or its result carries a tag that was invalidated before the call began.
func (r *round[K, V]) await(l *lookup[K, V]) (done bool) {
	if f := l.flight; f != nil {
		if f.job != r.own {
			f.job.Wait(r.ctx)
		}
		switch {
		case !f.job.Finished():
			l.err = r.ctx.Err()
		case f.err == sched.ErrAbandoned: //nolint:errorlint // it is never wrapped
			if f.job != r.own || f.job.ownPanic == nil {
				return false
			}
			l.err = f.job.ownPanic
		case f.outdatedAt != 0 && f.outdatedAt <= r.since:
			return false
		default:
			l.result = f.result
		}
	}
	if l.fallback {
		r.fallBack(l)
		r.c.count(l)
		r.c.observe(l)
	}
	return true
}

// fallBack answers with the stale value if the load failed or the caller ran out of time. It looks
// the value up afresh, since it may have been invalidated during the wait.
func (r *round[K, V]) fallBack(l *lookup[K, V]) {
	canceled := errors.Is(l.err, context.Canceled) && errors.Is(r.ctx.Err(), context.Canceled)
	if l.err == nil || canceled || l.notFound || errors.Is(l.err, ErrLoadCycle) {
		return
	}
	value, deadline, ok := r.c.shardOf(l.hash).peek(l.hash, l.key, r.c.cfg.StaleIfError)
	if !ok {
		return
	}
	l.serve(value, deadline, hit)
	if r.c.clock.Reached(deadline) {
		l.kind = staleHit
	}
}
