package defter

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"slices"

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
// are absolute, so the time since Save counts. It skips a key that is present, being loaded or saved,
// or remembered as not found. It undoes no write, Delete or InvalidateTag made while it runs; Clear,
// DeleteFunc, or more writes or invalidations than it can remember, stop it with an error.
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

func (r *rules[K, V]) recordOf(a *attrs) snapshot.Record {
	record := snapshot.Record{Deadline: r.clock.Time(a.deadline), Pinned: a.pinned, Tags: a.tags, Cost: a.cost}
	if a.sliding {
		record.Slide = r.periodOf(a.ttl)
	} else {
		record.TTL = a.ttl
	}
	if a.notAfter != 0 {
		record.NotAfter = r.clock.Time(a.notAfter)
	}
	return record
}

func (r *rules[K, V]) attrsFrom(record *snapshot.Record) attrs {
	a := attrs{deadline: never, cost: record.Cost, sliding: record.Slide > 0, pinned: record.Pinned, tags: tags.Normalize(record.Tags)}
	a.ttl = r.ownTTL(cmp.Or(record.Slide, record.TTL))
	if !record.NotAfter.IsZero() {
		a.notAfter = max(1, r.clock.At(record.NotAfter))
	}
	if !record.Deadline.IsZero() {
		a.deadline = r.clock.At(record.Deadline)
	}
	a.deadline = bounded(a.deadline, a.notAfter)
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
