package defter

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/snapshot"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
)

func (e *engine) saveFile(path string) error {
	return during("saving "+path, snapshot.ReplaceFile(path, e.save))
}

func (e *engine) restoreFile(path string) error {
	return during("restoring "+path, snapshot.ReadFile(path, e.restore))
}

func during(action string, err error) error {
	if err == nil || err == ErrClosed { //nolint:errorlint // every method returns it bare
		return err
	}
	return fmt.Errorf("defter: %s: %w", action, err)
}

func (st *storage) save(w io.Writer) error {
	if st.closed.Load() {
		return ErrClosed
	}
	coder, err := snapshot.NewCoder(st.cfg.codec, st.keys, st.valueConfig.Values)
	if err != nil {
		return err
	}
	out, err := snapshot.NewWriter(w, coder.Header())
	if err != nil {
		return err
	}
	st.clock.Align()
	err = st.pinnedFirst(coder, func(key, value erased.Ptr, a *attrs) error {
		if st.clock.Reached(st.dueAt(a)) {
			return nil
		}
		record := st.recordOf(a)
		if err := coder.Encode(&record, key, value); err != nil {
			return err
		}
		return out.Write(&record)
	})
	if err != nil {
		return err
	}
	if st.closed.Load() { // what Close left of the cache must not pass for a whole snapshot
		return ErrClosed
	}
	return out.Close()
}

// recordOf and attrsFrom translate between an entry's attrs and a snapshot's record.

func (st *storage) recordOf(a *attrs) snapshot.Record {
	record := snapshot.Record{Deadline: st.clock.Time(a.deadline), OwnLife: a.ownLife, Pinned: a.pinned, Tags: a.tags, Cost: a.cost}
	record.RefreshAfter, record.Weight = a.refreshAfter, a.weight
	if a.sliding {
		record.Slide = st.periodOf(a.ttl)
	} else {
		record.TTL = a.ttl
	}
	if a.notAfter != 0 {
		record.NotAfter = st.clock.Time(a.notAfter)
	}
	if a.reloadAt != 0 && (st.refreshes() || a.refreshAfter != 0) {
		record.ReloadAt = st.clock.Time(max(a.reloadAt, -a.reloadAt))
	}
	return record
}

func (st *storage) attrsFrom(record *snapshot.Record) attrs {
	a := attrs{deadline: never, ttl: record.TTL, ownLife: record.OwnLife, cost: record.Cost, pinned: record.Pinned, tags: tags.Normalize(record.Tags)}
	a.refreshAfter = record.RefreshAfter
	if st.sizer != nil {
		a.weight = record.Weight
	}
	if record.Slide > 0 {
		st.slideBy(&a, record.Slide)
	}
	if !record.NotAfter.IsZero() {
		a.notAfter = max(1, st.clock.At(record.NotAfter))
	}
	if !record.Deadline.IsZero() {
		a.deadline = st.clock.At(record.Deadline)
	}
	if !record.ReloadAt.IsZero() {
		a.reloadAt = max(1, st.clock.At(record.ReloadAt))
	}

	m, deadline := moment{st: st}, a.deadline
	if !a.ownLife && st.defaultTTL != Forever {
		// What this cache could have given stays as it is, so that a restart draws no new jitter.
		life, longest := st.jittered(st.defaultTTL), st.longestTTL()
		if deadline > clock.Add(m.time(), longest) {
			deadline = clock.Add(m.time(), life)
		}
		if record.Slide > longest {
			st.slideBy(&a, life)
		}
	}
	m.setDeadline(&a, deadline)
	return a
}

// pinnedFirst calls write for the entries, in two walks. It remembers the keys of the first, since a key may gain
// or lose its pin before the second.
func (st *storage) pinnedFirst(coder *snapshot.Coder, write func(key, value erased.Ptr, a *attrs) error) (err error) {
	const prefetched = 256 // entries, which fit the processor's cache
	copies, pinned := st.newPairs(), st.setConfig.NewSet()
	var attrs []attrs
	for _, onlyPinned := range [...]bool{true, false} {
		if err != nil || onlyPinned && st.capacity.protected.Entries.Load() == 0 {
			continue
		}
		st.walk(func(s *shard, slot table.Slot) {
			if !onlyPinned || isPinned(slot) {
				copies.add(slot)
				attrs = append(attrs, s.attrsLocked(slot))
			}
		}, func() bool {
			for i := 0; i < copies.len() && err == nil; i++ {
				for j := i; i%prefetched == 0 && j < min(i+prefetched, copies.len()); j++ {
					coder.Prefetch(copies.keys.At(j), copies.values.At(j))
				}
				key := copies.keys.At(i)
				if onlyPinned {
					pinned.Add(st.keys.Key(key))
				}
				if onlyPinned || pinned.Len() == 0 || !pinned.Has(st.keys.Key(key)) {
					err = write(key, copies.values.At(i), &attrs[i])
				}
			}
			copies.reset()
			attrs = attrs[:0]
			return err == nil
		})
	}
	return err
}

