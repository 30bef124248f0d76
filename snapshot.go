package defter

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/snapshot"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
)

// Save writes the cache's values to w, with their deadlines and options. Every later
// release can restore them. A key or value that the default codec would damage is an error.
//
// It holds no lock while it encodes or writes, so the cache stays in use. Each key that stays present
// is saved once, with a value that it had during the call. Save before Close, which empties the cache.
func (c *Cache[K, V]) Save(w io.Writer) error { return during("saving a snapshot", c.save(w)) }

// SaveFile is Save to a file, which it replaces atomically: after any failure the file is whole,
// either the old or the new. A new file is private to its owner. Its directory must exist.
func (c *Cache[K, V]) SaveFile(path string) error {
	return during("saving "+path, snapshot.ReplaceFile(path, c.save))
}

// Restore adds the entries of a snapshot that Save wrote, and reads nothing past its end. Deadlines
// are absolute, so the time since Save counts. An entry with no TTL or ExpiresAt of its own lives no
// longer than one that this cache stores now.
//
// It skips a key that is present, even as stale, being loaded or saved, or remembered as not found. It
// undoes no write, Delete or InvalidateTag made while it runs; Clear, DeleteFunc, or more writes or
// invalidations than it can remember, stop it with an error.
//
// Pinned entries come first. Entries that the cache could evict take only free room, and the rest of
// them are left out. If others do not fit, Restore goes on, and returns ErrFull or ErrTooLarge.
//
// A snapshot that is cut, corrupt, newer or of other types is an error. The entries restored before
// the fault stay: each has passed a checksum.
func (c *Cache[K, V]) Restore(r io.Reader) error { return during("restoring a snapshot", c.restore(r)) }

// RestoreFile is Restore from a file. If there is none, as on a first start, the error is
// fs.ErrNotExist by errors.Is.
func (c *Cache[K, V]) RestoreFile(path string) error {
	return during("restoring "+path, snapshot.ReadFile(path, c.restore))
}

func during(action string, err error) error {
	if err == nil || err == ErrClosed { //nolint:errorlint // every method returns it bare
		return err
	}
	return fmt.Errorf("defter: %s: %w", action, err)
}

func (st *storage[K, V]) save(w io.Writer) error {
	if st.closed.Load() {
		return ErrClosed
	}
	coder, err := snapshot.NewCoder[K, V](st.cfg.Codec)
	if err != nil {
		return err
	}
	out, err := snapshot.NewWriter(w, coder.Header())
	if err != nil {
		return err
	}
	st.clock.Align()
	for e := range st.pinnedFirst(coder) {
		if st.clock.Reached(st.dueAt(&e.attrs)) {
			continue
		}
		record := st.recordOf(&e.attrs)
		if err := coder.Encode(&record, &e.key, &e.value); err != nil {
			return err
		}
		if err := out.Write(&record); err != nil {
			return err
		}
	}
	if st.closed.Load() { // what Close left of the cache must not pass for a whole snapshot
		return ErrClosed
	}
	return out.Close()
}

// recordOf and attrsFrom translate between an entry's attrs and a snapshot's record.

func (t *timing) recordOf(a *attrs) snapshot.Record {
	record := snapshot.Record{Deadline: t.clock.Time(a.deadline), OwnLife: a.ownLife, Pinned: a.pinned, Tags: a.tags, Cost: a.cost}
	if a.sliding {
		record.Slide = t.periodOf(a.ttl)
	} else {
		record.TTL = a.ttl
	}
	if a.notAfter != 0 {
		record.NotAfter = t.clock.Time(a.notAfter)
	}
	if a.reloadAt != 0 && t.refreshBefore != 0 {
		record.ReloadAt = t.clock.Time(a.reloadAt)
	}
	return record
}

func (t *timing) attrsFrom(record *snapshot.Record) attrs {
	a := attrs{deadline: never, ttl: record.TTL, ownLife: record.OwnLife, cost: record.Cost, pinned: record.Pinned, tags: tags.Normalize(record.Tags)}
	if record.Slide > 0 {
		t.slideBy(&a, record.Slide)
	}
	if !record.NotAfter.IsZero() {
		a.notAfter = max(1, t.clock.At(record.NotAfter))
	}
	if !record.Deadline.IsZero() {
		a.deadline = t.clock.At(record.Deadline)
	}
	if !record.ReloadAt.IsZero() {
		a.reloadAt = max(1, t.clock.At(record.ReloadAt))
	}

	m, deadline := moment{timing: t}, a.deadline
	if !a.ownLife && t.defaultTTL != Forever {
		// What this cache could have given stays as it is, so that a restart draws no new jitter.
		life, longest := t.jittered(t.defaultTTL), t.longestTTL()
		if deadline > clock.Add(m.time(), longest) {
			deadline = clock.Add(m.time(), life)
		}
		if record.Slide > longest {
			t.slideBy(&a, life)
		}
	}
	m.setDeadline(&a, deadline)
	return a
}

// pinnedFirst yields the entries in two walks. It remembers the keys of the first, since a key may gain
// or lose its pin before the second, and prefetches for the coder in the second, which has most entries.
func (st *storage[K, V]) pinnedFirst(coder *snapshot.Coder[K, V]) iter.Seq[*entry[K, V]] {
	const prefetched = 256 // entries, which fit the processor's cache
	add := func(entries []entry[K, V], s *shard[K, V], slot table.Slot[K, V]) []entry[K, V] {
		return append(entries, entry[K, V]{slot.Key(), slot.Value(), s.attrsOf(slot)})
	}
	addPinned := func(entries []entry[K, V], s *shard[K, V], slot table.Slot[K, V]) []entry[K, V] {
		if !isPinned(slot) {
			return entries
		}
		return add(entries, s, slot)
	}

	return func(yield func(*entry[K, V]) bool) {
		pinned := map[K]bool{}
		if st.capacity.protected.Entries.Load() > 0 {
			for entries := range walk(st, addPinned) {
				for i := range entries {
					pinned[entries[i].key] = true
					if !yield(&entries[i]) {
						return
					}
				}
			}
		}
		for entries := range walk(st, add) {
			for batch := range slices.Chunk(entries, prefetched) {
				for i := range batch {
					coder.Prefetch(&batch[i].key, &batch[i].value)
				}
				for i := range batch {
					if !pinned[batch[i].key] && !yield(&batch[i]) {
						return
					}
				}
			}
		}
	}
}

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
	ch.attrs, ch.by, ch.guard = st.attrsFrom(record), byLoad, r
	if st.clock.Reached(st.dueAt(&ch.attrs)) {
		return nil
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
	if s.within(s.values.Find(hash, key), s.retention) || s.remembered(hash, key).notFound || s.flights.Get(key) != nil {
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
