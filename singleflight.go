package defter

import (
	"context"
	"errors"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// A flight is the load of one key. While it is in its stripe's registry, callers who miss the key
// wait for it instead of loading. It leaves the registry under the same hold of the lock that stores
// its result, so no caller can miss both.
//
// A write supersedes it: the flight leaves the registry and stores nothing, but still answers those
// who were waiting. Each of them began before the write ended, so the old value is right for them.
type flight[K comparable, V any] struct {
	claim
	key  K
	hash uint64
	job  *job[K, V]
	kept traits // of the entry that it reloads, for a loader that gives no Options

	result[V] // set before job.done is closed
}

// A result is what a load made of one key.
type result[V any] struct {
	value    V
	deadline int64
	err      error
}

// An answer is what a loader said of one key.
type answer[V any] struct {
	value V
	opts  *Options // nil from a loader that gives none
	err   error
}

// A source is any kind of loader. It answers for each key, and returns the loader's own error.
type source[K comparable, V any] func(ctx context.Context, keys []K, answers []answer[V]) error

// A job is one call of a loader, for one flight or a batch. It runs on a goroutine of its own, so
// that every caller may leave, and so that a loader that hangs or exits harms no one. Only the trial
// of a quick loader, which comes before, runs on its caller's.
type job[K comparable, V any] struct {
	// Fixed once it is submitted.
	flights []*flight[K, V]
	keys    []K
	keySet  map[K]struct{} // for a batch
	source  source[K, V]
	values  context.Context // the first caller's, without its end
	parent  *job[K, V]      // whose loader asked for this one
	done    chan struct{}

	cancel atomic.Pointer[context.CancelFunc] // of the loader's context
	ended  atomic.Bool                        // whoever sets it lands the job

	ticket[K, V] // the scheduler's part

	first struct { // most jobs have one key, which this spares three allocations
		flight  flight[K, V]
		flights [1]*flight[K, V]
		keys    [1]K
	}
}

// jobKey is the context key of the innermost job of one cache.
type jobKey[K comparable, V any] struct{ cache *Cache[K, V] }

// jobOf returns the job whose loader was given ctx, if it is still under way.
func (c *Cache[K, V]) jobOf(ctx context.Context) *job[K, V] {
	if j, _ := ctx.Value(jobKey[K, V]{c}).(*job[K, V]); j != nil && !j.ended.Load() {
		return j
	}
	return nil
}

// awaits reports whether the job, or one that waits for it, is loading the key. j may be nil.
func (j *job[K, V]) awaits(key K) bool {
	for ; j != nil && !j.ended.Load(); j = j.parent {
		if _, ok := j.keySet[key]; ok || j.keys[0] == key {
			return true
		}
	}
	return false
}

// wait reports whether the job is done, which wins if ctx has ended too.
func (j *job[K, V]) wait(ctx context.Context) bool {
	if !isClosed(j.done) {
		select {
		case <-j.done:
		case <-ctx.Done():
			return isClosed(j.done)
		}
	}
	return true
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// addFlight registers a flight for the key in the job, which it makes if j is nil. It needs s.mu.
func (c *Cache[K, V]) addFlight(j *job[K, V], s *shard[K, V], hash uint64, key K) *flight[K, V] {
	var f *flight[K, V]
	if j == nil {
		j = &job[K, V]{done: make(chan struct{})}
		f, j.flights, j.keys = &j.first.flight, j.first.flights[:0], j.first.keys[:0]
	} else {
		f = new(flight[K, V])
	}
	f.key, f.hash, f.job = key, hash, j
	f.unread = c.tagLog.end.Load()
	f.kept, _ = c.heldTraits(s, hash, key)
	j.flights, j.keys = append(j.flights, f), append(j.keys, key)
	s.flights.put(key, f)
	return f
}

// heldTraits returns the traits of the key's entry, if it is live or may still be served stale.
func (c *Cache[K, V]) heldTraits(s *shard[K, V], hash uint64, key K) (t traits, held bool) {
	e, _ := s.values.Find(hash, key)
	if e == nil || c.clock.Reached(c.dueOf(e)) {
		return t, false
	}
	return traitsOf(e), true
}

// supersede takes away the claims on the key that a change of the origin overrules. It needs s.mu.
func (s *shard[K, V]) supersede(key K, by origin) {
	if f := s.flights.get(key); f != nil && by != byTouch {
		f.superseded = true
		s.flights.remove(key)
	}
	if w := s.savers.get(key); w != nil && by == byWrite {
		w.superseded = true
	}
	if by == byWrite || by == bySave {
		for _, w := range s.watches {
			w.note(key)
		}
	}
}

// forgetPending supersedes every load and save of the stripe, and forgets its absences. It needs s.mu.
func (m *mutation[K, V]) forgetPending(s *shard[K, V]) {
	for key := range s.flights.all {
		s.supersede(key, byWrite)
	}
	for key := range s.savers.all {
		s.supersede(key, byWrite)
	}
	for _, w := range s.watches {
		w.giveUp()
	}
	for more := true; more; {
		more = m.forgetOldest(s)
	}
}

// run calls the job's loader, and lands the job unless the timeout or Close does so first.
func (c *Cache[K, V]) run(j *job[K, V]) {
	began := c.clock.Now()
	// The runtime keeps a stopped timer for a while, so the timer must not lead to the job's values.
	ctx, cancel := context.WithTimeout(j.values, c.cfg.LoadTimeout)
	defer cancel()
	if j.cancel.Store(&cancel); j.ended.Load() {
		return
	}
	timedOut := func() { c.land(j, c.failAll(j, context.DeadlineExceeded), began) }
	defer context.AfterFunc(ctx, timedOut)()

	var out *outcome[K, V]
	defer func() {
		if out == nil {
			out = c.failAll(j, &PanicError{Value: recover(), Stack: debug.Stack()})
		}
		if ctx.Err() != nil {
			timedOut()
		} else {
			c.land(j, out, began)
		}
	}()
	answers := make([]answer[V], len(j.keys))
	err := j.source(context.WithValue(ctx, jobKey[K, V]{c}, j), j.keys, answers)
	out = c.prepare(j, answers, err)
}

// An outcome is a job's answers, ready to be applied with no more user code.
type outcome[K comparable, V any] struct {
	landings []landing[K, V] // one for each flight
	err      error
	failed   bool // err counts as a load error
}

type landing[K comparable, V any] struct {
	change[K, V]
	result  result[V]
	tags    *tagLink[K] // what the answer carries, even if it cannot be stored
	anyTags bool        // it might have carried any
}

// prepare may run user code. It only reads the job, since the timeout may land it meanwhile.
func (c *Cache[K, V]) prepare(j *job[K, V], answers []answer[V], err error) *outcome[K, V] {
	out := &outcome[K, V]{make([]landing[K, V], len(answers)), err, err != nil && !errors.Is(err, ErrNotFound)}
	for i, a := range answers {
		c.plan(&out.landings[i], j.flights[i], a.value, a.opts, a.err)
	}
	return out
}

// plan is prepare for one flight.
func (c *Cache[K, V]) plan(l *landing[K, V], f *flight[K, V], value V, given *Options, err error) {
	l.change = change[K, V]{key: f.key, hash: f.hash, by: byLoad, claim: &f.claim}
	opts := given
	if opts == nil {
		opts = &Options{Tags: f.kept.tags}
	}
	l.tags = newTagLinks(&f.key, opts.Tags)
	if err != nil {
		l.result.err = err
		c.fail(&l.change, err, opts)
		// A loader that finds no row seldom knows the tags that the row would have had.
		l.anyTags = l.erase && given != nil && l.tags == nil
		return
	}
	var t traits
	if given == nil {
		t = c.renewed(f.kept)
	} else {
		t = c.traitsFor(opts)
	}
	l.result = result[V]{value: value, deadline: t.deadline}
	c.store(&l.change, value, &t)
}

func (c *Cache[K, V]) failAll(j *job[K, V], err error) *outcome[K, V] {
	answers := make([]answer[V], len(j.flights))
	for i := range answers {
		answers[i].err = err
	}
	return c.prepare(j, answers, err)
}

// land stores the job's outcome and answers its callers, unless it has ended already.
func (c *Cache[K, V]) land(j *job[K, V], out *outcome[K, V], began int64) {
	if j.ended.Swap(true) {
		return
	}
	took := time.Duration(c.clock.Now() - began)
	c.release(j)
	c.conclude(j, c.settle(j, out.landings), took, out.err, out.failed)
}

// settle lands every flight before any callback runs, so that a callback cannot wait for this job.
func (c *Cache[K, V]) settle(j *job[K, V], landings []landing[K, V]) mutation[K, V] {
	m := mutation[K, V]{c: c}
	for i, f := range j.flights {
		l := &landings[i]
		f.result = l.result
		if l.anyTags {
			f.watch(func(string) bool { return true })
		} else if l.tags != nil {
			f.watch(l.tags.has)
		}
		if m.apply(&l.change); !l.applied {
			c.unregister(f)
		}
		f.close()
	}
	m.refund()
	return m
}

// conclude runs the callbacks of a settled job, and then answers its callers.
func (c *Cache[K, V]) conclude(j *job[K, V], m mutation[K, V], took time.Duration, err error, failed bool) {
	defer close(j.done)
	defer m.finishUnattended()
	c.countLoad(j.keys, took, err, failed)
}

// abandon ends a job with an error that is no fault of its loader, and so is not remembered.
func (c *Cache[K, V]) abandon(j *job[K, V], err error) {
	if j.ended.Swap(true) {
		return
	}
	for _, f := range j.flights {
		f.result = result[V]{err: err}
		c.unregister(f)
		f.close()
	}
	close(j.done)
	if cancel := j.cancel.Load(); cancel != nil {
		(*cancel)()
	}
}

// unregister leaves alone a successor that has taken the flight's place.
func (c *Cache[K, V]) unregister(f *flight[K, V]) {
	s := c.shardOf(f.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flights.get(f.key) == f {
		s.flights.remove(f.key)
	}
}

// A registry is a map that gives its memory back after a burst, which Go's own does not.
type registry[K comparable, T any] struct {
	all   map[K]T
	grown bool
}

func (r *registry[K, T]) get(key K) (t T) {
	if len(r.all) == 0 {
		return t
	}
	return r.all[key]
}

func (r *registry[K, T]) put(key K, t T) {
	const small = 8
	if r.all == nil {
		r.all = make(map[K]T)
	}
	r.all[key] = t
	r.grown = r.grown || len(r.all) > small
}

func (r *registry[K, T]) remove(key K) {
	if delete(r.all, key); r.grown && len(r.all) == 0 {
		*r = registry[K, T]{}
	}
}
