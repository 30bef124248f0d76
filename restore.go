package defter

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/defter/defter/internal/snapshot"
	"github.com/defter/defter/internal/tags"
)

// maxRemembered is how many written keys, and how many invalidated tags, a Restore keeps track of.
const maxRemembered = 1 << 20

var errOvertaken = errors.New("the rest was outdated by Clear, DeleteFunc, or more writes or invalidations than can be remembered")

// A restoration is one call of Restore. A snapshot is older than anything else that the cache knows,
// so it gives way to all of it.
type restoration[K comparable, V any] struct {
	st    *storage[K, V]
	coder *snapshot.Coder[K, V]
	// An exact LRU order is saved oldest first, so a smaller cache has to evict to keep the newest.
	// That is allowed if it has nothing of its own to lose.
	evicts bool

	journals    map[*shard[K, V]]*journal[K]
	unread      tags.Cursor
	invalidated map[uint64]bool // the tags in the part of the log that has been read
	tags        []string        // of the entry being added

	overtaken bool  // a journal or the log has forgotten something
	refused   int   // protected entries that did not fit
	refusal   error // why the first did not
}

func (st *storage[K, V]) restore(from io.Reader) error {
	if st.closed.Load() {
		return ErrClosed
	}
	coder, err := snapshot.NewCoder[K, V](st.cfg.Codec)
	if err != nil {
		return err
	}
	r := &restoration[K, V]{
		st:          st,
		coder:       coder,
		evicts:      st.exactOrder() != nil && st.capacity.values() == 0,
		journals:    map[*shard[K, V]]*journal[K]{},
		unread:      st.tagLog.Cursor(),
		invalidated: map[uint64]bool{},
	}
	st.eachShard(func(s *shard[K, V]) { r.journals[s] = s.startJournal(maxRemembered/len(st.shards), ofWrites) })
	defer r.endJournals()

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

func (r *restoration[K, V]) endJournals() {
	for s, j := range r.journals {
		s.endJournal(j)
	}
}

func (r *restoration[K, V]) add(record *snapshot.Record) error {
	st := r.st
	key, value, err := r.coder.Decode(record)
	if err != nil {
		return err
	}
	if !validKey(key) {
		return ErrInvalidKey
	}
	ch := newChange[K, V](st.hash(key), key)
	ch.attrs, ch.by, ch.only, ch.guard = st.attrsFrom(record), byLoad, ifNotLive, r
	if st.clock.Reached(st.dueAt(&ch.attrs)) {
		return nil
	}
	if st.clock.Reached(ch.deadline) {
		ch.only = ifNotHeld // one stale value does not replace another
	}

	protected := st.protects(&ch.attrs)
	ch.freeRoomOnly = !protected && !r.evicts
	st.store(&ch, value)
	if ch.err == nil {
		r.tags = ch.tags
		r.readTagLog() // which leaves little to read under the lock
		st.mutate(&ch)
	} else if !errors.Is(ch.err, ErrTooLarge) {
		return ch.err
	}
	switch {
	case st.closed.Load():
		return ErrClosed
	case r.overtaken:
		return errOvertaken
	case protected && ch.err != nil:
		r.refused++
		r.refusal = cmp.Or(r.refusal, ch.err)
	}
	return nil
}

// allows is false if the cache has, or is about to have, later news of the key.
func (r *restoration[K, V]) allows(s *shard[K, V], hash uint64, key K) bool {
	if j := r.journals[s]; j.has(key) {
		r.overtaken = r.overtaken || j.written == nil
		return false
	}
	if s.remembered(hash, key).notFound || s.flights.Get(key) != nil {
		return false
	}
	if w := s.watches.Get(key); w != nil && w.saveTurn != nil {
		return false
	}
	if len(r.tags) == 0 {
		return true
	}
	readAll := r.readTagLog()
	r.overtaken = r.overtaken || !readAll
	return readAll && !slices.ContainsFunc(r.tags, func(name string) bool { return r.invalidated[r.st.tagLog.Hash(name)] })
}

// readTagLog gathers a set, where a claim would read the whole log again for each entry.
func (r *restoration[K, V]) readTagLog() (readAll bool) {
	return r.st.tagLog.Read(&r.unread, func(hash uint64) (stop bool) {
		r.invalidated[hash] = true
		return len(r.invalidated) > maxRemembered
	})
}
