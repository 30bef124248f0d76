package sched

import "context"

// Attach is the first thing that the caller who made the job does with it, once it holds no lock. The
// caller is the loader of parent, unless that is nil.
func (j *Job) Attach(parent *Node) {
	if j.inline {
		j.callerDeadline, _ = j.caller.Deadline()
	}
	if parent != nil {
		j.Batch = parent.Batch
		j.parent.Store(parent.job)
		j.callerWait, _ = parent.Await(&j.Node, nil) // a job that has not begun waits for nothing
	}
}

// Detach is the last, however that caller returns.
func (j *Job) Detach() {
	if j.callerWait != nil {
		j.parent.Store(nil) // its loader may now ask for the parent's key without a cycle
		j.callerWait.End()
	}
	if full := j.context.Load(); full != nil && j.inline {
		full.cancel() // which can unlink it from the caller's context only during the loan
	}
	j.caller.End()
}

// WaitOwn is Wait for the caller who made the job.
func (j *Job) WaitOwn() {
	if !j.wait(j.caller.caller, nil) {
		j.leave(true)
	}
}

// Join counts a caller as waiting for a job that another has made. If it returns true, it must be undone
// by Leave.
func (j *Job) Join() (mustLeave bool) {
	if j.is(started | ended) {
		return false
	}
	j.join()
	return true
}

// Leave undoes Join.
func (j *Job) Leave() { j.leave(false) }

// Wait returns when the job has finished or ctx has ended. It follows Join.
func (j *Job) Wait(ctx context.Context) {
	var callerDone <-chan struct{}
	if j.inline {
		callerDone = j.caller.Done()
	}
	j.wait(ctx, callerDone)
}

// Finished reports whether the job's result is ready.
func (j *Job) Finished() bool { return j.is(finished) }

// wait reports whether the job has finished.
func (j *Job) wait(ctx context.Context, callerDone <-chan struct{}) bool {
	for !j.Finished() {
		select {
		case <-j.doneChannel():
		case <-ctx.Done():
			return j.Finished()
		case <-callerDone:
			j.takeOver()
			callerDone = nil
		}
	}
	return true
}

// doneChannel returns a channel that is closed when the job has finished.
func (j *Job) doneChannel() <-chan struct{} {
	if j.is(hasDone) {
		return j.done
	}
	j.lane.mu.Lock()
	defer j.lane.mu.Unlock()
	if j.done == nil {
		j.done = make(chan struct{})
		before := j.state.Or(hasDone)
		if before&finished != 0 {
			close(j.done)
		}
	}
	return j.done
}

// takeOver ends an inline job whose caller's context has ended, so that a loader which ignores that
// holds up no one else. One that has not started is ended by its own caller.
func (j *Job) takeOver() {
	if j.is(started) {
		j.abort(ErrAbandoned)
	}
}

// join counts a waiter on a job that has not started.
func (j *Job) join() {
	j.sched.mu.Lock()
	j.waiters++
	j.sched.mu.Unlock()

	// Most quick loaders are never waited for, and so need no timeout.
	j.lane.mu.Lock()
	unwatched := j.is(quick) && !j.is(ended) && !j.timed
	if unwatched {
		j.time(j.sched.clock.Now())
	}
	j.lane.mu.Unlock()
	if unwatched && j.sched.closed.Load() {
		j.abort(ErrClosed)
	}
}

// leave drops a queued job that has no waiter left.
func (j *Job) leave(own bool) {
	if j.is(started | ended) {
		return
	}
	s := j.sched
	s.mu.Lock()
	if own {
		j.state.Or(makerLeft)
	} else {
		j.waiters--
	}
	drop := j.queued && j.waiters == 0 && (j.background || j.is(makerLeft))
	if drop {
		s.dequeue(j)
	}
	s.mu.Unlock()
	if drop {
		j.abort(ErrAbandoned)
	}
}

// makeExempt frees the job, and all that its quick loader waits for, from the need for a slot.
func (j *Job) makeExempt() {
	if j.is(exempt | started | ended) {
		return
	}
	s := j.sched
	s.mu.Lock()
	j.state.Or(exempt)
	if j.queued {
		s.dequeueAndStart(j, false)
	}
	s.mu.Unlock()
	for _, other := range j.awaitedJobs() {
		other.makeExempt()
	}
}
