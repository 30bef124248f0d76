package defter

import (
	"context"
	"errors"
	"time"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/flight"
)

// A load is the flight of one key, with its result. Package flight explains how writes supersede it.
type load struct {
	flight.Flight
	call      *call
	kept      *attrs // of the entry that it reloads, for a loader that gives no Options
	tags      tagCheck
	ofAbsence bool // it reloads a negative entry, which a failure leaves in place
	replaced  bool // by the write that superseded it; guarded by the shard's lock

	// Set before the call is finished. After flight.ErrAbandoned, callers must ask again. After any error they
	// must not read the value, which a loader that has timed out may yet write.
	value    erased.Ptr
	deadline int64
	failure
}

// allowsLocked makes a load the guard of its result.
func (l *load) allowsLocked(*shard, erased.Key) bool { return l.tags.passes() && l.Registered() }

// loadLocked returns the key's load, or nil.
func (s *shard) loadLocked(key erased.Key) *load {
	l, _ := s.flights.Get(s.st.keys, key).(*load)
	return l
}

// leave is for a load that has ended, and may have stored nothing.
func (l *load) leave() {
	s := l.call.e.shardOf(l.Key.Hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flights.Remove(&l.Flight)
}

// causeOfLoss is for a value that the change did not store. The load has left the registry, so no one else writes to it.
func (l *load) causeOfLoss(ch *change) Cause {
	if l.replaced && !ch.applied {
		return Replaced
	}
	return Deleted
}

// A call is one call of a loader. Exactly one party ends it: its loader, the timeout, Close, or the last caller to leave.
type call struct {
	flight.Call
	e                *engine
	loader           any
	bulk, background bool

	// Fixed once it is launched.
	first load
	rest  []*load

	ownPanic *PanicError // of a loader whose caller had left; only that caller's goroutine uses it
	unasked  *removals   // what a bulk loader returned for other keys, until end; only the loader's goroutine uses it
}

func (c *call) len() int { return 1 + len(c.rest) }

func (c *call) load(i int) *load {
	if i == 0 {
		return &c.first
	}
	return c.rest[i-1]
}

// An answer is what a loader said of one key, apart from its value.
type answer struct {
	failure
	opts       Options
	hasOptions bool
	unanswered bool // a bulk loader left the key out and returned an error

	// Set by prepare, after which it can be applied with no more user code.
	change  change
	carried []string // its tags, even if it is not stored
	anyTags bool     // it might have carried any
}

// launch runs the quick loader, if there is one. Unless that answers, it submits the call and returns true.
func (c *call) launch(parent *flight.Node, quick any) (submitted bool) {
	c.Attach(parent)
	if quick != nil {
		answered := c.ask(c.QuickContext(), quick)
		if answered {
			return false
		}
		underWay := c.PassQuick()
		if !underWay {
			return false
		}
	}
	c.Submit()
	return true
}

// Run implements flight.Runner.
func (c *call) Run() { c.ask(&c.Call, c.loader) }

// Abort implements flight.Runner.
func (c *call) Abort(reason error) {
	if errors.Is(reason, context.DeadlineExceeded) {
		now := c.e.clock.Now()
		c.complete(now, flight.TimedOut, reason, c.failAll(now, reason), nil)
		return
	}
	// This is no fault of the source, and so is neither remembered nor counted.
	if errors.Is(reason, flight.ErrClosed) {
		reason = ErrClosed
	} else if !c.background {
		c.e.abandoned.Add(1)
	}
	for i := range c.len() {
		l := c.load(i)
		l.err = reason
		l.leave()
		l.tags.close()
	}
	c.Finish()
}

// ask calls a loader and ends the call with its answers. A quick loader that fails has not answered.
// Until the call is ended, this changes only its values, since the timeout may end it meanwhile.
func (c *call) ask(ctx context.Context, loader any) (answered bool) {
	e, quick, returned := c.e, c.IsQuick(), false
	var one [1]answer
	var answers []answer
	defer func() {
		if !returned {
			answered = true
			c.endInPanic(newPanicError(recover()))
			c.discard(answers, nil)
		}
	}()

	var err error
	if c.bulk {
		answers, err = e.adapter.loadMany(ctx, loader, c)
	} else {
		one[0].opts, one[0].hasOptions, err = e.adapter.load(ctx, loader, &c.first)
		one[0].err, answers = err, one[:]
	}
	failed := e.classify(err)
	if failed.notFound && (c.IsBulkError(err) || unanswered(answers) > 1) {
		failed = failure{err: flight.Inconclusive(err)}
	}
	callerLeft := !quick && (err != nil || c.bulk) && c.CallerLeft()
	outcome := flight.Succeeded
	switch {
	case err == nil || failed.notFound:
	case quick:
		returned = true
		return false
	case callerLeft:
		outcome = flight.Uncounted
	default:
		outcome = flight.Failed
	}

	now := moment{&e.storage, e.clock.Now()}
	for i := range answers {
		a := &answers[i]
		if c.bulk && !a.unanswered {
			a.failure = e.classify(a.err)
		} else {
			a.failure = failed
		}
		if callerLeft && a.err != nil && !a.notFound {
			a.err = flight.ErrAbandoned // it is no news of the source, and a waiting caller tries again
		}
		a.prepare(&now, c.load(i))
	}
	returned = true
	c.end(now.now, outcome, failed.err, answers)
	return true
}

func unanswered(answers []answer) (n int) {
	for i := range answers {
		if answers[i].unanswered {
			n++
		}
	}
	return n
}

// prepare may run user code, but not for a failure.
func (a *answer) prepare(m *moment, l *load) {
	ch := &a.change
	ch.by, ch.guard = byLoad, l
	switch {
	case a.err == nil:
		var opts *Options
		if a.hasOptions {
			opts = &a.opts
		}
		m.resolveOrRenew(&ch.attrs, opts, l.kept)
		ch.op, a.carried = opStore, ch.tags
		if m.st.cfg.learnCosts && a.opts.Cost <= 0 {
			ch.cost = max(1, l.call.Elapsed(m.now)/time.Duration(l.call.len()))
		}
		if m.st.sizer != nil {
			m.st.weigh(ch, l.Key.Ptr, l.value)
		}
	case a.err != flight.ErrAbandoned: //nolint:errorlint // it is never wrapped
		if !a.hasOptions && l.kept != nil {
			a.opts.Tags = l.kept.tags
		}
		// A loader that finds no row seldom knows the tags that the row would have had.
		a.carried, a.anyTags = a.opts.Tags, a.notFound && a.hasOptions && len(a.opts.Tags) == 0
		m.fail(ch, l.Key.Ptr, a.failure, &a.opts)
		if l.ofAbsence && !a.notFound {
			ch.failure = failure{}
		}
	}
}

// failAll answers for a loader that gave no answers.
func (c *call) failAll(at int64, err error) []answer {
	now := moment{&c.e.storage, at}
	answers := make([]answer, c.len())
	for i := range answers {
		answers[i].err = err
		answers[i].prepare(&now, c.load(i))
	}
	return answers
}

// endInPanic keeps a panic from other callers if the end of one caller's context may have caused it.
func (c *call) endInPanic(panicked *PanicError) {
	now, outcome, err := c.e.clock.Now(), flight.Failed, error(panicked)
	if c.CallerLeft() {
		c.ownPanic, outcome, err = panicked, flight.Uncounted, flight.ErrAbandoned
	}
	c.end(now, outcome, err, c.failAll(now, err))
}

// end completes the call, unless another party has ended it.
func (c *call) end(at int64, outcome flight.Outcome, err error, answers []answer) {
	unasked := c.unasked
	c.unasked = nil
	if c.Overdue(at) {
		defer c.discard(answers, nil)
		outcome, err = flight.TimedOut, context.DeadlineExceeded
		answers = c.failAll(at, err)
	}
	first := c.End(at, outcome)
	if !first {
		c.discard(answers, unasked)
		return
	}
	if outcome == flight.Uncounted {
		c.e.abandoned.Add(1)
	}
	c.complete(at, outcome, err, answers, unasked)
}

// discard tells OnRemove of the values that a loader returned to a call which has ended without them.
func (c *call) discard(answers []answer, unasked *removals) {
	m := c.e.newMutation()
	m.removals = unasked
	for i := range answers {
		if answers[i].err == nil {
			m.queueValue(c.load(i).Key.Ptr, c.load(i).value, Deleted)
		}
	}
	m.finishUnattended()
}

// complete stores the results of a call that has ended, runs the callbacks, and answers the callers. Every
// load is out of the registry before any callback runs, so a callback cannot wait for this call.
func (c *call) complete(at int64, outcome flight.Outcome, err error, answers []answer, unasked *removals) {
	m := c.e.newMutation()
	m.now, m.removals = at, unasked
	for i := range answers {
		l, a := c.load(i), &answers[i]
		l.deadline, l.failure, l.tags.anyTags = a.change.deadline, a.failure, a.anyTags
		l.tags.carries(a.carried)
		m.apply(&a.change, l.Key, l.value)
		if !a.change.applied {
			l.leave()
		}
		if a.err == nil && (!a.change.applied || a.change.err != nil) {
			m.queueValue(l.Key.Ptr, l.value, l.causeOfLoss(&a.change))
		}
		l.tags.close()
		m.refund() // so that the next key sees whether negative entries exceed their share
	}
	observed := outcome != flight.Uncounted && c.e.observers.WantsLoads()
	switch {
	case m.removals == nil && !observed:
		c.Finish()
	case m.removals != nil && c.IsQuick():
		go c.notify(m.removals, observed, err) // its caller may leave while OnRemove runs
	default:
		c.notify(m.removals, observed, err)
	}
}

func (c *call) notify(removed *removals, observed bool, err error) {
	m := c.e.newMutation()
	m.removals = removed
	defer c.Finish()
	defer m.finishUnattended()
	if observed {
		c.e.observers.Load(c.e.adapter.keys(c), c.Took(), err)
	}
}