// maxRemembered is how many written keys, and how many invalidated tags, a Restore keeps track of.
const maxRemembered = 1 << 20

var errOvertaken = errors.New("the rest was outdated by Clear, DeleteFunc, or more writes or invalidations than can be remembered")

// A restoration is one call of Restore. A snapshot is older than anything else that the cache knows,
// so it gives way to all of it.
type restoration struct {
	st    *storage
	coder *snapshot.Coder
	// An exact LRU order is saved oldest first, so a smaller cache has to evict to keep the newest.
	// That is allowed if it has nothing of its own to lose.
	evicts bool

	journals    map[*shard]*journal
	unread      tags.Cursor
	invalidated map[uint64]bool // the tags in the part of the log that has been read
	tags        []string        // of the entry being added

	overtaken bool  // a journal or the log has forgotten something
	refused   int   // protected entries that did not fit
	refusal   error // why the first did not
}

func (st *storage) restore(from io.Reader) error {
	if st.closed.Load() {
		return ErrClosed
	}
	coder, err := snapshot.NewCoder(st.cfg.codec, st.keys, st.valueConfig.Values)
	if err != nil {
		return err
	}
	r := &restoration{
		st:          st,
		coder:       coder,
		evicts:      st.exactOrder() != nil && st.capacity.values() == 0,
		journals:    map[*shard]*journal{},
		unread:      st.tagLog.Cursor(),
		invalidated: map[uint64]bool{},
	}
	st.eachShard(func(s *shard) { r.journals[s] = s.startJournalLocked(maxRemembered/len(st.shards), ofWrites) })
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

func (r *restoration) endJournals() {
	for s, j := range r.journals {
		s.endJournal(j)
	}
}

func (r *restoration) add(record *snapshot.Record) error {
	st := r.st
	key, value, err := r.coder.Decode(record)
	if err != nil {
		return err
	}
	if !st.keys.Valid(key) {
		return ErrInvalidKey
	}
	ch := change{attrs: st.attrsFrom(record), by: byLoad, guard: r}
	if st.clock.Reached(st.dueAt(&ch.attrs)) {
		return nil
	}

	protected := st.protects(&ch.attrs)
	ch.freeRoomOnly = !protected && !r.evicts
	st.store(&ch, key, value)
	if ch.err == nil {
		r.tags = ch.tags
		r.readTagLog() // which leaves little to read under the lock
		st.mutate(&ch, st.keys.Key(key), value)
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

// allowsLocked is false if the cache has, or is about to have, later news of the key.
func (r *restoration) allowsLocked(s *shard, key erased.Key) bool {
	if j := r.journals[s]; !j.allowsLocked(s, key) {
		r.overtaken = r.overtaken || j.gaveUp
		return false
	}
	if s.withinLocked(s.values.Find(key), r.st.retention) || s.remembered(key).notFound || s.loadLocked(key) != nil {
		return false
	}
	if w := s.watchLocked(key); w != nil && w.saveTurn != nil {
		return false
	}
	if len(r.tags) == 0 {
		return true
	}
	readAll := r.readTagLog()
	r.overtaken = r.overtaken || !readAll
	return readAll && !slices.ContainsFunc(r.tags, func(name string) bool { return r.invalidated[r.st.tagLog.Hash(name)] })
}

// readTagLog gathers a set, where a tagCheck would read the whole log again for each entry.
func (r *restoration) readTagLog() (readAll bool) {
	return r.st.tagLog.Read(&r.unread, func(hash uint64) (stop bool) {
		r.invalidated[hash] = true
		return len(r.invalidated) > maxRemembered
	})
}
