package flight

import "context"

// Attach is the first thing that the caller who made the call does with it, once it holds no lock. The
// caller is the loader of parent, unless that is nil.
func (c *Call) Attach(parent *Node) {
	if c.inline {
		c.callerDeadline, _ = c.caller.Deadline()
	}
	if parent != nil {
		c.Batch = parent.Batch
		c.parent.Store(parent.call)
		c.callerWait, _ = parent.Await(&c.Node, nil) // a call that has not begun waits for nothing
	}
}

// Detach is the last, however that caller returns.
func (c *Call) Detach() {
	if c.callerWait != nil {
		c.parent.Store(nil) // its loader may now ask for the parent's key without a cycle
		c.callerWait.End()
	}
	if full := c.context.Load(); full != nil && c.inline {
		full.cancel() // which can unlink it from the caller's context only during the loan
	}
	c.caller.End()
}

// WaitOwn is Wait for the caller who made the call.
func (c *Call) WaitOwn() {
	if !c.wait(c.caller.caller, nil) {
		c.leave(true)
	}
}

// A Waiter is a caller's part in a call that another has made. The zero Waiter has none.
type Waiter struct {
	counted *Call // among whose waiters it is, since that had not started
	wait    *Wait
}

// Join prepares to Wait. The caller is the loader of parent, unless that is nil. It returns false if the call is
// waiting for that loader. The caller holds no lock.
func (w *Waiter) Join(parent *Node, c *Call) (ok bool) {
	w.wait, ok = parent.Await(&c.Node, nil)
	if ok && !c.is(started|ended) {
		c.join()
		w.counted = c
	}
	return ok
}

// Leave undoes Join, if there was one.
func (w *Waiter) Leave() {
	w.wait.End()
	if w.counted != nil {
		w.counted.leave(false)
	}
	*w = Waiter{}
}

// Wait returns when the call has finished or ctx has ended. It follows Join.
func (c *Call) Wait(ctx context.Context) {
	var callerDone <-chan struct{}
	if c.inline {
		callerDone = c.caller.Done()
	}
	c.wait(ctx, callerDone)
}

// Finished reports whether the call's result is ready.
func (c *Call) Finished() bool { return c.is(finished) }

// wait reports whether the call has finished.
func (c *Call) wait(ctx context.Context, callerDone <-chan struct{}) bool {
	for !c.Finished() {
		select {
		case <-c.doneChannel():
		case <-ctx.Done():
			return c.Finished()
		case <-callerDone:
			c.takeOver()
			callerDone = nil
		}
	}
	return true
}

// doneChannel returns a channel that is closed when the call has finished.
func (c *Call) doneChannel() <-chan struct{} {
	if c.is(hasDone) {
		return c.done
	}
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	if c.done == nil {
		c.done = make(chan struct{})
		before := c.state.Or(hasDone)
		if before&finished != 0 {
			close(c.done)
		}
	}
	return c.done
}

// takeOver ends an inline call whose caller's context has ended, so that a loader which ignores that
// holds up no one else. One that has not started is ended by its own caller.
func (c *Call) takeOver() {
	if c.is(started) {
		c.abort(ErrAbandoned)
	}
}

// join counts a waiter on a call that has not started.
func (c *Call) join() {
	c.group.mu.Lock()
	c.waiters++
	c.group.mu.Unlock()

	// Most quick loaders are never waited for, and so need no timeout.
	c.lane.mu.Lock()
	unwatched := c.is(quick) && !c.is(ended) && !c.timed
	if unwatched {
		c.timeLocked(c.group.clock.Now())
	}
	c.lane.mu.Unlock()
	if unwatched && c.group.closed.Load() {
		c.abort(ErrClosed)
	}
}

// leave drops a queued call that has no waiter left.
func (c *Call) leave(own bool) {
	if c.is(started | ended) {
		return
	}
	g := c.group
	g.mu.Lock()
	if own {
		c.state.Or(makerLeft)
	} else {
		c.waiters--
	}
	drop := c.queued && c.waiters == 0 && (c.background || c.is(makerLeft))
	if drop {
		g.dequeueLocked(c)
	}
	g.mu.Unlock()
	if drop {
		c.abort(ErrAbandoned)
	}
}

// makeExempt frees the call, and all that its quick loader waits for, from the need for a slot.
func (c *Call) makeExempt() {
	if c.is(exempt | started | ended) {
		return
	}
	g := c.group
	g.mu.Lock()
	c.state.Or(exempt)
	if c.queued {
		g.dequeueAndStartLocked(c, false)
	}
	g.mu.Unlock()
	for _, other := range c.awaitedCalls() {
		other.makeExempt()
	}
}
