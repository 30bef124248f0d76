package writebehind

// A read is the stored value plus the pending writes. The danger is the batch being saved: a query
// that runs beside Save may or may not see it, and nothing tells which. Four rules settle that.
//
//  1. A load that ends while its key is being saved does not return until the save has ended.
//  2. A successful save deletes its keys from the cache, which also turns away the loads under way.
//     Only then do its writes stop being pending. With rule 1, a cached value therefore never
//     contains a pending write, and never lacks a saved one.
//  3. A reader notes the pending writes first, and gets the stored value second. If one of those
//     writes was saved in between, it starts again.
//  4. A reader that starts again keeps its key out of new batches until it is done. Otherwise a load
//     slower than the flush interval would never succeed. Only a save makes a reader do this, so
//     readers cannot keep a key from being saved for ever.

import (
	"context"
	"errors"

	"github.com/defter/defter"
)

// GetOrLoad returns key's stored value with its pending writes merged in, each exactly once.
// The stored value comes from the cache, or else from load, which must see whatever Save has
// written. If load returns defter.ErrNotFound, or an error that the cache's Config.NotFound
// recognizes, the pending writes alone are the value.
//
// Where the value is not cached and the key is being saved at that moment, GetOrLoad waits for the
// save to end, and may call load again. With a nil Merge, a pending write is returned at once.
// A flush may in turn wait for load, so load must not call Flush or wait for room in the queue.
func (q *Queue[K, V]) GetOrLoad(ctx context.Context, key K, load defter.Loader[K, V]) (V, error) {
	var zero V
	if load == nil {
		return zero, errors.New("writebehind: loader is nil")
	}
	for attempt := 0; ; attempt++ {
		if attempt == 1 {
			q.hold(key)
			defer q.release(key)
		}
		seen := q.look(key)
		if seen.live != nil && q.cfg.Merge == nil {
			return q.apply(seen, zero, false), nil
		}
		stored, err := q.stored(ctx, key, load)
		if seen.live == nil || failed(err) {
			return stored, err
		}
		if q.stillPending(seen) {
			return q.apply(seen, stored, err == nil), nil
		}
	}
}

// failed tells a load that has no answer from one whose answer is "not found".
func failed(err error) bool {
	_, panicked := errors.AsType[*defter.PanicError](err) // whatever it wraps
	return panicked || err != nil && !errors.Is(err, defter.ErrNotFound)
}

// answered reports whether the cache will take a loader's error for an answer: a value, or "not found".
func (q *Queue[K, V]) answered(err error) bool {
	notFound := q.cache.Config().NotFound
	return !failed(err) || notFound != nil && notFound(err)
}

// stored returns what the store holds for key, through the cache. Its loader keeps rule 1.
func (q *Queue[K, V]) stored(ctx context.Context, key K, load defter.Loader[K, V]) (V, error) {
	if value, ok := q.cache.Cached(key); ok {
		return value, nil
	}
	return q.cache.GetOrLoad(ctx, key, func(ctx context.Context, key K) (V, error) {
		value, err := load(ctx, key)
		if saved := q.look(key).saveEnded; saved != nil && q.answered(err) {
			select {
			case <-saved:
			case <-ctx.Done():
				var zero V
				return zero, ctx.Err()
			}
		}
		return value, err
	})
}

// A view is a key's record at one moment. It is zero if nothing was pending.
type view[K comparable, V any] struct {
	record[K, V]
	live      *record[K, V]
	saveEnded <-chan struct{} // nil unless the key was being saved
}

func (q *Queue[K, V]) look(key K) (v view[K, V]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r := q.records[key]; r != nil {
		v.record, v.live = *r, r
		if r.sent != nil && r.ticket.saving {
			v.saveEnded = q.ended
		}
	}
	return v
}

func (q *Queue[K, V]) stillPending(v view[K, V]) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return v.live.version == v.version
}

// apply merges the writes of v into value, in order.
func (q *Queue[K, V]) apply(v view[K, V], value V, found bool) V {
	for _, w := range v.writes() {
		switch {
		case w == nil:
		case found:
			value = q.merge(value, w.value)
		default:
			value, found = w.value, true
		}
	}
	return value
}

func (q *Queue[K, V]) hold(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.holds[key]++
}

func (q *Queue[K, V]) release(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.holds[key]--; q.holds[key] == 0 {
		delete(q.holds, key)
		q.advance()
	}
}
