package flight

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/defter/defter/internal/cacheline"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/list"
)

// The reasons, beside context.DeadlineExceeded, for which the group ends a call.
var (
	// ErrClosed means that the group was closed.
	ErrClosed = errors.New("flight: closed")
	// ErrAbandoned means that the callers for whom the call was to run have left. Others must start anew.
	ErrAbandoned = errors.New("flight: abandoned")
)

// A Group is safe for concurrent use.
type Group struct {
	// Fixed by New.
	clock    *clock.Clock
	timeout  time.Duration
	maxSlots int64
	alarm    *clock.Alarm
	lanes    []lane

	closed atomic.Bool  // written under mu
	queued atomic.Int64 // the length of queue; written under mu

	_     cacheline.Pad
	slots atomic.Int64 // taken
	_     cacheline.Pad

	mu sync.Mutex
	// Guarded by mu.
	queue   list.List[Call, *Call]
	nesting map[uint64][]*Flight // by hash, those whose loaders have asked for loads
}

// A lane is a share of the calls, chosen by hash, and one cache line.
type lane struct {
	laneFields
	_ [cacheline.Size - unsafe.Sizeof(laneFields{})%cacheline.Size]byte
}

type laneFields struct {
	mu sync.Mutex
	// Guarded by mu.
	timed         list.List[Call, *Call] // in the order of their deadlines
	ended, failed uint64
	time          time.Duration
}

func (l *lane) countLocked(took time.Duration, outcome Outcome) {
	l.time += took
	l.ended++
	if outcome != Succeeded {
		l.failed++
	}
}

// New returns a group with a number of lanes that is a power of two.
func New(c *clock.Clock, lanes, maxSlots int, timeout time.Duration) *Group {
	g := &Group{clock: c, timeout: timeout, maxSlots: int64(maxSlots), lanes: make([]lane, lanes)}
	g.alarm = clock.NewAlarm(c, g, (*Group).timeOut)
	return g
}

func (g *Group) takeSlot() bool {
	for {
		taken := g.slots.Load()
		if taken >= g.maxSlots {
			return false
		}
		if g.slots.CompareAndSwap(taken, taken+1) {
			return true
		}
	}
}

// freeSlot passes the slot on, if a call is queued. A call that is being queued meanwhile looks for a
// slot again after it is counted, so one of the two sees the other.
func (g *Group) freeSlot() {
	g.slots.Add(-1)
	if g.queued.Load() > 0 {
		g.mu.Lock()
		g.dispatchLocked()
		g.mu.Unlock()
	}
}

// dispatchLocked starts queued calls for as long as there are slots.
func (g *Group) dispatchLocked() {
	for g.queue.Len() > 0 && g.takeSlot() {
		g.dequeueAndStartLocked(g.queue.Oldest(), true)
	}
}

func (g *Group) dequeueLocked(c *Call) {
	g.queue.Remove(c)
	g.queued.Add(-1)
	c.queued = false
}

// dequeueAndStartLocked cannot fail: a group with a queue is open, and no one else ends a call that is queued.
func (g *Group) dequeueAndStartLocked(c *Call, slot bool) {
	g.dequeueLocked(c)
	c.start(slot)
	if c.inline {
		close(c.granted)
	} else {
		go c.runDetached()
	}
}

// enqueue queues the call, and starts it if that is possible by now.
func (g *Group) enqueue(c *Call) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed.Load() {
		return ErrClosed
	}
	g.queue.Push(c)
	g.queued.Add(1)
	c.queued = true
	if c.is(exempt) {
		g.dequeueAndStartLocked(c, false)
	}
	g.dispatchLocked()
	if c.queued && c.background && c.waiters == 0 {
		g.dequeueLocked(c)
		return ErrAbandoned
	}
	return nil
}

// timeOut ends the calls that are past their deadline.
func (g *Group) timeOut() {
	for i := range g.lanes {
		for g.timeOutOldest(&g.lanes[i]) {
		}
	}
}

func (g *Group) timeOutOldest(l *lane) bool {
	now := g.clock.Now()
	l.mu.Lock()
	c := l.timed.Oldest()
	if c == nil {
		l.mu.Unlock()
		return false
	}
	if deadline := c.deadline; deadline > now {
		l.mu.Unlock()
		g.alarm.RingBy(deadline)
		return false
	}
	c.endAndUnlock(now, TimedOut)
	go c.runner.Abort(context.DeadlineExceeded) // it runs user code, which must not hold up the others
	return true
}

// Close ends every call that is queued or running, or that is quick and waited for.
func (g *Group) Close() {
	var calls []*Call
	g.mu.Lock()
	g.closed.Store(true)
	for g.queue.Len() > 0 {
		calls = append(calls, g.queue.Oldest())
		g.dequeueLocked(g.queue.Oldest())
	}
	g.mu.Unlock()
	for _, c := range calls {
		c.abort(ErrClosed)
	}

	g.alarm.Stop()
	for i := range g.lanes {
		for g.closeOldest(&g.lanes[i]) {
		}
	}
}

func (g *Group) closeOldest(l *lane) bool {
	l.mu.Lock()
	c := l.timed.Oldest()
	l.mu.Unlock()
	if c != nil {
		c.abort(ErrClosed)
	}
	return c != nil
}

// Stats are a group's counts, and its present state.
type Stats struct {
	Ended, Failed   uint64
	Time            time.Duration
	Running, Queued int
	Oldest          time.Duration
}

// Stats takes each lane's lock in turn.
func (g *Group) Stats() Stats {
	stats, now := Stats{Queued: int(g.queued.Load())}, g.clock.Now()
	for i := range g.lanes {
		l := &g.lanes[i]
		l.mu.Lock()
		stats.Ended += l.ended
		stats.Failed += l.failed
		stats.Time += l.time
		stats.Running += l.timed.Len()
		if c := l.timed.Oldest(); c != nil {
			stats.Oldest = max(stats.Oldest, time.Duration(now-c.began))
		}
		l.mu.Unlock()
	}
	return stats
}
