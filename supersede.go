package defter

import (
	"slices"

	"github.com/defter/defter/internal/tags"
)

// An operation that runs user code between reading and writing must not undo what was written meanwhile.
// It leaves one of these in the shard, and every write calls supersede to mark them:
//
//   - a load, its flight, which has a claim;
//   - Update, DeleteIf and WriteThrough, a watch on their key;
//   - Restore and DeleteFunc, a journal of all keys.

// A claim is the right of a load or a save to store its result when it ends. A write to its key takes
// it away, and so does the invalidation of a tag that the result carries.
type claim[K comparable, V any] struct {
	superseded bool // guarded by the shard's lock

	// Used only by whoever ends the operation.
	anyTags    bool // the result might have carried any tag
	log        *tags.Log
	unread     tags.Cursor
	tags       []uint64 // of the result, as the log has them
	outdatedAt uint64   // the log's position after the invalidation that hit the result, or 0
}

func newClaim[K comparable, V any](log *tags.Log) claim[K, V] {
	return claim[K, V]{log: log, unread: log.Cursor()}
}

// carries names the result's tags. It reads the log so far, which leaves little to do under the lock.
func (cl *claim[K, V]) carries(names []string) {
	for _, name := range names {
		cl.tags = append(cl.tags, cl.log.Hash(name))
	}
	cl.readLog()
}

func (cl *claim[K, V]) allows(*shard[K, V], uint64, K) bool {
	cl.readLog()
	return !cl.superseded && cl.outdatedAt == 0
}

// readLog takes a part that the log no longer has for an invalidation of every tag.
func (cl *claim[K, V]) readLog() {
	if len(cl.tags) == 0 && !cl.anyTags {
		return
	}
	reachedEnd := cl.log.Read(&cl.unread, func(hash uint64) bool { return cl.anyTags || slices.Contains(cl.tags, hash) })
	if !reachedEnd {
		cl.outdatedAt = cl.unread.Position() + 1
	}
}

// close lets go of the log, which a loader that never returns would otherwise hold on to.
func (cl *claim[K, V]) close() { cl.unread = tags.Cursor{} }

// A watch follows one key, for the updaters and WriteThroughs that are under way on it. The shard's lock
// guards it.
type watch[K comparable, V any] struct {
	key   K
	users int

	version    uint64        // counts the changes of the value
	starving   int           // updaters for whom other writers must wait
	updateTurn chan struct{} // full during a turn

	saveTurn chan struct{} // the same, among WriteThroughs
	save     claim[K, V]   // of the one whose turn it is
}

// startWatch and endWatch need s.mu.

func (s *shard[K, V]) startWatch(key K) *watch[K, V] {
	w := s.watches.Get(key)
	if w == nil {
		w = &watch[K, V]{key: key}
		s.watches.Add(&w.key, w)
	}
	w.users++
	return w
}

func (s *shard[K, V]) endWatch(key K, w *watch[K, V]) {
	w.users--
	if w.users == 0 {
		s.watches.Remove(key)
	}
}

// A journal remembers the keys of a shard that are written. A key that is deleted, or set and then
// evicted, leaves no other trace. The shard's lock guards it.
type journal[K comparable] struct {
	written map[K]bool // nil after giveUp, when any key may have been written
	limit   int        // so that a stalled operation cannot gather keys for ever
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

func (j *journal[K]) has(key K) bool { return j.written == nil || j.written[key] }

func (j *journal[K]) note(key K) {
	if j.written == nil {
		return
	}
	j.written[key] = true
	if len(j.written) > j.limit {
		j.giveUp()
	}
}

func (j *journal[K]) giveUp() { j.written = nil }

// startJournal needs s.mu.
func (s *shard[K, V]) startJournal(limit int, kind journalKind) *journal[K] {
	j := &journal[K]{written: map[K]bool{}, limit: limit, kind: kind}
	s.journals = append(s.journals, j)
	return j
}

func (s *shard[K, V]) endJournal(j *journal[K]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.journals = slices.DeleteFunc(s.journals, func(other *journal[K]) bool { return other == j })
}

// supersede tells the operations under way on the key of a change that is being made. It needs s.mu.
func (s *shard[K, V]) supersede(key K, by origin, op op) {
	if f := s.flights.Get(key); f != nil {
		f.superseded = true
		s.flights.Remove(key)
	}
	if w := s.watches.Get(key); w != nil {
		w.save.superseded = w.save.superseded || by == byWrite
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

// supersedeAll supersedes every load, save and Restore, and forgets the negative entries. It needs s.mu.
func (s *shard[K, V]) supersedeAll(m *mutation[K, V]) {
	for key, f := range s.flights.All {
		f.superseded = true
		s.flights.Remove(key)
	}
	for _, w := range s.watches.All {
		w.save.superseded = true
	}
	for _, j := range s.journals {
		if j.kind == ofWrites {
			j.giveUp()
		}
	}
	s.forgetAll(m)
}

func (st *storage[K, V]) supersedeAll() {
	m := st.newMutation()
	st.eachShard(func(s *shard[K, V]) { s.supersedeAll(&m) })
	m.finish()
}
