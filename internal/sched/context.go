package sched

import (
	"context"
	"time"

	"github.com/defter/defter/internal/clock"
)

// A job is its loader's context. It has the values of its Loan, and ends with the job. That of an inline
// job also ends with the caller's. The timer and channel that this takes are made only for a loader
// that asks for Done.

type cancelable struct {
	context.Context
	cancel context.CancelFunc
}

// Of returns the job whose loader was given ctx, if it is still under way.
func Of(ctx context.Context) *Job {
	if n := NodeOf(ctx); n != nil {
		return n.job
	}
	return nil
}

// QuickContext returns the context for a quick loader: the caller's own, which also leads to the job.
func (j *Job) QuickContext() context.Context { return WithNode(j.caller.caller, &j.Node) }

// Over is ctx.Err, and also counts a deadline whose timer has yet to fire. A loader that hands the
// deadline to a connection may fail just before the context does.
func Over(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

// String keeps package fmt from reading the job's fields, which other goroutines write.
func (j *Job) String() string { return "defter.load" }

// Deadline returns the timeout, or for an inline job the caller's deadline if that is sooner.
func (j *Job) Deadline() (time.Time, bool) {
	timeout := j.timeoutAt()
	if !j.callerDeadline.IsZero() && j.callerDeadline.Before(timeout) {
		return j.callerDeadline, true
	}
	return timeout, true
}

func (j *Job) timeoutAt() time.Time { return j.sched.clock.Time(min(j.deadline, clock.Never-1)) }

// Done implements context.Context.
func (j *Job) Done() <-chan struct{} { return j.full().Done() }

// Err implements context.Context.
func (j *Job) Err() error {
	nested := j.inline && j.callerWait != nil // to ask its caller would be to ask every enclosing job
	if !nested && j.context.Load() == nil && !j.is(ended) && !j.callerEnded() {
		return nil
	}
	return j.full().Err()
}

// Value implements context.Context.
func (j *Job) Value(key any) any {
	if key == (nodeKey{}) {
		return &j.Node
	}
	if full := j.context.Load(); full != nil {
		return full.Value(key) // which is how package context finds its cause, and links children to it
	}
	return j.caller.Value(key)
}

func (j *Job) base() context.Context {
	if j.inline {
		return &j.caller
	}
	return context.WithoutCancel(&j.caller)
}

// full returns the context with its timer and channel.
func (j *Job) full() context.Context {
	if j.context.Load() == nil {
		made := new(cancelable)
		made.Context, made.cancel = context.WithDeadline(j.base(), j.timeoutAt())
		won := j.context.CompareAndSwap(nil, made)
		if !won {
			made.cancel()
		}
	}
	if j.is(ended) {
		j.cancelContext()
	}
	return j.context.Load().Context
}

func (j *Job) callerEnded() bool { return j.inline && j.caller.Err() != nil }

// cancelContext leaves alone a context that is ending for a reason of its own, so that its error says so.
func (j *Job) cancelContext() {
	if full := j.context.Load(); full != nil && !j.is(timedOut) && !j.callerEnded() {
		full.cancel()
	}
}
