package defter

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// The scheduler keeps the jobs under way within MaxLoads. A job moves only forward:
//
//	onTrial → building → queued → running → gone
//
// and may skip any step. Its lock is taken after a stripe's, never before.
type scheduler[K comparable, V any] struct {
	mu      sync.Mutex
	slots   int // taken by running jobs
	queue   list[job[K, V], *job[K, V]]
	running list[job[K, V], *job[K, V]]
}

type jobState uint8

const (
	building jobState = iota
	onTrial           // its caller is trying a quick loader
	queued
	running
	gone
)

// A ticket is a job's place with the scheduler.
type ticket[K comparable, V any] struct {
	started atomic.Bool // spares a stampede the scheduler's lock

	// Guarded by the scheduler's lock.
	state   jobState
	waiters int                // counted until it starts
	watched bool               // by watchTrial
	nested  bool               // a loader waits for it, so it needs no slot: it might hold the last one
	awaited map[*job[K, V]]int // the waiters that its trial has on other jobs, while it blocks no slot
	links[job[K, V]]
}

// errDropped ends a job that has no callers, so none ever sees it.
var errDropped = errors.New("defter: load was dropped from the queue")

// submit starts the job or queues it. Its waiters are the callers who made it, one for each flight
// that they will wait for. A job that would have to queue with no waiters is dropped.
func (c *Cache[K, V]) submit(ctx context.Context, j *job[K, V], load source[K, V], waiters int) {
	j.source, j.values = load, context.WithoutCancel(ctx)
	if len(j.keys) > 1 {
		j.keySet = make(map[K]struct{}, len(j.keys))
		for _, key := range j.keys {
			j.keySet[key] = struct{}{}
		}
	}

	var err error
	q := &c.jobs
	q.mu.Lock()
	j.expectWaiters()
	j.waiters += waiters
	c.holdUp(j.parent, j, waiters)
	switch {
	case c.closed.Load():
		j.state, err = gone, ErrClosed
	case j.nested || q.slots < c.cfg.MaxLoads:
		c.start(j)
	case j.waiters == 0:
		j.state, err = gone, errDropped
	default:
		j.state = queued
		q.queue.push(j)
	}
	q.mu.Unlock()
	if err != nil {
		c.abandon(j, err)
	}
}

// blocksSlot reports whether a slot may be held up while the job's loader waits. A quick loader holds
// none itself. j may be nil. It needs the scheduler's lock.
func (j *job[K, V]) blocksSlot() bool {
	return j != nil && (j.state != onTrial || j.nested || j.parent.blocksSlot())
}

// holdUp notes that the loader of parent, which may be nil, waits for the job. It needs the scheduler's
// lock.
func (c *Cache[K, V]) holdUp(parent, j *job[K, V], waiters int) {
	if parent.blocksSlot() {
		c.nest(j)
		return
	}
	for trial := parent; trial != nil; trial = trial.parent { // a loader with a slot may yet join any of them
		if trial.awaited == nil {
			trial.awaited = make(map[*job[K, V]]int)
		}
		trial.awaited[j] += waiters
	}
}

// nest frees the job, and all that its trial waits for, from the need for a slot. It needs the
// scheduler's lock.
func (c *Cache[K, V]) nest(j *job[K, V]) {
	if j.nested || j.started.Load() {
		return
	}
	if j.nested = true; j.state == queued {
		c.start(j)
	}
	for awaited := range j.awaited {
		c.nest(awaited)
	}
}

// start needs the scheduler's lock.
func (c *Cache[K, V]) start(j *job[K, V]) {
	q := &c.jobs
	if j.state == queued {
		q.queue.remove(j)
	}
	if !j.nested {
		q.slots++
	}
	j.state = running
	q.running.push(j)
	j.started.Store(true)
	go c.run(j)
}

// join adds a waiter to the job, and reports whether it is still worth waiting for.
func (c *Cache[K, V]) join(j, parent *job[K, V]) bool {
	if j.started.Load() {
		return true
	}
	c.jobs.mu.Lock()
	defer c.jobs.mu.Unlock()
	if j.started.Load() {
		return true
	}
	j.expectWaiters()
	j.waiters++
	if j.state == onTrial && !j.watched {
		j.watched = true
		go c.watchTrial(j)
	}
	c.holdUp(parent, j, 1)
	return j.state != gone
}

// leave undoes join, and drops a queued job that has no waiter left.
func (c *Cache[K, V]) leave(j, parent *job[K, V]) {
	if j.started.Load() {
		return
	}
	c.jobs.mu.Lock()
	j.waiters--
	for trial := parent; trial != nil; trial = trial.parent {
		if trial.awaited[j] > 1 {
			trial.awaited[j]--
		} else {
			delete(trial.awaited, j)
		}
	}
	drop := j.state == queued && j.waiters == 0
	if drop {
		j.state = gone
		c.jobs.queue.remove(j)
	}
	c.jobs.mu.Unlock()
	if drop {
		c.abandon(j, errDropped)
	}
}

// release passes a running job's slot to the next in the queue.
func (c *Cache[K, V]) release(j *job[K, V]) {
	q := &c.jobs
	q.mu.Lock()
	defer q.mu.Unlock()
	if j.state != running {
		return
	}
	j.state = gone
	q.running.remove(j)
	if !j.nested {
		if q.slots--; q.queue.oldest != nil {
			c.start(q.queue.oldest)
		}
	}
}

// cancelJobs is for Close.
func (c *Cache[K, V]) cancelJobs() {
	var jobs []*job[K, V]
	q := &c.jobs
	q.mu.Lock()
	for _, l := range [...]*list[job[K, V], *job[K, V]]{&q.queue, &q.running} {
		for j := l.oldest; j != nil; j = l.oldest {
			j.state = gone
			l.remove(j)
			jobs = append(jobs, j)
		}
	}
	q.mu.Unlock()
	for _, j := range jobs {
		c.abandon(j, ErrClosed)
	}
}
