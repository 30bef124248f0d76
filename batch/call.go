package batch

import (
	"context"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/defter/defter"
)

// A batch is one call of the loader. Its goroutine waits for company, then for a slot, and then calls.
// Keys may join until the call begins, or the batch is full.
type batch[K comparable, V any] struct {
	queue  *queue[K, V]
	nested func() *queue[K, V] // for the loader's own loads
	ctx    context.Context     // the first caller's, without its end
	cancel context.CancelFunc
	news   chan struct{} // tells gather to look again

	foundIdle bool // no call was under way when its first key came

	// Guarded by the queue's lock. Once the batch is closed, only wanted and callers change.
	keys       []K       // in the order of their arrival
	wanted     map[K]int // by how many callers
	callers    int
	lastJoined time.Time
	deadline   time.Time // the latest of the callers'; zero if one has none

	done   chan struct{}
	values map[K]V // set, with err, before done is closed
	err    error
}

// lull is how long a crowd must have stopped growing for its batch to go before MaxWait.
const lull = time.Millisecond

func newBatch[K comparable, V any](first context.Context, q *queue[K, V], deadline time.Time) *batch[K, V] {
	b := &batch[K, V]{queue: q, news: make(chan struct{}, 1), wanted: map[K]int{}, deadline: deadline, done: make(chan struct{})}
	b.foundIdle = len(q.slots) == 0
	b.ctx, b.cancel = context.WithCancel(context.WithoutCancel(first))
	b.nested = sync.OnceValue(func() *queue[K, V] { return newQueue(q.batcher, b, 1) })
	return b
}

func (b *batch[K, V]) run() {
	defer b.cancel()
	b.gather()
	select {
	case b.queue.slots <- struct{}{}:
	case <-b.ctx.Done():
		return // no one is left to answer
	}
	defer close(b.done) // after the release, so that a caller who asks again finds the Batcher idle
	defer b.queue.release()
	if keys := b.queue.seal(b); len(keys) > 0 {
		b.call(keys)
	}
}

// gather returns when the batch should wait no longer for company.
func (b *batch[K, V]) gather() {
	latest := time.Now().Add(b.queue.batcher.cfg.MaxWait)
	for {
		runtime.Gosched() // lets callers that are ready to run join first
		wait := b.patience(latest)
		if wait <= 0 {
			return
		}
		select {
		case <-b.news:
		case <-time.After(wait):
		}
	}
}

// patience returns how much longer the batch should wait, if nothing changes.
func (b *batch[K, V]) patience(latest time.Time) time.Duration {
	q := b.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.open != b:
		return 0
	case len(q.slots) > 0:
		return time.Until(latest)
	case b.foundIdle && b.callers == 1:
		return 0
	default:
		return min(time.Until(latest), lull-time.Since(b.lastJoined))
	}
}

func (b *batch[K, V]) wake() {
	select {
	case b.news <- struct{}{}:
	default:
	}
}

func (b *batch[K, V]) answered() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// call sets the batch's answer, however the loader ends.
func (b *batch[K, V]) call(keys []K) {
	if b.repeatsAnOuterBatch() {
		b.err = defter.ErrLoadCycle
		return
	}
	returned := false
	defer func() {
		if !returned {
			b.err = &defter.PanicError{Value: recover(), Stack: debug.Stack()}
		}
	}()
	batcher := b.queue.batcher
	b.values, b.err = batcher.load(withDeadline{context.WithValue(b.ctx, batcher, b), b.deadline}, keys)
	returned = true
}

// repeatsAnOuterBatch reports whether loaders have come round to the same keys again, and so would go
// on for ever. One key in common is no cycle: a row and its parent may well share a batch.
func (b *batch[K, V]) repeatsAnOuterBatch() bool {
	for outer := b.queue.outer; outer != nil; outer = outer.queue.outer {
		if len(outer.keys) == len(b.keys) && len(distinct(slices.Concat(outer.keys, b.keys))) == len(b.keys) {
			return true
		}
	}
	return false
}

// withDeadline states a deadline, and leaves it to the callers to end the context by leaving. A timer
// of its own could fire just before theirs, and a cache would take that for a failure of the source.
type withDeadline struct {
	context.Context
	deadline time.Time
}

func (c withDeadline) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }
