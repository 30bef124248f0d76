package flight

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/list"
)

// A Runner is the work of a call.
type Runner interface {
	// Run calls the loader. If it can then End the call, it must Finish it.
	Run()
	// Abort is called when the group has ended the call. It must Finish it.
	Abort(reason error)
}

// A Mode says where a call runs.
type Mode uint8

// The modes.
const (
	Detached   Mode = iota // on a goroutine of its own, so that its caller may leave
	Inline                 // on its caller's goroutine, and only for as long as that caller's context lasts
	Background             // like Detached, but its caller does not wait for it
)

// A Call is one call of a loader, and is that loader's context. It is ready for use after Init.
type Call struct {
	Node
	caller Loan

	// Fixed by Init.
	group              *Group
	lane               *lane
	runner             Runner
	inline, background bool

	// Fixed by Attach.
	flights        *Flight   // the last to be added
	callerDeadline time.Time // of an inline call; zero if there is none
	callerWait     *Wait     // nil unless the caller is a loader

	parent  atomic.Pointer[Call] // whose loader made this call, for as long as that waits for it
	context atomic.Pointer[cancelable]

	// Guarded by the lane's lock.
	timed, slot     bool // it is on the lane's list; it holds a slot
	began, deadline int64
	took            time.Duration
	done            chan struct{} // made for the first caller who has to wait

	// Guarded by the group's lock.
	queued  bool
	waiters int32         // that came before it started, without the caller who made it
	granted chan struct{} // closed when a queued inline call may run

	list.Links[Call] // of the queue, and then of the lane
}

// The bits of Node.state.
const (
	quick     = 1 << iota
	exempt    // it needs no slot, since a loader that may hold the last one waits for it
	started   // set after deadline is
	makerLeft // the caller who made it waits no longer
	nesting   // its keys are in Group.nesting until it ends
	timedOut
	ended // set under the lane's lock
	hasDone
	finished
)

// Init prepares a call for a caller. Unless the call is for the background, that caller must Attach.
func (c *Call) Init(caller context.Context, g *Group, runner Runner, hash uint64, mode Mode) {
	c.call, c.group, c.runner = c, g, runner
	c.lane = &g.lanes[hash&uint64(len(g.lanes)-1)]
	c.inline, c.background = mode == Inline, mode == Background
	c.caller.caller, c.caller.ended = caller, c.background
}

// BeginQuick marks a call, which no one else can see yet, as trying a quick loader.
func (c *Call) BeginQuick() {
	c.began = c.group.clock.Now()
	c.state.Or(quick)
}

// IsQuick reports whether the call is between BeginQuick and PassQuick.
func (c *Call) IsQuick() bool { return c.is(quick) }

// PassQuick is for a quick loader that had no answer. It reports whether the call has not ended, and so
// must be submitted.
func (c *Call) PassQuick() bool {
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	c.untimeLocked()
	c.state.And(^uint32(quick))
	return !c.is(ended)
}

// Submit starts or queues the call. If it is inline, its caller must go on to RunInline, unless the group has
// slots for all and the caller does the work itself.
func (c *Call) Submit() {
	g := c.group
	slot := !c.is(exempt)
	if slot && (g.queued.Load() > 0 || !g.takeSlot()) {
		c.queue()
		return
	}
	open := c.start(slot)
	if !open {
		c.abort(ErrClosed)
	} else if !c.inline {
		go c.runDetached()
	}
}

func (c *Call) queue() {
	if c.inline {
		c.granted = make(chan struct{})
	}
	if err := c.group.enqueue(c); err != nil {
		c.abort(err)
	}
}

func (c *Call) runDetached() {
	growStack()
	c.run()
}

// growStack makes a new goroutine outgrow its first stack while that is still nearly empty. Storing a
// result would do so anyway, and copying more frames is a tenth of the cost of a quick load.
//
//go:noinline
func growStack() {
	var frame [2 << 10]byte
	runtime.KeepAlive(&frame)
}

func (c *Call) run() {
	if !c.is(ended) {
		c.runner.Run()
	}
}

// RunInline runs an inline call that was submitted, once it has a slot. It does nothing for any other.
func (c *Call) RunInline() {
	if !c.inline || c.is(ended) {
		return
	}
	if c.granted != nil {
		select {
		case <-c.granted:
		case <-c.doneChannel():
		case <-c.caller.Done():
		}
	}
	if c.caller.Err() != nil {
		c.abandon()
		return
	}
	c.run()
}

// abandon ends an inline call whose caller's context ended before it could run.
func (c *Call) abandon() {
	g := c.group
	g.mu.Lock()
	if c.queued {
		g.dequeueLocked(c)
	}
	g.mu.Unlock()
	c.abort(ErrAbandoned)
}

// start begins the timeout. It returns false if the group is closed.
func (c *Call) start(slot bool) (open bool) {
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	c.slot = slot
	if c.group.closed.Load() {
		return false
	}
	c.began = c.group.clock.Now()
	c.timeLocked(c.began)
	c.state.Or(started)
	return true
}

// timeLocked and untimeLocked are under the lane's lock.

func (c *Call) timeLocked(from int64) {
	c.timed, c.deadline = true, clock.Add(from, c.group.timeout)
	c.lane.timed.Push(c)
	c.group.alarm.RingBy(c.deadline)
}

func (c *Call) untimeLocked() {
	if c.timed {
		c.timed = false
		c.lane.timed.Remove(c)
	}
}

// Overdue reports whether a running call has reached its timeout, which the alarm may not have noticed.
func (c *Call) Overdue(now int64) bool { return c.is(started) && now >= c.deadline }

// CallerLeft reports whether the loader runs under its caller's context, and that is Over.
func (c *Call) CallerLeft() bool { return (c.inline || c.is(quick)) && Over(&c.caller) != nil }

// An Outcome is how a call counts in Stats.
type Outcome uint8

// The outcomes.
const (
	Uncounted Outcome = iota // no fault or merit of its loader
	Succeeded
	Failed
	TimedOut
)

// End ends a call that is not queued, frees its slot and cancels its context. It reports whether the
// caller was the first to do so, and so must Finish the call.
func (c *Call) End(now int64, outcome Outcome) (first bool) {
	c.lane.mu.Lock()
	if c.is(ended) {
		c.lane.mu.Unlock()
		return false
	}
	c.endAndUnlock(now, outcome)
	return true
}

// endAndUnlock is called with the lane's lock held.
func (c *Call) endAndUnlock(now int64, outcome Outcome) {
	c.untimeLocked()
	if outcome == TimedOut {
		c.state.Or(timedOut)
	}
	before := c.state.Or(ended)
	if outcome != Uncounted {
		c.took = time.Duration(now - c.began)
		c.lane.countLocked(c.took, outcome)
	}
	slot := c.slot
	c.lane.mu.Unlock()

	if before&nesting != 0 {
		c.endNesting()
	}
	if slot {
		c.group.freeSlot()
	}
	c.cancelContext()
}

func (c *Call) abort(reason error) {
	first := c.End(0, Uncounted)
	if first {
		c.runner.Abort(reason)
	}
}

// Elapsed returns how long the loader has run. It is for that loader's goroutine.
func (c *Call) Elapsed(now int64) time.Duration { return time.Duration(now - c.began) }

// Took returns how long the loader ran. It is for whoever ended the call.
func (c *Call) Took() time.Duration { return c.took }

// Finish frees the callers who wait, and is called once. A call that is finished before it has ended keeps its slot
// and its timeout.
func (c *Call) Finish() {
	before := c.state.Or(finished)
	if before&hasDone != 0 {
		close(c.done)
	}
}
