package writebehind

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

// advance starts a save if one is due, and otherwise sets the timer for the next. Whatever could
// make one due calls it, with mu held. There is a goroutine only while a save is under way, and only
// one batch at a time, which is what keeps a key's writes in order.
func (q *Queue[K, V]) advance() {
	if q.saving || q.ctx.Err() != nil {
		return
	}
	if q.timer != nil {
		q.timer.Stop()
	}
	wait, ok := q.untilDue()
	switch {
	case !ok:
	case wait <= 0:
		q.start()
	case q.timer != nil:
		q.timer.Reset(wait)
	default:
		q.timer = time.AfterFunc(wait, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.advance()
		})
	}
}

// untilDue returns the time until the next save, or false if there is nothing to save.
func (q *Queue[K, V]) untilDue() (time.Duration, bool) {
	if len(q.batch) > 0 {
		return time.Until(q.retryAt), true
	}
	i := slices.IndexFunc(q.waiting, q.available)
	if i < 0 {
		return 0, false
	}
	oldest := q.waiting[i].queued
	if len(q.waiting) >= q.cfg.BatchSize || oldest.id <= q.urgent {
		return 0, true
	}
	return q.cfg.Interval - time.Since(oldest.since), true
}

// available reports whether r may join a batch. Close does not wait for readers.
func (q *Queue[K, V]) available(r *record[K, V]) bool {
	return q.holds[r.key] == 0 || q.closed()
}

// start begins an attempt to save the batch that failed, or else a new one.
func (q *Queue[K, V]) start() {
	if len(q.batch) == 0 {
		q.fillBatch()
	}
	keys := make([]K, len(q.batch))
	values := make(map[K]V, len(q.batch))
	for i, r := range q.batch {
		keys[i], values[r.key] = r.key, r.sent.value
	}
	q.saving = true
	go q.save(q.ctx, keys, values)
}

// fillBatch moves the oldest available writes to the batch. Its cost does not grow with the backlog.
func (q *Queue[K, V]) fillBatch() {
	var held []*record[K, V]
	n := 0
	for ; n < len(q.waiting) && len(q.batch) < q.cfg.BatchSize; n++ {
		if r := q.waiting[n]; q.available(r) {
			r.sent, r.queued = r.queued, nil
			q.batch = append(q.batch, r)
		} else {
			held = append(held, r)
		}
	}
	clear(q.waiting[:n])
	q.waiting = q.waiting[n-len(held):]
	copy(q.waiting, held)
}

// save makes one attempt, without the lock.
func (q *Queue[K, V]) save(ctx context.Context, keys []K, unsaved map[K]V) {
	ctx, cancel := context.WithTimeout(ctx, q.cfg.SaveTimeout)
	defer cancel()

	var err error
	if panicked := isolate("Save", func() { err = q.cfg.Save(ctx, unsaved) }); panicked != nil {
		err = panicked
	}
	if err == nil {
		unsaved = nil
	}
	q.report(err)
	// An unsaved key stays cached, so that it can be read through an outage.
	q.uncache(slices.DeleteFunc(keys, func(key K) bool {
		_, ok := unsaved[key]
		return ok
	}))
	q.settle(unsaved, err)
}

// uncache deletes keys from the cache. If OnRemove panics, it goes on from the next key.
func (q *Queue[K, V]) uncache(keys []K) {
	for len(keys) > 0 {
		q.report(isolate("the cache's OnRemove", func() {
			for len(keys) > 0 {
				key := keys[0]
				keys = keys[1:]
				q.cache.Delete(key)
			}
		}))
	}
}

// settle ends an attempt: saved writes stop being pending, and the others await a retry.
func (q *Queue[K, V]) settle(unsaved map[K]V, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.batch = slices.DeleteFunc(q.batch, func(r *record[K, V]) bool {
		if _, ok := unsaved[r.key]; ok {
			return false
		}
		r.sent = nil
		r.version++
		if r.queued == nil {
			delete(q.records, r.key)
		}
		<-q.slots
		return true
	})
	if len(q.batch) == 0 {
		q.backoff, q.lastErr = 0, nil
	} else {
		q.failures++
		q.lastErr = err
		q.backoff += min(max(q.backoff, q.cfg.Backoff), q.cfg.MaxBackoff-q.backoff)
		// Jitter keeps the instances of a service from retrying in step.
		q.retryAt = time.Now().Add(q.backoff - rand.N(q.backoff/4+1))
	}
	q.saving = false
	q.signal()
	q.advance()
}

// signal wakes those who wait for an attempt to end.
func (q *Queue[K, V]) signal() {
	close(q.ended)
	q.ended = make(chan struct{})
}
