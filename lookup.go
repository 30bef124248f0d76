package defter

import (
	"context"
	"errors"
	"time"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/flight"
	"github.com/defter/defter/internal/table"
)

// A lookup is one key's way through a loading method:
//
//  1. probe and screen answer it without a lock, if no load is called for;
//  2. begin looks again under the lock, and answers it or gives it a load;
//  3. await waits for that load.
//
// Its pair goes beside it, for the reason that a change has none.
type lookup struct {
	deadline int64
	failure

	kind       int  // how it counts in Stats
	counted    bool // or is not to be
	unobserved bool // it is a miss of which observers have not heard
	fallback   bool // a stale value could answer, should the load fail
	done       bool

	load   *load // what it waits for
	waiter flight.Waiter
}

// A pair is the key of a lookup, and the variable for its value.
type pair struct {
	key   erased.Key
	value erased.Ptr
}

func (l *lookup) serve(deadline int64, kind int) {
	l.deadline, l.failure, l.kind = deadline, failure{}, kind
}

func (l *lookup) serveSlot(p pair, slot table.Slot, kind int) {
	slot.CopyValue(p.value)
	l.serve(deadlineOf(slot), kind)
}

func (l *lookup) isStale() bool { return l.kind == staleHit || l.kind == fallbackHit }

// reject answers with a failure that was remembered.
func (l *lookup) reject(f failure) {
	l.failure, l.kind = f, errorHit
	if f.notFound {
		l.kind = negativeHit
	}
}

// screen answers a lookup for an absent key that is not to be loaded. It may run user code.
func (e *engine) screen(l *lookup, key erased.Key) {
	remembered := e.shardOf(key.Hash).remembered(key)
	if remembered.wantsReload(e.clock) {
		return
	}
	f := remembered.failure
	if !f.notFound {
		f = e.unloadable(key.Ptr)
	}
	if f.err == nil {
		return
	}
	l.failure, l.kind, l.done = f, miss, true
	if f.notFound {
		l.kind = negativeHit
	}
	e.count(l, key.Hash)
	e.observe(l, key.Ptr)
}

// unloadable says why a key may not be loaded, if it may not. It may run user code.
func (e *engine) unloadable(key erased.Ptr) failure {
	switch {
	case e.closed.Load():
		return failure{err: ErrClosed}
	case !e.keys.Valid(key):
		return failure{err: ErrInvalidKey}
	case e.cfg.hasGuard && !e.adapter.guard(key.Lend()):
		return failure{err: ErrNotFound, notFound: true}
	}
	return failure{}
}

func (e *engine) count(l *lookup, hash uint64) {
	if l.counted {
		return
	}
	l.counted, l.unobserved = true, l.kind == miss
	e.countLookup(hash, l.kind)
}

// observe may run user code.
func (e *engine) observe(l *lookup, key erased.Ptr) {
	if l.unobserved {
		l.unobserved = false
		e.observers.Miss(key)
	}
}

// A request is one call of a loading method. Each attempt to answer its lookups gathers the keys that it must load
// into one call of the loader, and those that it reloads in the background into another.
type request struct {
	loader   any // a Loader or a LoaderWith; with bulk, a BulkLoader of values or of Loaded
	quick    any // a LoaderWith, or nil
	bulk     bool
	reload   reload
	detached bool // even under InlineLoads
	patient  bool // it waits for every load that it starts, even under SoftTimeout or in the background

	// Set by fetch.
	e            *engine
	ctx          context.Context
	since        uint64 // the tag log's position when it began
	softDeadline int64  // 0: none

	// Of the present attempt.
	ended           error        // of ctx, when it began
	parent          *flight.Node // whose loader is the caller
	own, background *call
}

// getOrLoad goes on from a probe that found no fresh value.
func (e *engine) getOrLoad(ctx context.Context, r *request, p pair, found finding) (deadline int64, stale bool, err error) {
	var l [1]lookup
	if found == absent {
		e.screen(&l[0], p.key)
	}
	e.fetch(ctx, r, l[:], []pair{p})
	return l[0].deadline, l[0].isStale(), l[0].err
}

