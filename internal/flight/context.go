package flight

import (
	"context"
	"time"

	"github.com/defter/defter/internal/clock"
)

// A call is its loader's context. It has the values of its Loan, and ends with the call. That of an inline
// call also ends with the caller's. The timer and channel that this takes are made only for a loader
// that asks for Done.

type cancelable struct {
	context.Context
	cancel context.CancelFunc
}

// QuickContext returns the context for a quick loader: the caller's own, which also leads to the call.
func (c *Call) QuickContext() context.Context { return WithNode(c.caller.caller, &c.Node) }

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

// String keeps package fmt from reading the call's fields, which other goroutines write.
func (c *Call) String() string { return "defter.load" }

// Deadline returns the timeout, or for an inline call the caller's deadline if that is sooner.
func (c *Call) Deadline() (time.Time, bool) {
	timeout := c.timeoutAt()
	if !c.callerDeadline.IsZero() && c.callerDeadline.Before(timeout) {
		return c.callerDeadline, true
	}
	return timeout, true
}

func (c *Call) timeoutAt() time.Time { return c.group.clock.Time(min(c.deadline, clock.Never-1)) }

// Done implements context.Context.
func (c *Call) Done() <-chan struct{} { return c.full().Done() }

// Err implements context.Context.
func (c *Call) Err() error {
	nested := c.inline && c.callerWait != nil // to ask its caller would be to ask every enclosing call
	if !nested && c.context.Load() == nil && !c.is(ended) && !c.callerEnded() {
		return nil
	}
	return c.full().Err()
}

// Value implements context.Context.
func (c *Call) Value(key any) any {
	if key == (nodeKey{}) {
		return &c.Node
	}
	if full := c.context.Load(); full != nil {
		return full.Value(key) // which is how package context finds its cause, and links children to it
	}
	return c.caller.Value(key)
}

func (c *Call) base() context.Context {
	if c.inline {
		return &c.caller
	}
	return context.WithoutCancel(&c.caller)
}

// full returns the context with its timer and channel.
func (c *Call) full() context.Context {
	if c.context.Load() == nil {
		made := new(cancelable)
		made.Context, made.cancel = context.WithDeadline(c.base(), c.timeoutAt())
		won := c.context.CompareAndSwap(nil, made)
		if !won {
			made.cancel()
		}
	}
	if c.is(ended) {
		c.cancelContext()
	}
	return c.context.Load().Context
}

func (c *Call) callerEnded() bool { return c.inline && c.caller.Err() != nil }

// cancelContext leaves alone a context that is ending for a reason of its own, so that its error says so.
func (c *Call) cancelContext() {
	if full := c.context.Load(); full != nil && !c.is(timedOut) && !c.callerEnded() {
		full.cancel()
	}
}
