package defter

import (
	"slices"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/registry"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
)

// An operation that runs user code between reading and writing must not undo what was written meanwhile.
// It leaves one of these in the shard, and every write marks them:
//
//   - a load, its flight;
//   - Update, DeleteIf and WriteThrough, a watch on their key;
//   - Restore and DeleteFunc, a journal of all keys.

// A tagCheck tells a load or a save whether a tag that its result carries was invalidated while it ran. Only whoever
// ends the operation uses it.
type tagCheck struct {
	log        *tags.Log
	unread     tags.Cursor
	tags       []uint64 // of the result, as the log has them
	anyTags    bool     // the result might have carried any tag
	outdatedAt uint64   // the log's position after the invalidation that hit the result, or 0
}

func (st *storage) newTagCheck() tagCheck {
	return tagCheck{log: &st.tagLog, unread: st.tagLog.Cursor()}
}

// carries names the result's tags. It reads the log so far, which leaves little to do under the lock.
func (c *tagCheck) carries(names []string) {
	for _, name := range names {
		c.tags = append(c.tags, c.log.Hash(name))
	}
	c.readLog()
}

func (c *tagCheck) passes() bool {
	c.readLog()
	return c.outdatedAt == 0
}

// readLog takes a part that the log no longer has for an invalidation of every tag.
func (c *tagCheck) readLog() {
	if len(c.tags) == 0 && !c.anyTags {
		return
	}
	reachedEnd := c.log.Read(&c.unread, func(hash uint64) bool { return c.anyTags || slices.Contains(c.tags, hash) })
	if !reachedEnd {
		c.outdatedAt = c.unread.Position() + 1
	}
}

// close lets go of the log, which a loader that never returns would otherwise hold on to.
func (c *tagCheck) close() { c.unread = tags.Cursor{} }

// A watch follows one key, for the updaters and WriteThroughs that are under way on it. The shard's lock
// guards it.
type watch struct {
	registry.Entry
	users int

	version    uint64        // counts the changes of the value
	starving   int           // updaters for whom other writers must wait
	updateTurn chan struct{} // full during a turn

	saveTurn       chan struct{} // the same, among WriteThroughs
	saveTags       tagCheck      // of the one whose turn it is
	saveSuperseded bool
}

// allowsLocked makes a watch the guard of its save.
func (w *watch) allowsLocked(*shard, erased.Key) bool {
	return w.saveTags.passes() && !w.saveSuperseded
}

// watchLocked returns nil for a key that has none.
func (s *shard) watchLocked(key erased.Key) *watch {
	w, _ := s.watches.Get(s.st.keys, key).(*watch)
	return w
}

func (s *shard) startWatchLocked(key erased.Key) *watch {
	w := s.watchLocked(key)
	if w == nil {
		w = s.st.adapter.newWatch()
		w.Key.Hash = key.Hash
		s.st.keys.Copy(w.Key.Ptr, key.Ptr)
		s.watches.Add(&w.Entry, w)
	}
	w.users++
	return w
}

func (s *shard) endWatchLocked(w *watch) {
	w.users--
	if w.users == 0 {
		s.watches.Remove(&w.Entry)
	}
}

// awaitedTurnLocked returns the turn that the change must wait for, or nil.
func (s *shard) awaitedTurnLocked(ch *change, key erased.Key) chan struct{} {
	w := s.watchLocked(key)
	if w == nil || w.starving == 0 || w.updateTurn == ch.turn || ch.op == opNone || ch.by == byTouch {
		return nil
	}
	return w.updateTurn
}

// A journal remembers the keys of a shard that are written. A key that is deleted, or set and then
// evicted, leaves no other trace. The shard's lock guards it.
type journal struct {
	written table.Set
	gaveUp  bool // any key may have been written
	limit   int  // so that a stalled operation cannot gather keys for ever
	kind    journalKind
}

type journalKind uint8

const (
	ofWrites journalKind = iota // sets and deletes, which outdate a snapshot; a load does not
	ofValues                    // whatever stores a value, which outdates a copy of the one before
)

func (k journalKind) covers(by origin, op op) bool {
	if k == ofValues {
		return op == opStore
	}
	return by != byLoad
}

// allowsLocked makes a journal the guard of a key that must not be in it.
func (j *journal) allowsLocked(_ *shard, key erased.Key) bool {
	return !j.gaveUp && !j.written.Has(key)
}

func (j *journal) note(key erased.Key) {
	if j.gaveUp {
		return
	}
	j.written.Add(key)
	if j.written.Len() > j.limit {
		j.giveUp()
	}
}

func (j *journal) giveUp() { j.written, j.gaveUp = table.Set{}, true }

func (s *shard) startJournalLocked(limit int, kind journalKind) *journal {
	j := &journal{written: s.st.setConfig.NewSet(), limit: limit, kind: kind}
	s.journals = append(s.journals, j)
	return j
}

func (s *shard) endJournal(j *journal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.journals = slices.DeleteFunc(s.journals, func(other *journal) bool { return other == j })
}

// isWatchedLocked reports whether any operation that a write may supersede is under way.
func (s *shard) isWatchedLocked() bool { return s.flights.Len()+s.watches.Len()+len(s.journals) > 0 }

// supersedeLocked tells the operations under way on the key of a change that is being made.
func (s *shard) supersedeLocked(key erased.Key, by origin, op op) {
	if l := s.loadLocked(key); l != nil {
		l.replaced = op != opDelete
		s.flights.Remove(&l.Flight)
	}
	if w := s.watchLocked(key); w != nil {
		w.saveSuperseded = w.saveSuperseded || by == byWrite
		if op == opStore {
			w.version++ // that a value has left is plain to see
		}
	}
	for _, j := range s.journals {
		if j.kind.covers(by, op) {
			j.note(key)
		}
	}
}

// supersedeAllLocked supersedes every load, save and Restore, and forgets the negative entries.
func (s *shard) supersedeAllLocked(m *mutation) {
	s.flights.SupersedeAll()
	for e := range s.watches.All {
		e.Owner().(*watch).saveSuperseded = true
	}
	for _, j := range s.journals {
		if j.kind == ofWrites {
			j.giveUp()
		}
	}
	s.forgetAllLocked(m)
}

func (st *storage) supersedeAll() {
	m := st.newMutation()
	st.eachShard(func(s *shard) { s.supersedeAllLocked(&m) })
	m.finish()
}
