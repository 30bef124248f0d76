// Package sched keeps the loads of a cache within a number of slots and a timeout, and keeps loaders
// from waiting for each other. It does not know keys.
//
// A Job is one call of a loader. It moves only forward, and may skip any step:
//
//	quick → queued → running → ended → finished
//
// A quick job is trying a quick loader on its caller's goroutine, with no slot. Whoever ends a job
// decides its result, and finishes it once that is ready for the callers who wait.
//
// A job that finds a free slot takes no lock that all jobs share, and sets no timer. Slots are counted
// with an atomic. Running jobs are listed in lanes, in the order in which they will time out, and one
// alarm serves all the lanes.
//
// A loader that waits for another load is an edge between two Nodes of a graph, which package batch
// shares. A loader reaches its caller's context only through a Loan.
//
// Scheduler.mu is taken before a lane's lock, never after. No lock is taken under the graph's.
package sched

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/list"
)

// The reasons, beside context.DeadlineExceeded, for which the scheduler ends a job.
var (
	// ErrClosed means that the scheduler was closed.
	ErrClosed = errors.New("sched: closed")
	// ErrAbandoned means that the callers for whom the job was to run have left. Others must start anew.
	ErrAbandoned = errors.New("sched: abandoned")
)

// A Scheduler is safe for concurrent use.
type Scheduler struct {
	// Fixed by New.
	clock    *clock.Clock
	timeout  time.Duration
	maxSlots int64
	alarm    *clock.Alarm
	lanes    []lane

	closed atomic.Bool  // written under mu
	queued atomic.Int64 // the length of queue; written under mu

	_     [64]byte
	slots atomic.Int64 // taken
	_     [64]byte

	mu sync.Mutex
	// Guarded by mu.
	queue   list.List[Job, *Job]
	nesting map[uint64]int // counts, by hash, the keys whose loaders have asked for loads
}

// A lane is a share of the jobs, chosen by hash, and one cache line.
type lane struct {
	mu sync.Mutex
	// Guarded by mu.
	timed         list.List[Job, *Job] // in the order of their deadlines
	ended, failed uint64
	time          time.Duration

	_ [8]byte
}

func (l *lane) count(took time.Duration, outcome Outcome) {
	l.time += took
	l.ended++
	if outcome != Succeeded {
		l.failed++
	}
}

// New returns a scheduler with a number of lanes that is a power of two.
func New(c *clock.Clock, lanes, maxSlots int, timeout time.Duration) *Scheduler {
	s := &Scheduler{clock: c, timeout: timeout, maxSlots: int64(maxSlots), lanes: make([]lane, lanes)}
	s.alarm = clock.NewAlarm(c, s, (*Scheduler).timeOut)
	return s
}

func (s *Scheduler) takeSlot() bool {
	for {
		taken := s.slots.Load()
		if taken >= s.maxSlots {
			return false
		}
		if s.slots.CompareAndSwap(taken, taken+1) {
			return true
		}
	}
}

// freeSlot passes the slot on, if a job is queued. A job that is being queued meanwhile looks for a
// slot again after it is counted, so one of the two sees the other.
func (s *Scheduler) freeSlot() {
	s.slots.Add(-1)
	if s.queued.Load() > 0 {
		s.mu.Lock()
		s.dispatch()
		s.mu.Unlock()
	}
}

// dispatch starts queued jobs for as long as there are slots. It needs s.mu.
func (s *Scheduler) dispatch() {
	for s.queue.Len() > 0 && s.takeSlot() {
		s.dequeueAndStart(s.queue.Oldest(), true)
	}
}

// dequeue needs s.mu.
func (s *Scheduler) dequeue(j *Job) {
	s.queue.Remove(j)
	s.queued.Add(-1)
	j.queued = false
}

// dequeueAndStart needs s.mu, so the scheduler is open. And no one else ends a job that is queued.
func (s *Scheduler) dequeueAndStart(j *Job, slot bool) {
	s.dequeue(j)
	j.start(slot)
	if j.inline {
		close(j.granted)
	} else {
		go j.runDetached()
	}
}

// enqueue queues the job, and starts it if that is possible by now.
func (s *Scheduler) enqueue(j *Job) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return ErrClosed
	}
	s.queue.Push(j)
	s.queued.Add(1)
	j.queued = true
	if j.is(exempt) {
		s.dequeueAndStart(j, false)
	}
	s.dispatch()
	if j.queued && j.background && j.waiters == 0 {
		s.dequeue(j)
		return ErrAbandoned
	}
	return nil
}

// timeOut ends the jobs that are past their deadline.
func (s *Scheduler) timeOut() {
	for i := range s.lanes {
		for s.timeOutOldest(&s.lanes[i]) {
		}
	}
}

func (s *Scheduler) timeOutOldest(l *lane) bool {
	now := s.clock.Now()
	l.mu.Lock()
	j := l.timed.Oldest()
	if j == nil {
		l.mu.Unlock()
		return false
	}
	if deadline := j.deadline; deadline > now {
		l.mu.Unlock()
		s.alarm.RingBy(deadline)
		return false
	}
	j.endAndUnlock(now, TimedOut)
	go j.runner.Abort(context.DeadlineExceeded) // it runs user code, which must not hold up the others
	return true
}

// Close ends every job that is queued or running, or that is quick and waited for.
func (s *Scheduler) Close() {
	var jobs []*Job
	s.mu.Lock()
	s.closed.Store(true)
	for s.queue.Len() > 0 {
		jobs = append(jobs, s.queue.Oldest())
		s.dequeue(s.queue.Oldest())
	}
	s.mu.Unlock()
	for _, j := range jobs {
		j.abort(ErrClosed)
	}

	s.alarm.Stop()
	for i := range s.lanes {
		for s.closeOldest(&s.lanes[i]) {
		}
	}
}

func (s *Scheduler) closeOldest(l *lane) bool {
	l.mu.Lock()
	j := l.timed.Oldest()
	l.mu.Unlock()
	if j != nil {
		j.abort(ErrClosed)
	}
	return j != nil
}

// Stats are a scheduler's counts, and its present state.
type Stats struct {
	Ended, Failed   uint64
	Time            time.Duration
	Running, Queued int
	Oldest          time.Duration
}

// Stats takes each lane's lock in turn.
func (s *Scheduler) Stats() Stats {
	stats, now := Stats{Queued: int(s.queued.Load())}, s.clock.Now()
	for i := range s.lanes {
		l := &s.lanes[i]
		l.mu.Lock()
		stats.Ended += l.ended
		stats.Failed += l.failed
		stats.Time += l.time
		stats.Running += l.timed.Len()
		if j := l.timed.Oldest(); j != nil {
			stats.Oldest = max(stats.Oldest, time.Duration(now-j.began))
		}
		l.mu.Unlock()
	}
	return stats
}