// getOrLoadMany takes distinct keys, without their hashes, and tells found of those that have a value. It returns the
// first error of a key that may exist.
func (e *engine) getOrLoadMany(ctx context.Context, r *request, pairs []pair, found func(i int, expiresAt time.Time, stale bool)) (err error) {
	lookups := make([]lookup, len(pairs))
	for i := range pairs {
		l, p := &lookups[i], &pairs[i]
		var state finding
		p.key.Hash, l.deadline, state = e.probeLoading(p.key.Ptr, p.value)
		l.done = state == fresh
		if state == absent {
			e.screen(l, p.key)
		}
	}
	r.bulk = true
	e.fetch(ctx, r, lookups, pairs)
	for i := range lookups {
		switch l := &lookups[i]; {
		case l.err == nil:
			found(i, e.clock.Time(l.deadline), l.isStale())
		case err == nil && !l.notFound:
			err = l.err
		}
	}
	return err
}

// fetch finishes and counts the lookups that are not done.
func (e *engine) fetch(ctx context.Context, r *request, lookups []lookup, pairs []pair) {
	r.e, r.ctx, r.since = e, ctx, e.tagLog.End()
	if e.cfg.softTimeout != 0 && !r.patient {
		r.softDeadline = clock.Add(e.clock.Now(), e.cfg.softTimeout)
	}
	for ended := ctx.Err(); !allDone(lookups); {
		r.ended, r.parent, r.own, r.background = ended, flight.NodeOf(ctx), nil, nil
		r.attempt(lookups, pairs)
		if !allDone(lookups) {
			ended = flight.Over(ctx)
			r.reload = min(r.reload, joinAnyLoad) // all that it had to supersede is gone
		}
	}
}

func allDone(lookups []lookup) bool {
	for i := range lookups {
		if !lookups[i].done {
			return false
		}
	}
	return true
}

