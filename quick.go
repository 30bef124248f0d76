package defter

import (
	"context"
	"errors"
	"runtime/debug"
	"time"
)

// GetOrLoadVia is GetOrLoadWith for a value that a nearby store, such as a shared cache, often has. It
// tries quick first, on the caller's goroutine and with its context, which spares the load a goroutine
// of its own. If quick returns an error other than ErrNotFound, load runs as usual, and only that
// counts in Stats. Neither is called twice.
//
// MaxLoads and LoadTimeout do not hold quick, so it must bound its own waits; other callers of the key
// wait for it no longer than LoadTimeout. A reload in the background skips it, so load alone must give
// the right answer.
func (c *Cache[K, V]) GetOrLoadVia(ctx context.Context, key K, quick, load LoaderWith[K, V]) (Entry[K, V], error) {
	if quick == nil || load == nil {
		return Entry[K, V]{}, errNilLoader
	}
	return c.loadEntry(ctx, key, quick, load)
}

// tryQuick gives a job of one key its trial. It reports whether the job must still be submitted.
func (c *Cache[K, V]) tryQuick(ctx context.Context, j *job[K, V], quick LoaderWith[K, V]) (passed bool) {
	began := c.clock.Now()
	returned := false
	defer func() {
		if !returned {
			if failure := (&PanicError{Value: recover(), Stack: debug.Stack()}); c.endTrial(j) {
				c.land(j, c.failAll(j, failure), began)
			}
		}
	}()
	var landings [1]landing[K, V]
	value, opts, err := quick(context.WithValue(ctx, jobKey[K, V]{c}, j), j.keys[0])
	answered := err == nil || errors.Is(err, ErrNotFound)
	if answered {
		c.plan(&landings[0], j.flights[0], value, &opts, err)
	}
	if returned = true; !c.endTrial(j) {
		return false
	}
	if !answered {
		return true
	}
	j.ended.Store(true)
	took := time.Duration(c.clock.Now() - began)
	if m := c.settle(j, landings[:]); len(m.removed) > 0 {
		j.expectWaiters()
		go c.conclude(j, m, took, err, false) // the caller may leave while OnRemove runs
	} else {
		c.conclude(j, m, took, err, false)
	}
	return false
}

// watchTrial frees those who have joined a job, should its quick loader hang. Most trials are never
// joined, and so need no timer.
func (c *Cache[K, V]) watchTrial(j *job[K, V]) {
	began := c.clock.Now()
	select {
	case <-j.done:
	case <-c.closing:
		if c.endTrial(j) {
			c.abandon(j, ErrClosed)
		}
	case <-time.After(c.cfg.LoadTimeout):
		if c.endTrial(j) {
			c.land(j, c.failAll(j, context.DeadlineExceeded), began)
		}
	}
}

// endTrial reports whether the caller was the first to end it, and so decides what becomes of the job.
func (c *Cache[K, V]) endTrial(j *job[K, V]) bool {
	c.jobs.mu.Lock()
	defer c.jobs.mu.Unlock()
	if j.state != onTrial {
		return false
	}
	j.state, j.awaited = building, nil
	return true
}
