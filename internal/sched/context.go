package sched

import (
	"context"
	"time"

	"github.com/defter/defter/internal/clock"
)

// A job is its loader's context. It has the caller's values, and ends with the job. That of an inline
// job also ends with the caller's. The timer and channel that this takes are made only for a loader
// that asks for Done.

type cancelable struct {
	context.Context
	cancel context.CancelFunc
}

// jobKey is the context key of the innermost job, of whatever cache.
type jobKey struct{}

// Of returns the job whose loader was given ctx, if it is still under way.
func Of(ctx context.Context) *Job {
	j, _ := ctx.Value(jobKey{}).(*Job)
	return underWay(j)
}

// QuickContext returns the context for a quick loader: the caller's own, which also leads to the job.
func (j *Job) QuickContext() context.Context { return context.WithValue(j.caller, jobKey{}, j) }

// Deadline returns the timeout, or for an inline job the caller's deadline.
func (j *Job) Deadline() (time.Time, bool) {
	if j.inline {
		return j.caller.Deadline()
	}
	return j.timeoutAt(), true
}

func (j *Job) timeoutAt() time.Time { return j.sched.clock.Time(min(j.deadline, clock.Never-1)) }

// Done implements context.Context.
func (j *Job) Done() <-chan struct{} { return j.full().Done() }

// Err implements context.Context.
func (j *Job) Err() error {
	if j.context.Load() == nil && !j.is(ended) && !j.CallerLeft() {
		return nil
	}
	return j.full().Err()
}

// Value implements context.Context.
func (j *Job) Value(key any) any {
	if key == (jobKey{}) {
		return j
	}
	if full := j.context.Load(); full != nil {
		return full.Value(key) // which is how package context finds its cause, and links children to it
	}
	return j.base().Value(key)
}

func (j *Job) base() context.Context {
	if j.inline {
		return j.caller
	}
	return context.WithoutCancel(j.caller)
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

// cancelContext leaves a context that has timed out to its own timer, so that its error says so.
func (j *Job) cancelContext() {
	if full := j.context.Load(); full != nil && !j.is(timedOut) {
		full.cancel()
	}
}
