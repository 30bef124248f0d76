package defter

import (
	"fmt"
	"io"
	"iter"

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
// or remembered as not found. It undoes no write, Delete or InvalidateTag made while it runs; Clear,
// DeleteFunc, or writes to over a million keys, stop it with an error.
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
	for e := range c.pinnedFirst(coder) {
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
// its pin before the second, and prefetches for the coder in the second, which has most entries.
func (c *Cache[K, V]) pinnedFirst(coder *snapshot.Coder[K, V]) iter.Seq[*entry[K, V]] {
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
		for batch := range c.heldBatches() {
			for _, e := range batch {
				coder.Prefetch(&e.Key, &e.Value)
			}
			for _, e := range batch {
				if !pinned[e.Key] && !yield(e) {
					return
				}
			}
		}
	}
}
