package defter

import (
	"context"
	"errors"
	"time"

	"github.com/defter/defter/internal/list"
	"github.com/defter/defter/internal/sched"
	"github.com/defter/defter/internal/table"
)

// A flight is the load of one key. While it is in its shard's registry, callers who miss the key
// wait for it instead of loading. It leaves the registry under the same hold of the lock that stores
// its result, so no caller can miss both.
//
// A write supersedes it: the flight leaves the registry and stores nothing, but still answers those
// who were waiting. Each of them began before the write ended, so the old value is right for them.
type flight[K comparable, V any] struct {
	claim[K, V]
	key  K
	hash uint64
	job  *job[K, V]
	kept *attrs // of the entry that it reloads, for a loader that gives no Options

	result[V] // set before the job is finished
}

// A result is what a load made of one key. If its err is sched.ErrAbandoned, callers must ask again.
type result[V any] struct {
	value    V
	deadline int64
	failure
}

// A job is one call of a loader, for one flight or a batch. Package sched decides when it runs, and on
// which goroutine. Exactly one party ends it: its loader, the timeout, Close, or the last caller to leave.
type job[K comparable, V any] struct {
	sched.Job
	cache  *Cache[K, V]
	source source[K, V]

	// Fixed once it is launched.
	first flight[K, V]
	rest  []*flight[K, V]
	keys  map[K]bool // of rest

	ownPanic *PanicError // of a loader whose caller had left; only that caller's goroutine uses it
}

func (j *job[K, V]) len() int { return 1 + len(j.rest) }

func (j *job[K, V]) flight(i int) *flight[K, V] {
	if i == 0 {
		return &j.first
	}
	return j.rest[i-1]
}

func (j *job[K, V]) keyList() []K {
	keys := make([]K, j.len())
	for i := range keys {
		keys[i] = j.flight(i).key
	}
	return keys
}

// addFlight registers a flight for a key that has none, and whose entry is in the slot. It needs s.mu.
func (j *job[K, V]) addFlight(s *shard[K, V], hash uint64, key K, slot table.Slot[K, V]) *flight[K, V] {
	f := &j.first
	if f.job != nil {
		f = new(flight[K, V])
		if j.keys == nil {
			j.keys = make(map[K]bool)
		}
		j.rest, j.keys[key] = append(j.rest, f), true
	}
	f.claim = newClaim[K, V](&j.cache.tagLog)
	f.key, f.hash, f.job, f.kept = key, hash, j, s.heldAttrs(slot)
	s.flights.Add(&f.key, f)
	return f
}

// Hashes implements sched.Runner.
func (j *job[K, V]) Hashes() []uint64 {
	hashes := make([]uint64, j.len())
	for i := range hashes {
		hashes[i] = j.flight(i).hash
	}
	return hashes
}

// isLoading reports whether the key is being loaded by parent, or by a job that made parent through any
// chain of loaders.
func (c *Cache[K, V]) isLoading(parent *sched.Node, hash uint64, key K) bool {
	return c.loads.Encloses(parent, hash, func(runner sched.Runner) bool {
		j := runner.(*job[K, V])
		return j.first.key == key || j.keys[key]
	})
}

// launch runs the quick loader, if there is one. Unless that answers, it submits the job and returns true.
func (j *job[K, V]) launch(parent *sched.Node, quick LoaderWith[K, V]) (submitted bool) {
	j.Attach(parent)
	if quick != nil {
		answered := j.call(j.QuickContext(), source[K, V]{with: quick}, true)
		if answered {
			return false
		}
		underWay := j.PassQuick()
		if !underWay {
			return false
		}
	}
	j.Submit()
	return true
}

// Run implements sched.Runner.
func (j *job[K, V]) Run() { j.call(&j.Job, j.source, false) }

