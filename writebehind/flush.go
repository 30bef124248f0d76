package writebehind

import (
	"cmp"
	"context"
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
	untilNew, hasNew := q.untilDue()
	next, wait := q.retries.next(hasNew, untilNew)
	switch {
	case next == idle:
	case wait <= 0:
		q.start(next)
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

// untilDue returns the time until a new batch is due, or false if there are no writes for one.
func (q *Queue[K, V]) untilDue() (time.Duration, bool) {
	i := slices.IndexFunc(q.waiting, q.available)
	if i < 0 {
		return 0, false
	}
	oldest := q.waiting[i].queued
	if len(q.waiting) >= q.cfg.BatchSize || oldest.id <= q.retries.urgent {
		return 0, true
	}
	return q.cfg.Interval - time.Since(oldest.since), true
}

// available reports whether r may join a batch. Close does not wait for readers.
func (q *Queue[K, V]) available(r *record[K, V]) bool {
	return q.holds[r.key] == 0 || q.closed()
}

// start begins an attempt.
func (q *Queue[K, V]) start(s step) {
	switch s {
	case saveNew:
		q.batch = q.newBatch()
	case probeNew:
		q.batch = q.newProbe()
	default:
		q.batch = q.retries.take(s)
	}
	if t := q.batch[0]; len(q.batch) == 1 && s != retryStalled && q.retries.joins(t) {
		q.recordOf(t).join()
	}
	records := make([]record[K, V], len(q.batch))
	for i, t := range q.batch {
		t.saving = true
		records[i] = *q.recordOf(t)
	}
	q.saving = true
	q.retries.step, q.retries.underWay = s, true
	go q.save(q.ctx, records)
}

func (q *Queue[K, V]) recordOf(t *ticket) *record[K, V] { return t.record.(*record[K, V]) }

// send makes the queued write the sent one.
func (r *record[K, V]) send() *ticket {
	r.sent, r.queued = r.queued, nil
	r.ticket = &ticket{id: r.sent.id, record: r}
	return r.ticket
}

// join adds the queued write to the sent one, unless an earlier one is still there because Merge panicked.
func (r *record[K, V]) join() {
	if r.joined == nil {
		r.joined, r.queued = r.queued, nil
		r.ticket.joinedID, r.ticket.newerID = r.ticket.newerID, 0
	}
}

// newBatch sends the oldest available writes. Its cost does not grow with the backlog.
func (q *Queue[K, V]) newBatch() (batch []*ticket) {
	var held []*record[K, V]
	n := 0
	for ; n < len(q.waiting) && len(batch) < q.cfg.BatchSize; n++ {
		if r := q.waiting[n]; q.available(r) {
			batch = append(batch, r.send())
		} else {
			held = append(held, r)
		}
	}
	clear(q.waiting[:n])
	q.waiting = q.waiting[n-len(held):]
	copy(q.waiting, held)
	return batch
}

// newProbe sends one available write. There must be one.
func (q *Queue[K, V]) newProbe() []*ticket {
	i := scatter(&q.retries.newProbes, len(q.waiting))
	if !q.available(q.waiting[i]) {
		i = slices.IndexFunc(q.waiting, q.available)
	}
	t := q.waiting[i].send()
	q.waiting = slices.Delete(q.waiting, i, i+1)
	return []*ticket{t}
}

// save makes one attempt, without the lock, from copies of the batch's records.
func (q *Queue[K, V]) save(ctx context.Context, records []record[K, V]) {
	ctx, cancel := context.WithTimeout(ctx, q.cfg.SaveTimeout)
	defer cancel()

	keys := make([]K, len(records))
	unsaved := make(map[K]V, len(records))
	for i, r := range records {
		keys[i], unsaved[r.key] = r.key, r.sent.value
	}
	var err error
	if r := records[0]; r.joined != nil { // such a write is saved alone
		err = isolate("Merge", func() { unsaved[r.key] = q.mergeJoined(r) })
	}
	if err == nil {
		err = q.callSave(ctx, unsaved)
	}
	if err == nil {
		unsaved = nil
	}
	// An unsaved key stays cached, so that it can be read through an outage.
	q.uncache(slices.DeleteFunc(keys, func(key K) bool {
		_, ok := unsaved[key]
		return ok
	}))
	for _, err := range q.settle(unsaved, err) {
		q.report(err)
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.saving = false
	q.signal()
	q.advance()
}

func (q *Queue[K, V]) callSave(ctx context.Context, batch map[K]V) error {
	var err error
	panicked := isolate("Save", func() { err = q.cfg.Save(ctx, batch) })
	return cmp.Or(panicked, err)
}

// mergeJoined makes one write of a record's sent and joined ones, and returns its value.
func (q *Queue[K, V]) mergeJoined(r record[K, V]) V {
	merged := *r.sent
	merged.value = q.merge(r.sent.value, r.joined.value)

	q.mu.Lock()
	defer q.mu.Unlock()
	live := q.recordOf(r.ticket)
	live.sent, live.joined = &merged, nil
	if q.records != nil {
		q.freeSlotLocked()
	}
	return merged.value
}

func (q *Queue[K, V]) freeSlotLocked() {
	q.pending--
	<-q.slots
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

// settle records how an attempt ended: saved writes stop being pending, and the others await a retry.
// It returns the errors to report.
func (q *Queue[K, V]) settle(unsaved map[K]V, err error) []error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.records == nil { // Close has given up on it
		return []error{err}
	}
	for _, t := range q.batch {
		t.saving = false
		r := q.recordOf(t)
		if _, ok := unsaved[r.key]; !ok {
			q.retireLocked(r)
		}
	}
	refused := q.retries.settle(q.batch, err)
	q.batch = nil
	if refused == nil {
		return []error{err}
	}

	r := q.recordOf(refused)
	errs := []error{&RefusedError[K, V]{Key: r.key, Value: r.sent.value, Err: err}}
	if t := q.retries.overflow(); t != nil {
		r := q.recordOf(t)
		for _, w := range r.writes() {
			if w != nil {
				errs = append(errs, &RefusedError[K, V]{Key: r.key, Value: w.value, Err: t.failure.err, Dropped: true})
			}
		}
		q.retireLocked(r)
	}
	return errs
}

// retireLocked ends r's sent write. A queued one takes its place among those that wait.
func (q *Queue[K, V]) retireLocked(r *record[K, V]) {
	r.ticket.forget()
	q.freeSlotLocked()
	if r.joined != nil {
		q.freeSlotLocked()
	}
	r.sent, r.joined, r.ticket = nil, nil, nil
	r.version++
	if r.queued == nil {
		delete(q.records, r.key)
		return
	}
	i, _ := slices.BinarySearchFunc(q.waiting, r.queued.id, func(w *record[K, V], id uint64) int {
		return cmp.Compare(w.queued.id, id)
	})
	q.waiting = slices.Insert(q.waiting, i, r)
}

// signal wakes those who wait for an attempt to end.
func (q *Queue[K, V]) signal() {
	close(q.ended)
	q.ended = make(chan struct{})
}
