package defter

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/snapshot"
)

// Save writes the cache's values to w, with their deadlines, tags, pins and sliding. Every later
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
// are absolute, so the time since Save counts. It skips a key that is present, being loaded or saved,
// or remembered as not found, and an entry whose tag is invalidated while it runs.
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

func (c *Cache[K, V]) save(w io.Writer) error {
	if c.closed.Load() {
		return ErrClosed
	}
	coder, err := snapshot.NewCoder[K, V](c.cfg.Codec)
	if err != nil {
		return err
	}
	out, err := snapshot.NewWriter(w, coder.Header())
	if err != nil {
		return err
	}
	c.clock.Align()
	for e := range c.pinnedFirst() {
		if c.clock.Reached(c.dueOf(e)) {
			continue
		}
		t := traitsOf(e)
		record := snapshot.Record{Deadline: c.clock.Time(t.deadline), Slide: t.slide, Pinned: t.pinned, Tags: t.tags}
		if err := coder.Encode(&record, &e.Key, &e.Value); err != nil {
			return err
		}
		if err := out.Write(&record); err != nil {
			return err
		}
	}
	if c.closed.Load() { // what Close left of the cache must not pass for a whole snapshot
		return ErrClosed
	}
	return out.Close()
}

// pinnedFirst is held, in two walks. It remembers the keys of the first, since a key may gain or lose
// its pin before the second.
func (c *Cache[K, V]) pinnedFirst() iter.Seq[*entry[K, V]] {
	return func(yield func(*entry[K, V]) bool) {
		pinned := map[K]bool{}
		if c.protected.entries.Load() > 0 {
			for e := range c.held() {
				if x := extensionOf(e); x != nil && x.pinned {
					if pinned[e.Key] = true; !yield(e) {
						return
					}
				}
			}
		}
		for e := range c.held() {
			if !pinned[e.Key] && !yield(e) {
				return
			}
		}
	}
}

// A restoration is one call of Restore. A snapshot is older than anything else that the cache knows,
// so it gives way to all of it.
type restoration[K comparable, V any] struct {
	*Cache[K, V]
	coder *snapshot.Coder[K, V]
	// An exact LRU order is saved oldest first, so a smaller cache has to evict to keep the newest.
	// That is allowed if it has nothing of its own to lose.
	evicts bool

	unread      *invalidation   // the rest of the tag log
	invalidated map[string]bool // the tags in the part that has been read

	refused int   // protected entries that did not fit
	refusal error // why the first did not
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
		Cache:       c,
		coder:       coder,
		evicts:      c.exactOrder() != nil && c.Len() == 0,
		unread:      c.tagLog.end.Load(),
		invalidated: map[string]bool{},
	}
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
	key, value, err := r.coder.Decode(record)
	if err != nil {
		return err
	}
	if !validKey(key) {
		return ErrInvalidKey
	}
	t := traits{deadline: never, slide: record.Slide, pinned: record.Pinned, tags: record.Tags}
	if !record.Deadline.IsZero() {
		t.deadline = r.clock.At(record.Deadline)
	}
	ch := change[K, V]{key: key, hash: r.hash(key), by: byLoad, only: ifLive}
	if r.clock.Reached(t.deadline) {
		ch.only = ifHeld // one stale value does not replace another
	}
	if r.clock.Reached(clock.Add(t.deadline, r.retention)) {
		return nil
	}

	protected := t.pinned
	if r.store(&ch, value, &t); ch.err == nil {
		protected = r.protects(ch.value)
		r.apply(&ch, protected || r.evicts)
	} else if !errors.Is(ch.err, ErrTooLarge) {
		return ch.err
	}
	if r.closed.Load() {
		return ErrClosed
	}
	if protected && ch.err != nil {
		r.refused++
		r.refusal = cmp.Or(r.refusal, ch.err)
	}
	return nil
}

// apply is mutation.apply for a change that gives way, and that evicts only if it is told to.
func (r *restoration[K, V]) apply(ch *change[K, V], evict bool) {
	r.readTagLog() // which leaves little to read under the lock
	m := mutation[K, V]{Cache: r.Cache}
	defer m.finish()
	s := r.shardOf(ch.hash)
	for exhausted := false; ; {
		why := none
		s.mu.Lock()
		if !r.outdated(s, ch) {
			why = m.try(s, ch, exhausted)
		}
		s.mu.Unlock()
		if why == none || !evict {
			return
		}
		exhausted = !m.overcome(why, ch)
	}
}

// outdated reports whether the cache has, or is about to have, later news of the key. It needs s.mu.
func (r *restoration[K, V]) outdated(s *shard[K, V], ch *change[K, V]) bool {
	notFound := r.remembered(ch.hash, ch.key) == ErrNotFound //nolint:errorlint // errors.Is could run user code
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
