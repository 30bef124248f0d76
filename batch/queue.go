package batch

import (
	"slices"
	"sync"
	"time"
)

// A queue puts keys into batches. A source has one. So has each batch, for each source that its loader
// uses: if those keys merged with new callers' keys, each batch could wait for the next, without end.
type queue struct {
	source *source
	outer  *batch   // whose loader it serves, or nil
	slots  []*slots // a batch takes a slot of the first that it can wait for without a cycle

	mu sync.Mutex // also guards its batches' callers
	// Guarded by mu.
	open  *batch // takes new keys, or is nil
	calls int    // under way
}

// add puts the keys in the open batch, and in as many new ones as they need. The caller must collect
// each share.
func (q *queue) add(c *caller, keys []any) []share {
	deadline, _ := c.ctx.Deadline()
	var shares []share
	for len(keys) > 0 {
		sh := q.addSome(c, deadline, keys)
		shares = append(shares, sh)
		keys = keys[len(sh.keys):]
	}
	return shares
}

// addSome adds the first of the keys, as many as one batch has room for.
func (q *queue) addSome(c *caller, deadline time.Time, keys []any) share {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open == nil {
		q.open = newBatch(q, deadline, q.calls == 0)
		go q.open.run()
	}
	b := q.open
	b.callers++
	b.lastJoined = time.Now()
	if c.loan != nil {
		b.loans = append(b.loans, c.loan)
	}
	if !b.deadline.IsZero() && (deadline.IsZero() || deadline.After(b.deadline)) {
		b.deadline = deadline
	}
	for i, key := range keys {
		if _, present := b.wanted[key]; !present {
			b.keys = append(b.keys, key)
		}
		b.wanted[key]++
		if len(b.keys) == q.source.cfg.MaxKeys {
			q.closeLocked(b)
			return share{b, keys[:i+1]}
		}
	}
	return share{b, keys}
}

// closeLocked lets no more keys join the batch.
func (q *queue) closeLocked(b *batch) {
	if q.open == b {
		q.open = nil
		b.wake()
	}
}

// beginCall closes the batch, and drops the keys that are no longer wanted. That this comes before the
// call of the loader is what keeps a later caller from getting an older answer.
func (q *queue) beginCall(b *batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closeLocked(b)
	q.calls++
	b.keys = slices.DeleteFunc(b.keys, func(key any) bool { return b.wanted[key] == 0 })
	b.size.Store(int64(len(b.keys)))
}

// endCall wakes the open batch, which may have been waiting for the call to end.
func (q *queue) endCall() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls--
	if q.open != nil {
		q.open.wake()
	}
}
