// Package writebehind saves writes in batches, some time after they are made. It suits counters,
// "last seen" times and other data that may lag.
//
// Pending writes live only in memory: a crash loses all of them. A save that fails is retried, so
// one that reported an error after it had committed is applied twice. A write that the store refuses
// while it takes others is set aside, and reported as a [RefusedError].
package writebehind

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/defter/defter"
)

// Queue holds writes until they are saved. It is safe for concurrent use. Make one with [New].
type Queue[K comparable, V any] struct {
	cache   *defter.Cache[K, V]
	cfg     Config[K, V]
	slots   chan struct{} // a token for each pending write; a channel serves its waiters in order
	closing chan struct{} // closed, under mu, when Close begins

	mu      sync.Mutex // guards the fields below, and those of every record
	records map[K]*record[K, V]
	waiting []*record[K, V] // those with a queued write and no sent one, oldest first
	pending int             // writes in all records
	holds   map[K]int       // keys that readers keep out of the next batch
	lastID  uint64          // of the newest write

	ctx     context.Context // of the saves to come; once it ends, none starts
	cancel  context.CancelFunc
	saving  bool          // an attempt is under way
	batch   []*ticket     // of that attempt, until it is settled
	ended   chan struct{} // closed and replaced when an attempt ends, or Close gives up on it
	timer   *time.Timer
	retries retries

	abandoned bool // Close handed writes back
}

// A record holds a key's pending writes. A write starts as queued, where later ones merge into it.
// A flush makes it sent, and it stays so through any retries, until it is saved. It changes only when
// a queued write joins it; see retries.joins.
type record[K comparable, V any] struct {
	key     K
	sent    *write[V]
	joined  *write[V] // goes with sent, and is merged into it by the attempt
	queued  *write[V]
	ticket  *ticket // of sent
	version uint64  // changes when a write stops being pending
}

// writes returns the writes in order. Those that are absent are nil.
func (r *record[K, V]) writes() [3]*write[V] { return [...]*write[V]{r.sent, r.joined, r.queued} }

// A write is immutable, so that it can be read and merged without the lock.
type write[V any] struct {
	value V
	id    uint64 // id and since are those of the first write merged into this one
	since time.Time
}

// New returns a queue in front of cache. The cache holds what the store holds, and the queue adds
// what is pending, so read these keys only through [Queue.GetOrLoad].
//
// The caller still owns the cache, and must call [Queue.Close] to save the last writes.
func New[K comparable, V any](cache *defter.Cache[K, V], cfg Config[K, V]) (*Queue[K, V], error) {
	if cache == nil {
		return nil, errors.New("writebehind: cache is nil")
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg = cfg.withDefaults()
	q := &Queue[K, V]{
		cache:   cache,
		cfg:     cfg,
		slots:   make(chan struct{}, cfg.MaxPending),
		closing: make(chan struct{}),
		records: map[K]*record[K, V]{},
		holds:   map[K]int{},
		ended:   make(chan struct{}),
		retries: retries{
			minPause:   cfg.Backoff,
			maxPause:   cfg.MaxBackoff,
			interval:   cfg.Interval,
			replaces:   cfg.Merge == nil,
			maxRefused: cfg.MaxPending / 2,
		},
	}
	q.ctx, q.cancel = context.WithCancel(context.Background())
	return q, nil
}

// Write queues value for key, merged with any write to that key that is still waiting for a flush.
// The caller must not modify value afterwards.
//
// A write that does not merge needs room, and in a full queue waits for it until ctx ends. That is
// the only use of ctx. After an error, or a panic in Merge, nothing was queued. The error is that
// of ctx, defter.ErrClosed or defter.ErrInvalidKey.
func (q *Queue[K, V]) Write(ctx context.Context, key K, value V) error {
	if key != key { //nolint:gocritic // true of NaN, which no map could find again
		return defter.ErrInvalidKey
	}
	for !q.closed() {
		if older := q.look(key).queued; older != nil {
			merged := *older
			merged.value = q.merge(older.value, value)
			if q.replace(key, older, &merged) {
				return nil
			}
			continue
		}
		if err := q.reserve(ctx); err != nil {
			return err
		}
		if q.enqueue(key, value) {
			return nil
		}
		<-q.slots
	}
	return defter.ErrClosed
}

// Len returns the number of pending writes, counting those merged together as one.
// It includes those that are being saved or retried, and those that the store has refused.
func (q *Queue[K, V]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.pending
}

func (q *Queue[K, V]) merge(older, newer V) V {
	if q.cfg.Merge == nil {
		return newer
	}
	return q.cfg.Merge(older, newer)
}

// reserve takes a slot. It tries once without ctx, so that a write which fits is never refused.
func (q *Queue[K, V]) reserve(ctx context.Context) error {
	select {
	case q.slots <- struct{}{}:
		return nil
	default:
	}
	select {
	case q.slots <- struct{}{}:
		return nil
	case <-q.closing:
		return defter.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// enqueue gives key a queued write, unless it has one by now.
func (q *Queue[K, V]) enqueue(key K, value V) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.records[key]
	if q.closed() || r != nil && r.queued != nil {
		return false
	}
	if r == nil {
		r = &record[K, V]{key: key}
		q.records[key] = r
	}
	q.lastID++
	r.queued = &write[V]{value, q.lastID, time.Now()}
	q.pending++
	if r.sent == nil {
		q.waiting = append(q.waiting, r)
	} else {
		q.retries.rewrite(r.ticket, r.queued.id, r.queued.since)
	}
	q.advance()
	return true
}

// replace swaps key's queued write, if it is still older.
func (q *Queue[K, V]) replace(key K, older, merged *write[V]) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.records[key]
	if q.closed() || r == nil || r.queued != older {
		return false
	}
	r.queued = merged
	return true
}

func (q *Queue[K, V]) closed() bool {
	select {
	case <-q.closing:
		return true
	default:
		return false
	}
}
