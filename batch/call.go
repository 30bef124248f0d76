package batch

import (
	"context"
	"errors"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/flight"
)

// A batch is one call of the loader. Its goroutine waits for company, then for a slot, and then calls.
// Keys may join until the call begins, or the batch is full.
type batch struct {
	queue     *queue
	node      flight.Node
	within    []*source       // its own, and those of the batches that enclose it
	ctx       context.Context // ends when the last caller has left
	cancel    context.CancelFunc
	news      chan struct{} // tells gather to look again
	foundIdle bool          // no call was under way when its first key came

	// Guarded by the queue's lock. Once the call has begun, only wanted, callers and nested change.
	keys       []any       // in the order of their arrival
	wanted     map[any]int // by how many callers
	callers    int
	loans      []context.Context // of the callers' contexts, for Config.Context
	lastJoined time.Time
	deadline   time.Time // the latest of the callers'; zero if one has none
	nested     map[*source]*queue

	// Set when the call begins.
	size   atomic.Int64 // of keys
	digest uint64

	// Set before done is closed.
	done    chan struct{}
	values  any
	missing int // keys without a value
	err     error
}

// lull is how long a crowd must have stopped growing for its batch to go before MaxWait.
const lull = time.Millisecond

func newBatch(q *queue, deadline time.Time, foundIdle bool) *batch {
	b := &batch{
		queue: q, within: q.sources(), news: make(chan struct{}, 1), foundIdle: foundIdle,
		wanted: map[any]int{}, deadline: deadline, done: make(chan struct{}),
	}
	b.node.Batch = b
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

func (b *batch) run() {
	defer b.cancel()
	b.gather()
	release := b.takeSlot()
	if b.ctx.Err() != nil {
		release()
		return // no one is left to answer
	}
	b.queue.beginCall(b)
	defer func() {
		b.node.Retire()
		release()
		b.queue.endCall()
		close(b.done) // last, so that a caller who asks again finds the Batcher idle
	}()
	if len(b.keys) > 0 {
		b.call()
	}
}

// gather returns when the batch should wait no longer for company.
func (b *batch) gather() {
	latest := time.Now().Add(b.queue.source.cfg.MaxWait)
	for wait := b.patience(latest); wait > 0; wait = b.patience(latest) {
		select {
		case <-b.news:
		case <-time.After(wait):
		}
	}
}

// patience returns how much longer the batch should wait, if nothing changes.
func (b *batch) patience(latest time.Time) time.Duration {
	q := b.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.open != b:
		return 0
	case q.calls > 0:
		return time.Until(latest)
	case b.foundIdle && b.callers == 1:
		return 0
	default:
		return min(time.Until(latest), lull-time.Since(b.lastJoined))
	}
}

func (b *batch) wake() {
	select {
	case b.news <- struct{}{}:
	default:
	}
}

func (b *batch) answered() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// call sets the batch's answer, however the loader ends.
func (b *batch) call() {
	s := b.queue.source
	b.digest = s.digestOf(b.keys)
	alike := s.countCalls(b.digest, 1)
	defer s.countCalls(b.digest, -1)
	if alike > 1 && b.repeatsAnOuterBatch() { // the count spares most batches the walk
		b.err = defter.ErrLoadCycle
		return
	}

	returned := false
	defer func() {
		if !returned {
			b.err = &defter.PanicError{Value: recover(), Stack: debug.Stack()}
		}
	}()
	b.values, b.missing, b.err = s.load(b.context(), b.keys)
	b.err = failureOf(b.err, b.missing)
	returned = true
}

// failureOf returns the error for the keys that a loader left out, or nil if they are absent.
func failureOf(err error, missing int) error {
	_, panicked := errors.AsType[*defter.PanicError](err)
	switch {
	case panicked || !errors.Is(err, defter.ErrNotFound):
		return err
	case missing > 1:
		return flight.Inconclusive(err)
	}
	return nil
}

// context returns the loader's context. It may run user code.
func (b *batch) context() context.Context {
	ctx := b.ctx
	if hook := b.queue.source.cfg.Context; hook != nil {
		traced, cancel := context.WithCancel(context.WithoutCancel(hook(b.loans)))
		context.AfterFunc(b.ctx, cancel)
		ctx = traced
	}
	return withDeadline{flight.WithNode(ctx, &b.node), b.deadline}
}

// withDeadline states a deadline, and leaves it to the callers to end the context by leaving. A timer
// of its own could fire just before theirs, and a cache would take that for a failure of the source.
type withDeadline struct {
	context.Context
	deadline time.Time
}

func (c withDeadline) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }

// String keeps package fmt from reading the context's fields, which other goroutines write.
func (withDeadline) String() string { return "batch.call" }
