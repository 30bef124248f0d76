package writebehind

import (
	"context"
	"fmt"
	"time"

	"github.com/defter/defter"
)

// patience is how many failed saves Flush and Close sit through when no deadline limits them.
const patience = 5

// Unwritten is a write that [Queue.Close] could not save.
type Unwritten[K comparable, V any] struct {
	Key   K
	Value V
	// Attempted means that Save was given this write, and failed or had not returned.
	// The store may have it nonetheless.
	Attempted bool
}

// Flush saves the writes made before it was called, and waits for that through any retries.
// It gives up when ctx ends or, if ctx has no deadline, after five failed saves. The writes then
// stay queued, and the error wraps those of ctx and of the last save.
func (q *Queue[K, V]) Flush(ctx context.Context) error {
	if q.closed() {
		return defter.ErrClosed
	}
	return q.drain(ctx)
}

// Close refuses further writes, those waiting for room included, and flushes under ctx, without
// sitting out a pause that earlier failures began. If it gives up, as Flush does, it cancels any
// save under way and returns what is left, each key's writes in order, with the error.
//
// Afterwards GetOrLoad sees only the store, and Write, Flush and Close return defter.ErrClosed.
func (q *Queue[K, V]) Close(ctx context.Context) ([]Unwritten[K, V], error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !q.beginClose(ctx) {
		return nil, defter.ErrClosed
	}
	err := q.drain(ctx)
	cancel()
	if left := q.abandon(); len(left) > 0 {
		return left, err
	}
	return nil, nil
}

func (q *Queue[K, V]) beginClose(ctx context.Context) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed() {
		return false
	}
	close(q.closing)
	q.ctx = ctx
	q.backoff, q.retryAt = 0, time.Time{}
	return true
}

// drain hurries the writes made so far, and waits until they are saved.
func (q *Queue[K, V]) drain(ctx context.Context) error {
	_, hasDeadline := ctx.Deadline()
	q.mu.Lock()
	defer q.mu.Unlock()
	target, failuresBefore := q.lastID, q.failures
	q.urgent = target
	q.advance()

	for q.pendingUpTo(target) {
		switch {
		case ctx.Err() != nil && q.lastErr != nil:
			return fmt.Errorf("writebehind: %w; the last save failed: %w", ctx.Err(), q.lastErr)
		case ctx.Err() != nil:
			return ctx.Err()
		case !hasDeadline && q.lastErr != nil && q.failures-failuresBefore >= patience:
			return fmt.Errorf("writebehind: gave up after %d failed saves: %w", patience, q.lastErr)
		}
		ended := q.ended
		q.mu.Unlock()
		select {
		case <-ended:
		case <-ctx.Done():
		}
		q.mu.Lock()
	}
	if q.abandoned { // by a Close beside this Flush
		return defter.ErrClosed
	}
	return nil
}

// pendingUpTo reports whether a write with this id or an earlier one is unsaved.
// Both lists are in order of id.
func (q *Queue[K, V]) pendingUpTo(id uint64) bool {
	return len(q.batch) > 0 && q.batch[0].sent.id <= id ||
		len(q.waiting) > 0 && q.waiting[0].queued.id <= id
}

// abandon empties the queue, and returns what it held.
func (q *Queue[K, V]) abandon() (left []Unwritten[K, V]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.cancel() // of a save that began before Close
	if q.timer != nil {
		q.timer.Stop()
	}
	for _, r := range q.batch {
		left = append(left, Unwritten[K, V]{r.key, r.sent.value, true})
	}
	for _, r := range q.waiting {
		left = append(left, Unwritten[K, V]{r.key, r.queued.value, false})
	}
	for _, r := range q.records {
		r.version++
	}
	q.records, q.batch, q.waiting = nil, nil, nil
	q.abandoned = len(left) > 0
	q.signal()
	return left
}
