package defter

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/snapshot"
)

// A restoration is one call of Restore. A snapshot is older than anything else that the cache knows,
// so it gives way to all of it.
type restoration[K comparable, V any] struct {
	cache *Cache[K, V]
	coder *snapshot.Coder[K, V]
	// An exact LRU order is saved oldest first, so a smaller cache has to evict to keep the newest.
	// That is allowed if it has nothing of its own to lose.
	evicts bool

	watches     map[*shard[K, V]]*watch[K]
	unread      *invalidation   // the rest of the tag log
	invalidated map[string]bool // the tags in the part that has been read

	overtaken bool  // a watch has given up
	refused   int   // protected entries that did not fit
	refusal   error // why the first did not
}

func (c *Cache[K, V]) restore(from io.Reader) error {
	if c.closed.Load() {
		return ErrClosed
	}
	coder, err := snapshot.NewCoder[K, V](c.cfg.Codec)
	if err != nil {
		return err
	}
	r := restoration[K, V]{
		cache:       c,
		coder:       coder,
		evicts:      c.exactOrder() != nil && c.Len() == 0,
		watches:     map[*shard[K, V]]*watch[K]{},
		unread:      c.tagLog.end.Load(),
		invalidated: map[string]bool{},
	}
	c.eachShard(r.startWatch)
	defer c.eachShard(r.endWatch)

	in, err := snapshot.NewReader(from)
	if err != nil {
		return err
	}
	if err := coder.Check(in.Header); err != nil {
		return err
	}
	if err := in.Each(r.add); err != nil {
		return err
	}
	if r.refused > 0 {
		return fmt.Errorf("no room for %d of the entries that may not be evicted: %w", r.refused, r.refusal)
	}
	return nil
}

func (r *restoration[K, V]) add(record *snapshot.Record) error {
	c := r.cache
	key, value, err := r.coder.Decode(record)
	if err != nil {
		return err
	}
	if !validKey(key) {
		return ErrInvalidKey
	}
	t := traits{deadline: never, slide: record.Slide, pinned: record.Pinned, tags: record.Tags}
	if !record.Deadline.IsZero() {
		t.deadline = c.clock.At(record.Deadline)
	}
	ch := change[K, V]{key: key, hash: c.hash(key), by: byLoad, only: ifLive}
	if c.clock.Reached(t.deadline) {
		ch.only = ifHeld // one stale value does not replace another
	}
	if c.clock.Reached(clock.Add(t.deadline, c.retention)) {
		return nil
	}

	protected := t.pinned
	if c.store(&ch, value, &t); ch.err == nil {
		protected = c.protects(ch.value)
		ch.freeRoomOnly = !protected && !r.evicts
		r.apply(&ch)
	} else if !errors.Is(ch.err, ErrTooLarge) {
		return ch.err
	}
	if c.closed.Load() {
		return ErrClosed
	}
	if r.overtaken {
		return errOvertaken
	}
	if protected && ch.err != nil {
		r.refused++
		r.refusal = cmp.Or(r.refusal, ch.err)
	}
	return nil
}

// apply is mutation.apply for a change that gives way.
func (r *restoration[K, V]) apply(ch *change[K, V]) {
	r.readTagLog() // which leaves little to read under the lock
	m := mutation[K, V]{c: r.cache}
	defer m.finish()
	s := r.cache.shardOf(ch.hash)
	for exhausted := false; ; {
		why := none
		s.mu.Lock()
		if !r.outdated(s, ch) {
			why = m.try(s, ch, exhausted)
		}
		s.mu.Unlock()
		if why == none || ch.freeRoomOnly {
			return
		}
		exhausted = !m.overcome(why, ch)
	}
}

// outdated reports whether the cache has, or is about to have, later news of the key. It needs s.mu.
func (r *restoration[K, V]) outdated(s *shard[K, V], ch *change[K, V]) bool {
	if w := r.watches[s]; w.written == nil || w.written[ch.key] {
		r.overtaken = w.written == nil
		return true
	}
	notFound := r.cache.remembered(ch.hash, ch.key) == ErrNotFound //nolint:errorlint // errors.Is could run user code
	if notFound || s.flights.get(ch.key) != nil || s.savers.get(ch.key) != nil {
		return true
	}
	r.readTagLog()
	for tag := ch.tags(); tag != nil; tag = tag.sibling {
		if r.invalidated[tag.name] {
			return true
		}
	}
	return false
}

// readTagLog gathers a set, where a claim would read the whole log again for each entry.
func (r *restoration[K, V]) readTagLog() {
	for next := r.unread.next.Load(); next != nil; next = next.next.Load() {
		for _, tag := range r.unread.tags {
			r.invalidated[tag] = true
		}
		r.unread = next
	}
}

// A watch remembers the keys of a stripe that are written during a Restore. A key that is deleted, or
// set and then evicted, leaves no other trace. It is guarded by the stripe's lock.
type watch[K comparable] struct {
	written map[K]bool // nil after giveUp, when any key may have been written
	limit   int        // so that a stalled Restore cannot gather keys for ever
}

const maxWatched = 1 << 20

var errOvertaken = errors.New("the rest was outdated by Clear, DeleteFunc or writes to over a million keys")

func (w *watch[K]) note(key K) {
	if w.written != nil {
		if w.written[key] = true; len(w.written) > w.limit {
			w.giveUp()
		}
	}
}

func (w *watch[K]) giveUp() { w.written = nil }

func (r *restoration[K, V]) startWatch(_ *mutation[K, V], s *shard[K, V]) {
	r.watches[s] = &watch[K]{written: map[K]bool{}, limit: maxWatched >> r.cache.stripeBits()}
	s.watches = append(s.watches, r.watches[s])
}

func (r *restoration[K, V]) endWatch(_ *mutation[K, V], s *shard[K, V]) {
	s.watches = slices.DeleteFunc(s.watches, func(w *watch[K]) bool { return w == r.watches[s] })
}
