package defter

import (
	"context"
	"runtime/debug"
	"sync/atomic"
)

// A flight is the load of one key. While it is in its stripe's registry, callers who miss the key
// wait for it instead of loading. It leaves the registry under the same hold of the lock that stores
// its result, so no caller can miss both.
//
// A write supersedes it: the flight leaves the registry and stores nothing, but still answers those
// who were waiting. Each of them began before the write ended, so the old value is right for them.
type flight[K comparable, V any] struct {
	claim
	key  K
	hash uint64
	job  *job[K, V]
	kept traits // of the entry that it reloads, for a loader that gives no Options

	result[V] // set before job.done is closed
}

// A result is what a load made of one key.
type result[V any] struct {
	value    V
	deadline int64
	err      error
}

// An answer is what a loader said of one key.
type answer[V any] struct {
	value V
	opts  *Options // nil from a loader that gives none
	err   error
}

// A source is any kind of loader. It answers for each key, and returns the loader's own error.
type source[K comparable, V any] func(ctx context.Context, keys []K, answers []answer[V]) error

// A job is one call of a loader, for one flight or a batch. It runs on a goroutine of its own, so
// that every caller may leave, and so that a loader that hangs or exits harms no one. Only the trial
// of a quick loader, which comes before, runs on its caller's.
type job[K comparable, V any] struct {
	// Fixed once it is submitted.
	flights []*flight[K, V]
	keys    []K
	keySet  map[K]struct{} // for a batch
	source  source[K, V]
	values  context.Context // the first caller's, without its end
	parent  *job[K, V]      // whose loader asked for this one

	// Made by expectWaiters. It stays nil in a trial that ends before anyone has to wait.
	done chan struct{}

	cancel atomic.Pointer[context.CancelFunc] // of the loader's context
	ended  atomic.Bool                        // whoever sets it lands the job

	ticket[K, V] // the scheduler's part

	first struct { // most jobs have one key, which this spares three allocations
		flight  flight[K, V]
		flights [1]*flight[K, V]
		keys    [1]K
	}
}

// jobKey is the context key of the innermost job of one cache.
type jobKey[K comparable, V any] struct{ cache *Cache[K, V] }

// jobOf returns the job whose loader was given ctx, if it is still under way.
func (c *Cache[K, V]) jobOf(ctx context.Context) *job[K, V] {
	if j, _ := ctx.Value(jobKey[K, V]{c}).(*job[K, V]); j != nil && !j.ended.Load() {
		return j
	}
	return nil
}

// awaits reports whether the job, or one that waits for it, is loading the key. j may be nil.
func (j *job[K, V]) awaits(key K) bool {
	for ; j != nil && !j.ended.Load(); j = j.parent {
		if _, ok := j.keySet[key]; ok || j.keys[0] == key {
			return true
		}
	}
	return false
}

// expectWaiters needs the scheduler's lock, for as long as a flight of the job is registered.
func (j *job[K, V]) expectWaiters() {
	if j.done == nil {
		j.done = make(chan struct{})
	}
}

// wait reports whether the job is done, which wins if ctx has ended too.
func (j *job[K, V]) wait(ctx context.Context) bool {
	if j.done != nil && !isClosed(j.done) {
		select {
		case <-j.done:
		case <-ctx.Done():
			return isClosed(j.done)
		}
	}
	return true
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// addFlight registers a flight for the key in the job, which it makes if j is nil. It needs s.mu.
func (c *Cache[K, V]) addFlight(j *job[K, V], s *shard[K, V], hash uint64, key K) *flight[K, V] {
	var f *flight[K, V]
	if j == nil {
		j = new(job[K, V])
		f, j.flights, j.keys = &j.first.flight, j.first.flights[:0], j.first.keys[:0]
	} else {
		f = new(flight[K, V])
	}
	f.key, f.hash, f.job = key, hash, j
	f.unread = c.tagLog.end.Load()
	f.kept, _ = c.heldTraits(s, hash, key)
	j.flights, j.keys = append(j.flights, f), append(j.keys, key)
	s.flights.put(f)
	return f
}

// heldTraits returns the traits of the key's entry, if it is live or may still be served stale.
func (c *Cache[K, V]) heldTraits(s *shard[K, V], hash uint64, key K) (t traits, held bool) {
	e, _ := s.values.Find(hash, key)
	if e == nil || c.clock.Reached(c.dueOf(e)) {
		return t, false
	}
	return traitsOf(e), true
}

// supersede takes away the claims on the key that a change of the origin overrules. It needs s.mu.
func (s *shard[K, V]) supersede(key K, by origin) {
	if f := s.flights.get(key); f != nil && by != byTouch {
		f.superseded = true
		s.flights.remove(f)
	}
	if w := s.savers.get(key); w != nil && by == byWrite {
		w.superseded = true
	}
	if by == byWrite || by == bySave {
		for _, w := range s.watches {
			w.note(key)
		}
	}
}

// forgetPending supersedes every load and save of the stripe, and forgets its absences. It needs s.mu.
func (m *mutation[K, V]) forgetPending(s *shard[K, V]) {
	for key := range s.flights.keys {
		s.supersede(key, byWrite)
	}
	for key := range s.savers.all {
		s.supersede(key, byWrite)
	}
	for _, w := range s.watches {
		w.giveUp()
	}
	for more := true; more; {
		more = m.forgetOldest(s)
	}
}

// run calls the job's loader, and lands the job unless the timeout or Close does so first.
func (c *Cache[K, V]) run(j *job[K, V]) {
	began := c.clock.Now()
	// The runtime keeps a stopped timer for a while, so the timer must not lead to the job's values.
	ctx, cancel := context.WithTimeout(j.values, c.cfg.LoadTimeout)
	defer cancel()
	if j.cancel.Store(&cancel); j.ended.Load() {
		return
	}
	timedOut := func() { c.land(j, c.failAll(j, context.DeadlineExceeded), began) }
	defer context.AfterFunc(ctx, timedOut)()

	var out *outcome[K, V]
	defer func() {
		if out == nil {
			out = c.failAll(j, &PanicError{Value: recover(), Stack: debug.Stack()})
		}
		if ctx.Err() != nil {
			timedOut()
		} else {
			c.land(j, out, began)
		}
	}()
	answers := make([]answer[V], len(j.keys))
	err := j.source(context.WithValue(ctx, jobKey[K, V]{c}, j), j.keys, answers)
	out = c.prepare(j, answers, err)
}
