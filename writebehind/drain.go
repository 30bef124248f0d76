package writebehind

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/defter/defter"
)

// patience is how many failures of a stalled batch Flush and Close sit through when no deadline limits them.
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
// It gives up when ctx ends or, if ctx has no deadline, after five tries in which nothing was saved.
// The writes then stay queued, and the error wraps those of ctx and of the last save.
//
// If the store refuses some of the writes, Flush saves the others and then returns an error.
func (q *Queue[K, V]) Flush(ctx context.Context) error {
	if q.closed() {
		return defter.ErrClosed
	}
	return q.drain(ctx)
}

// Close refuses further writes, those waiting for room included, and flushes under ctx, without
// sitting out a pause that earlier failures began. If that fails, as Flush can, it cancels any
// save under way and returns what is left, oldest first, with the error.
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
	q.retries.hurry()
	return true
}

// drain hurries the writes made so far, and waits until they are saved.
func (q *Queue[K, V]) drain(ctx context.Context) error {
	_, hasDeadline := ctx.Deadline()
	q.mu.Lock()
	defer q.mu.Unlock()
	r := &q.retries
	target, attempt, stalls, dropped := q.lastID, r.attempts, r.allStalls, r.dropped
	r.urgent = target
	r.drains++
	defer func() { r.drains-- }()
	q.advance()

	for q.owes(target, attempt) {
		switch {
		case ctx.Err() != nil && r.streak+r.stalls > 0:
			return fmt.Errorf("writebehind: %w; the last save failed: %w", ctx.Err(), r.lastErr)
		case ctx.Err() != nil:
			return ctx.Err()
		case !hasDeadline && r.exhausted(stalls):
			return fmt.Errorf("writebehind: gave up after %d tries: %w", patience, r.lastErr)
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
	err := r.refusal(target, q.batch)
	if err == nil && r.dropped != dropped && r.dropped.id <= target {
		err = r.dropped.failure.err
	}
	if err != nil {
		return fmt.Errorf("writebehind: the store refuses some writes: %w", err)
	}
	return nil
}

// owes reports whether a drain that began after the given attempt must still wait for a write with
// this id or an earlier one.
func (q *Queue[K, V]) owes(id, attempt uint64) bool {
	if q.records == nil {
		return false
	}
	awaited := func(t *ticket) bool { return t.owed(id, attempt) }
	return len(q.waiting) > 0 && q.waiting[0].queued.id <= id ||
		slices.ContainsFunc(q.batch, awaited) ||
		q.retries.owes(id, attempt)
}

// abandon empties the queue, and returns what it held.
func (q *Queue[K, V]) abandon() (left []Unwritten[K, V]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.cancel() // of a save that began before Close
	if q.timer != nil {
		q.timer.Stop()
	}
	byID := map[uint64]Unwritten[K, V]{}
	for _, r := range q.records {
		r.version++
		for _, w := range r.writes() {
			if w != nil {
				byID[w.id] = Unwritten[K, V]{r.key, w.value, w != r.queued}
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		left = append(left, byID[id])
	}
	q.records, q.batch, q.waiting, q.pending = nil, nil, nil, 0
	q.abandoned = len(left) > 0
	q.signal()
	return left
}