// attempt launches its own call before it waits for any other, so overlapping batches cannot deadlock.
func (r *request) attempt(lookups []lookup, pairs []pair) {
	defer r.leave(lookups)
	for i := range lookups {
		l := &lookups[i]
		if l.done {
			continue
		}
		r.begin(l, pairs[i])
		if l.load != nil && l.load.call != r.own {
			joined := l.waiter.Join(r.parent, &l.load.call.Call)
			if !joined {
				l.load, l.err = nil, ErrLoadCycle
			}
		}
		if !l.fallback { // its kind is settled, however the load ends
			r.e.count(l, pairs[i].key.Hash)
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
		r.e.observe(&lookups[i], pairs[i].key.Ptr) // only now, so that an Observer delays no load
	}

	// The impatient come last, since a load that ends while the caller has to wait anyway may as well answer.
	for _, impatient := range [...]bool{false, true} {
		for i := range lookups {
			if l := &lookups[i]; !l.done && r.isImpatient(l) == impatient {
				l.done = r.await(l, pairs[i])
			}
		}
	}
	if r.patient && r.background != nil {
		r.awaitBackground()
	}
}

func (r *request) awaitBackground() {
	var w flight.Waiter
	defer w.Leave()
	joined := w.Join(r.parent, &r.background.Call)
	if joined {
		r.background.Wait(r.ctx)
	}
}

// isImpatient reports whether SoftTimeout applies to the lookup.
func (r *request) isImpatient(l *lookup) bool { return l.fallback && r.softDeadline != 0 }

func (r *request) leave(lookups []lookup) {
	for i := range lookups {
		lookups[i].waiter.Leave()
	}
	if r.own != nil {
		r.own.Detach()
	}
}

func (r *request) begin(l *lookup, p pair) {
	s, cfg := r.e.shardOf(p.key.Hash), &r.e.cfg
	s.mu.Lock()
	defer s.mu.Unlock()

	slot := s.values.Find(p.key)
	l.load = nil
	if r.reload != onlyOnMiss {
		r.boardLocked(s, l, p.key, slot)
		return
	}
	remembered := s.remembered(p.key)
	switch live := s.withinLocked(slot, 0); {
	case live || s.withinLocked(slot, cfg.staleWhileRevalidate):
		l.serveSlot(p, slot, hit)
		if !live {
			l.kind = staleHit
		}
		if remembered.err == nil && s.wantsReloadLocked(slot) && s.loadLocked(p.key) == nil {
			r.addLoadLocked(&r.background, flight.Background, s, p.key, slot)
		}
	case remembered.err == nil:
		l.serve(0, miss)
		l.fallback = l.fallback || !l.counted && s.withinLocked(slot, cfg.staleIfError)
		r.boardLocked(s, l, p.key, slot)
	case s.withinLocked(slot, cfg.staleIfError):
		l.serveSlot(p, slot, fallbackHit)
	default:
		l.reject(remembered.failure)
		if remembered.wantsReload(r.e.clock) && s.loadLocked(p.key) == nil {
			reload := r.addLoadLocked(&r.background, flight.Background, s, p.key, slot)
			reload.kept, reload.ofAbsence = s.negatives.Load().attrsLocked(p.key), true
		}
	}
}

// boardLocked gives the lookup the key's load, or a new one, or else an error.
func (r *request) boardLocked(s *shard, l *lookup, key erased.Key, slot table.Slot) {
	switch {
	case r.ended != nil:
		l.err = r.ended
		return
	case r.e.loads.Encloses(r.parent, r.e.keys, key):
		l.err = ErrLoadCycle
		return
	case r.reload == supersedeLoad:
		s.supersedeLocked(key, byLoad, opNone)
	}

	l.load = s.loadLocked(key)
	if l.load != nil {
		if !l.counted {
			s.counts.coalesced++
		}
		return
	}
	mode := flight.Detached
	switch {
	case r.isImpatient(l):
		r.quick = nil // the caller could not leave what runs on its own goroutine
	case r.e.cfg.inlineLoads && !r.detached:
		mode = flight.Inline
	}
	l.load = r.addLoadLocked(&r.own, mode, s, key, slot)
}

// addLoadLocked registers a load for a key that has none, and whose entry is in the slot. It makes the call if that is nil.
func (r *request) addLoadLocked(c **call, mode flight.Mode, s *shard, key erased.Key, slot table.Slot) *load {
	var l *load
	if *c == nil {
		*c = r.newCall(key.Hash, mode)
		l = &(*c).first
	} else {
		l = r.e.adapter.newLoad()
		(*c).rest = append((*c).rest, l)
	}
	l.call, l.kept, l.tags = *c, s.heldAttrsLocked(slot), r.e.newTagCheck()
	l.Key.Hash = key.Hash
	r.e.keys.Copy(l.Key.Ptr, key.Ptr)
	r.e.adoptKey(l.Key.Ptr) // now, while no one else can read it
	s.flights.Add(&l.Flight, l, &l.call.Call)
	return l
}

func (r *request) newCall(hash uint64, mode flight.Mode) *call {
	c := r.e.adapter.newCall()
	c.e, c.loader, c.bulk, c.background = r.e, r.loader, r.bulk, mode == flight.Background
	c.Init(r.ctx, r.e.loads, c, hash, mode)
	if r.quick != nil && mode != flight.Background {
		c.BeginQuick()
	}
	return c
}

// await waits for the lookup's load, if it has one. It returns false if the lookup must begin again:
// the load was abandoned, or its result carries a tag that was invalidated before the request began.
func (r *request) await(l *lookup, p pair) (done bool) {
	if l.load != nil && r.isImpatient(l) {
		l.load.call.WaitBriefly(r.ctx, time.Duration(r.softDeadline-r.e.clock.Now()))
		if !l.load.call.Finished() && r.ctx.Err() == nil {
			served := r.serveStale(l, p)
			if served {
				l.load = nil
			}
		}
	}
	if ld := l.load; ld != nil {
		if ld.call == r.own {
			ld.call.WaitOwn()
		} else {
			ld.call.Wait(r.ctx)
		}
		switch {
		case !ld.call.Finished():
			l.err = r.ctx.Err()
		case ld.err == flight.ErrAbandoned: //nolint:errorlint // it is never wrapped
			if ld.call != r.own || ld.call.ownPanic == nil {
				return false
			}
			l.err = ld.call.ownPanic
		case ld.tags.outdatedAt != 0 && ld.tags.outdatedAt <= r.since:
			return false
		case ld.err != nil:
			l.failure = ld.failure
		default:
			r.e.valueConfig.Values.Copy(p.value, ld.value)
			l.deadline = ld.deadline
		}
	}
	if l.fallback {
		r.fallBack(l, p)
		r.e.count(l, p.key.Hash)
		r.e.observe(l, p.key.Ptr)
	}
	return true
}

// fallBack answers with the stale value if the load failed or the caller ran out of time.
func (r *request) fallBack(l *lookup, p pair) {
	canceled := errors.Is(l.err, context.Canceled) && errors.Is(r.ctx.Err(), context.Canceled)
	if l.err == nil || canceled || l.notFound || errors.Is(l.err, ErrLoadCycle) {
		return
	}
	r.serveStale(l, p)
}

// serveStale looks the value up afresh, since it may have been invalidated during the wait.
func (r *request) serveStale(l *lookup, p pair) (served bool) {
	deadline, ok := r.e.shardOf(p.key.Hash).peek(p.key, p.value, r.e.cfg.staleIfError)
	if !ok {
		return false
	}
	l.serve(deadline, hit)
	if r.e.clock.Reached(deadline) {
		l.kind = fallbackHit
	}
	return true
}