// Registered reports whether the job's first flight has neither ended nor been superseded. It is for
// package bytecache, whose loaders store their values themselves.
func (j *job[K, V]) Registered() bool {
	s := j.cache.shardOf(j.first.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flights.Get(j.first.key) == &j.first
}

// Abort implements sched.Runner.
func (j *job[K, V]) Abort(reason error) {
	if errors.Is(reason, context.DeadlineExceeded) {
		j.complete(j.failAll(j.timeout()))
		return
	}
	// This is no fault of the source, and so is neither remembered nor counted.
	if errors.Is(reason, sched.ErrClosed) {
		reason = ErrClosed
	}
	for i := range j.len() {
		f := j.flight(i)
		f.err = reason
		f.unregister()
		f.close()
	}
	j.Finish()
}

// An ending is how a call of a loader ended.
type ending struct {
	at      int64
	err     error
	outcome sched.Outcome
	quick   bool // it was a quick loader
}

func (j *job[K, V]) timeout() ending {
	return ending{at: j.cache.clock.Now(), err: context.DeadlineExceeded, outcome: sched.TimedOut}
}

// call calls a loader and ends the job with its answers. A quick loader that fails has not answered.
// Until the job is ended, this only reads it, since the timeout may end it meanwhile.
func (j *job[K, V]) call(ctx context.Context, load source[K, V], quick bool) (answered bool) {
	c, returned := j.cache, false
	defer func() {
		if !returned {
			answered = true
			j.endInPanic(newPanicError(recover()), quick)
		}
	}()

	var oneAnswer [1]answer[V]
	answers, err := load.ask(ctx, j, oneAnswer[:])
	failure := c.classify(err)
	if failure.notFound && (j.IsBulkError(err) || unanswered(answers) > 1) {
		failure.err, failure.notFound = sched.Inconclusive(err), false
	}
	callerLeft := !quick && (err != nil || load.bulk != nil) && j.CallerLeft()
	outcome := sched.Succeeded
	switch {
	case err == nil || failure.notFound:
	case quick:
		returned = true
		return false
	case callerLeft:
		outcome = sched.Uncounted
	default:
		outcome = sched.Failed
	}

	now := moment{&c.timing, c.clock.Now()}
	var onePlan [1]plan[K, V]
	plans := onePlan[:]
	if len(answers) > 1 {
		plans = make([]plan[K, V], len(answers))
	}
	for i := range answers {
		failed := failure
		if load.bulk != nil && !answers[i].unanswered {
			failed = c.classify(answers[i].err)
		}
		if callerLeft && failed.err != nil && !failed.notFound {
			failed.err = sched.ErrAbandoned // it is no news of the source, and a waiting caller tries again
		}
		plans[i].fill(&now, j.flight(i), &answers[i], failed)
	}
	returned = true
	j.end(ending{now.now, failure.err, outcome, quick}, plans)
	return true
}

// endInPanic keeps a panic from other callers if the end of one caller's context may have caused it.
func (j *job[K, V]) endInPanic(err *PanicError, quick bool) {
	e := ending{j.cache.clock.Now(), err, sched.Failed, quick}
	if j.CallerLeft() {
		j.ownPanic, e.err, e.outcome = err, sched.ErrAbandoned, sched.Uncounted
	}
	j.end(j.failAll(e))
}

// end completes the job, unless another party has ended it.
func (j *job[K, V]) end(e ending, plans []plan[K, V]) {
	if j.Overdue(e.at) {
		e, plans = j.failAll(j.timeout())
	}
	first := j.End(e.at, e.outcome)
	if first {
		j.complete(e, plans)
	}
}

// complete stores the results of a job that has ended, runs the callbacks, and answers the callers. Every
// flight is out of the registry before any callback runs, so a callback cannot wait for this job.
func (j *job[K, V]) complete(e ending, plans []plan[K, V]) {
	m := j.cache.newMutation()
	m.now = e.at
	for i := range plans {
		f, p := j.flight(i), &plans[i]
		f.result, f.anyTags = p.result, p.anyTags
		f.carries(p.carried)
		m.apply(&p.change)
		if !p.applied {
			f.unregister()
		}
		f.close()
	}
	m.refund()
	switch {
	case m.removals.Empty() && !j.cache.observers.wantLoads():
		j.Finish()
	case e.quick && !m.removals.Empty():
		go j.notify(e, m.removals) // its caller may leave while OnRemove runs
	default:
		j.notify(e, m.removals)
	}
}

func (j *job[K, V]) notify(e ending, removed list.Queue[removal[K, V]]) {
	m := mutation[K, V]{st: &j.cache.storage, removals: removed}
	defer j.Finish()
	defer m.finishUnattended()
	if observers := &j.cache.observers; e.outcome != sched.Uncounted && observers.wantLoads() {
		observers.load(j.keyList(), j.Took(), e.err)
	}
}

// unregister leaves alone a successor that has taken the flight's place.
func (f *flight[K, V]) unregister() {
	s := f.job.cache.shardOf(f.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flights.Get(f.key) == f {
		s.flights.Remove(f.key)
	}
}

// A plan is a loader's answer for one key, ready to be applied with no more user code.
type plan[K comparable, V any] struct {
	change[K, V]
	result  result[V]
	carried []string // the answer's tags, even if it is not stored
	anyTags bool     // it might have carried any
}

// fill may run user code, but not for a failure.
func (p *plan[K, V]) fill(m *moment, f *flight[K, V], a *answer[V], failed failure) {
	r := &f.job.cache.rules
	p.key, p.hash, p.by, p.guard = f.key, f.hash, byLoad, &f.claim
	if failed.err == nil {
		m.resolveOrRenew(&p.attrs, a.options(), f.kept)
		p.result, p.carried = result[V]{value: a.value, deadline: p.deadline}, p.tags
		if r.cfg.LearnCosts && a.opts.Cost <= 0 {
			p.cost = max(1, f.job.Elapsed(m.now)/time.Duration(f.job.len()))
		}
		r.store(&p.change, a.value)
		return
	}
	if failed.err == sched.ErrAbandoned { //nolint:errorlint // it is never wrapped
		p.result.failure = failed
		return
	}

	opts := a.opts
	if !a.hasOptions && f.kept != nil {
		opts.Tags = f.kept.tags
	}
	p.result.failure, p.carried = failed, opts.Tags
	// A loader that finds no row seldom knows the tags that the row would have had.
	p.anyTags = failed.notFound && a.hasOptions && len(opts.Tags) == 0
	r.fail(m, &p.change, failed, &opts)
}

// failAll plans for a loader that gave no answers.
func (j *job[K, V]) failAll(e ending) (ending, []plan[K, V]) {
	now := moment{&j.cache.timing, e.at}
	plans := make([]plan[K, V], j.len())
	for i := range plans {
		plans[i].fill(&now, j.flight(i), &answer[V]{}, failure{err: e.err})
	}
	return e, plans
}
