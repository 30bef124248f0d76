package batch

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A queue puts keys into batches, and limits the calls of the loader. A Batcher has one. So has each
// batch whose loader asks the Batcher for more keys, since those must not wait for the slot that it holds.
type queue[K comparable, V any] struct {
	batcher *Batcher[K, V]
	outer   *batch[K, V]  // whose loader it serves, or nil
	slots   chan struct{} // holds a token for each call under way

	mu   sync.Mutex   // guards open, and its batches' callers
	open *batch[K, V] // takes new keys, or is nil
}

func newQueue[K comparable, V any](b *Batcher[K, V], outer *batch[K, V], slots int) *queue[K, V] {
	return &queue[K, V]{batcher: b, outer: outer, slots: make(chan struct{}, slots)}
}

// A share is the keys that one caller has in one batch.
type share[K comparable, V any] struct {
	batch *batch[K, V]
	keys  []K
}

// add puts the keys in the open batch, and in as many new ones as they need. The caller must collect
// each share.
func (q *queue[K, V]) add(ctx context.Context, keys []K) []share[K, V] {
	deadline, _ := ctx.Deadline()
	var shares []share[K, V]
	for len(keys) > 0 {
		s := q.addSome(ctx, deadline, keys)
		shares = append(shares, s)
		keys = keys[len(s.keys):]
	}
	return shares
}

// addSome adds the first of the keys, as many as one batch has room for.
func (q *queue[K, V]) addSome(ctx context.Context, deadline time.Time, keys []K) share[K, V] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open == nil {
		q.open = newBatch(ctx, q, deadline)
		go q.open.run()
	}
	b := q.open
	b.callers++
	b.lastJoined = time.Now()
	if !b.deadline.IsZero() && (deadline.IsZero() || deadline.After(b.deadline)) {
		b.deadline = deadline
	}
	for i, key := range keys {
		if _, present := b.wanted[key]; !present {
			b.keys = append(b.keys, key)
		}
		b.wanted[key]++
		if len(b.keys) == q.batcher.cfg.MaxKeys {
			q.close(b)
			return share[K, V]{b, keys[:i+1]}
		}
	}
	return share[K, V]{b, keys}
}

// close lets no more keys join the batch. It needs q.mu.
func (q *queue[K, V]) close(b *batch[K, V]) {
	if q.open == b {
		q.open = nil
		b.wake()
	}
}

// seal closes the batch, and returns the keys that are still wanted. That this comes before the call
// of the loader is what keeps a later caller from getting an older answer.
func (q *queue[K, V]) seal(b *batch[K, V]) []K {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.close(b)
	return slices.DeleteFunc(slices.Clone(b.keys), func(key K) bool { return b.wanted[key] == 0 })
}

// release frees a slot. The open batch may have been waiting for the call to end.
func (q *queue[K, V]) release() {
	<-q.slots
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open != nil {
		q.open.wake()
	}
}

// collect waits for the batch, and copies the share's values. It returns the batch's error if that
// left a key unanswered.
func (s share[K, V]) collect(ctx context.Context, values map[K]V) error {
	b := s.batch
	select {
	case <-b.done:
	case <-ctx.Done():
		if !b.answered() {
			s.leave()
			return ctx.Err()
		}
	}
	var err error
	for _, key := range s.keys {
		if value, found := b.values[key]; found {
			values[key] = value
		} else {
			err = b.err
		}
	}
	return err
}

// leave withdraws the share's keys. The last caller to leave cancels the batch.
func (s share[K, V]) leave() {
	b, q := s.batch, s.batch.queue
	q.mu.Lock()
	for _, key := range s.keys {
		b.wanted[key]--
	}
	b.callers--
	last := b.callers == 0
	if last {
		q.close(b)
	}
	q.mu.Unlock()
	if last {
		b.cancel()
	}
}
