package sched

import (
	"context"
	"maps"
	"slices"
)

// Attach is the first thing that the caller who made the job does with it, once it holds no lock.
// WaitOwn is the last.
func (j *Job) Attach() {
	if parent := j.parent.Load(); parent != nil {
		parent.await(j)
	}
}

// WaitOwn is Wait for the caller who made the job.
func (j *Job) WaitOwn() {
	if !j.wait(j.caller, nil) {
		j.leave(true)
	}
	if parent := j.parent.Load(); parent != nil {
		j.parent.Store(nil) // its loader may now ask for the parent's key without a cycle
		parent.stopAwaiting(j)
	}
}

// Join counts a caller as waiting for a job that another has made. The caller is the loader of parent,
// unless that is nil. If Join returns true, it must be undone by Leave.
func (j *Job) Join(parent *Job) (mustLeave bool) {
	if j.is(started | ended) {
		return false
	}
	j.join()
	if parent != nil {
		parent.await(j)
	}
	return true
}

// Leave undoes Join.
func (j *Job) Leave(parent *Job) {
	if parent != nil {
		parent.stopAwaiting(j)
	}
	j.leave(false)
}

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

// blocksSlot reports whether a slot may be held up while the job's loader waits. A quick loader holds
// none itself.
func (j *Job) blocksSlot() bool { return !j.is(quick) || j.is(exempt) }

// await notes that the job's loader waits for the other job, which may be of another cache. If that
// could hold up a slot, the other needs none: else the two could wait for each other.
func (j *Job) await(other *Job) {
	j.sched.mu.Lock()
	blocks := j.blocksSlot()
	if !blocks { // but a loader with a slot may yet join it
		if j.awaited == nil {
			j.awaited = make(map[*Job]int)
		}
		j.awaited[other]++
	}
	j.sched.mu.Unlock()
	if blocks {
		other.makeExempt()
	}
}

func (j *Job) stopAwaiting(other *Job) {
	j.sched.mu.Lock()
	defer j.sched.mu.Unlock()
	if j.awaited[other] > 1 {
		j.awaited[other]--
	} else {
		delete(j.awaited, other)
	}
}

// makeExempt frees the job, and all that its quick loader waits for, from the need for a slot.
func (j *Job) makeExempt() {
	s := j.sched
	s.mu.Lock()
	before := j.state.Or(exempt)
	if j.queued {
		s.dequeueAndStart(j, false)
	}
	awaited := slices.Collect(maps.Keys(j.awaited))
	s.mu.Unlock()
	if before&exempt == 0 {
		for _, other := range awaited {
			other.makeExempt()
		}
	}
}
