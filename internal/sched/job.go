package sched

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/list"
)

// A Runner is the work of a job.
type Runner interface {
	// Run calls the loader. If it can then End the job, it must Finish it.
	Run()
	// Abort is called when the scheduler has ended the job. It must Finish it.
	Abort(reason error)
	// Hashes returns the hashes of the job's keys. It takes no lock.
	Hashes() []uint64
}

// A Mode says where a job runs.
type Mode uint8

// The modes.
const (
	Detached   Mode = iota // on a goroutine of its own, so that its caller may leave
	Inline                 // on its caller's goroutine, and only for as long as that caller's context lasts
	Background             // like Detached, but its caller does not wait for it
)

// A Job is one call of a loader, and is that loader's context. It is ready for use after Init.
type Job struct {
	Node
	caller Loan

	// Fixed by Init.
	sched              *Scheduler
	lane               *lane
	runner             Runner
	inline, background bool

	// Fixed by Attach.
	callerDeadline time.Time // of an inline job; zero if there is none
	callerWait     *Wait     // nil unless the caller is a loader

	parent  atomic.Pointer[Job] // whose loader made this job, for as long as that waits for it
	context atomic.Pointer[cancelable]

	// Guarded by the lane's lock.
	timed, slot     bool // it is on the lane's list; it holds a slot
	began, deadline int64
	took            time.Duration
	done            chan struct{} // made for the first caller who has to wait

	// Guarded by the scheduler's lock.
	queued  bool
	waiters int32         // that came before it started, without the caller who made it
	granted chan struct{} // closed when a queued inline job may run

	list.Links[Job] // of the queue, and then of the lane
}

// The bits of Node.state.
const (
	quick     = 1 << iota
	exempt    // it needs no slot, since a loader that may hold the last one waits for it
	started   // set after deadline is
	makerLeft // the caller who made it waits no longer
	nesting   // its keys are in Scheduler.nesting until it ends
	timedOut
	ended // set under the lane's lock
	hasDone
	finished
)

// Init prepares a job for a caller. Unless the job is for the background, that caller must Attach.
func (j *Job) Init(caller context.Context, s *Scheduler, runner Runner, hash uint64, mode Mode) {
	j.job, j.sched, j.runner = j, s, runner
	j.lane = &s.lanes[hash&uint64(len(s.lanes)-1)]
	j.inline, j.background = mode == Inline, mode == Background
	j.caller.caller, j.caller.ended = caller, j.background
}

// Runner returns what Init was given.
func (j *Job) Runner() Runner { return j.runner }

// BeginQuick marks a job, which no one else can see yet, as trying a quick loader.
func (j *Job) BeginQuick() {
	j.began = j.sched.clock.Now()
	j.state.Or(quick)
}

// PassQuick is for a quick loader that had no answer. It reports whether the job has not ended, and so
// must be submitted.
func (j *Job) PassQuick() bool {
	j.lane.mu.Lock()
	defer j.lane.mu.Unlock()
	j.untime()
	j.state.And(^uint32(quick))
	return !j.is(ended)
}

// Submit starts or queues the job. If it is inline, its caller must go on to RunInline.
func (j *Job) Submit() {
	s := j.sched
	slot := !j.is(exempt)
	if slot && (s.queued.Load() > 0 || !s.takeSlot()) {
		j.queue()
		return
	}
	open := j.start(slot)
	if !open {
		j.abort(ErrClosed)
	} else if !j.inline {
		go j.runDetached()
	}
}

func (j *Job) queue() {
	if j.inline {
		j.granted = make(chan struct{})
	}
	if err := j.sched.enqueue(j); err != nil {
		j.abort(err)
	}
}

func (j *Job) runDetached() {
	growStack()
	j.run()
}

// growStack makes a new goroutine outgrow its first stack while that is still nearly empty. Storing a
// result would do so anyway, and copying more frames is a tenth of the cost of a quick load.
//
//go:noinline
func growStack() {
	var frame [2 << 10]byte
	runtime.KeepAlive(&frame)
}

func (j *Job) run() {
	if !j.is(ended) {
		j.runner.Run()
	}
}

// RunInline runs an inline job that was submitted, once it has a slot. It does nothing for any other.
func (j *Job) RunInline() {
	if !j.inline || j.is(ended) {
		return
	}
	if j.granted != nil {
		select {
		case <-j.granted:
		case <-j.doneChannel():
		case <-j.caller.Done():
		}
	}
	if j.caller.Err() != nil {
		j.abandon()
		return
	}
	j.run()
}

// abandon ends an inline job whose caller's context ended before it could run.
func (j *Job) abandon() {
	s := j.sched
	s.mu.Lock()
	if j.queued {
		s.dequeue(j)
	}
	s.mu.Unlock()
	j.abort(ErrAbandoned)
}

// start begins the timeout. It returns false if the scheduler is closed.
func (j *Job) start(slot bool) (open bool) {
	j.lane.mu.Lock()
	defer j.lane.mu.Unlock()
	j.slot = slot
	if j.sched.closed.Load() {
		return false
	}
	j.began = j.sched.clock.Now()
	j.time(j.began)
	j.state.Or(started)
	return true
}

// time and untime need the lane's lock.

func (j *Job) time(from int64) {
	j.timed, j.deadline = true, clock.Add(from, j.sched.timeout)
	j.lane.timed.Push(j)
	j.sched.alarm.RingBy(j.deadline)
}

func (j *Job) untime() {
	if j.timed {
		j.timed = false
		j.lane.timed.Remove(j)
	}
}

// Overdue reports whether a running job has reached its timeout, which the alarm may not have noticed.
func (j *Job) Overdue(now int64) bool { return j.is(started) && now >= j.deadline }

// CallerLeft reports whether the loader runs under its caller's context, and that is Over.
func (j *Job) CallerLeft() bool { return (j.inline || j.is(quick)) && Over(&j.caller) != nil }

// An Outcome is how a job counts in Stats.
type Outcome uint8

// The outcomes.
const (
	Uncounted Outcome = iota // no fault or merit of its loader
	Succeeded
	Failed
	TimedOut
)

// End ends a job that is not queued, frees its slot and cancels its context. It reports whether the
// caller was the first to do so, and so must Finish the job.
func (j *Job) End(now int64, outcome Outcome) (first bool) {
	j.lane.mu.Lock()
	if j.is(ended) {
		j.lane.mu.Unlock()
		return false
	}
	j.endAndUnlock(now, outcome)
	return true
}

// endAndUnlock needs the lane's lock, and releases it.
func (j *Job) endAndUnlock(now int64, outcome Outcome) {
	j.untime()
	if outcome == TimedOut {
		j.state.Or(timedOut)
	}
	before := j.state.Or(ended)
	if outcome != Uncounted {
		j.took = time.Duration(now - j.began)
		j.lane.count(j.took, outcome)
	}
	slot := j.slot
	j.lane.mu.Unlock()

	if before&nesting != 0 {
		j.endNesting()
	}
	if slot {
		j.sched.freeSlot()
	}
	j.cancelContext()
}

func (j *Job) abort(reason error) {
	first := j.End(0, Uncounted)
	if first {
		j.runner.Abort(reason)
	}
}

// Elapsed returns how long the loader has run. It is for that loader's goroutine.
func (j *Job) Elapsed(now int64) time.Duration { return time.Duration(now - j.began) }

// Took returns how long the loader ran. It is for whoever ended the job.
func (j *Job) Took() time.Duration { return j.took }

// Finish frees the callers who wait.
func (j *Job) Finish() {
	before := j.state.Or(finished)
	if before&hasDone != 0 {
		close(j.done)
	}
}
