package defter

import (
	"time"
	"unsafe"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/list"
	"github.com/defter/defter/internal/table"
)

// A change is what a caller wants done to one key. It is built with no lock held, since building it
// may run user code, and then handed to mutation.apply.
type change[K comparable, V any] struct {
	entry[K, V] // for opStore; a negative entry takes its deadline, bytes and tags from here too
	hash        uint64
	op          op
	by          origin

	// When to do it.
	only    presence
	guard   guard[K, V]  // if set, only while it allows
	watch   *watch[K, V] // if set, only while it is at version
	version uint64
	turn    chan struct{} // the key's turn, if the caller has it

	touchTTL     time.Duration // for byTouch
	keepAttrs    bool          // a live entry's attrs take the place of these, but for bytes
	freeRoomOnly bool          // evict nothing for it
	failure      failure       // if its err is set, remember it as a negative entry

	// What came of it.
	applied bool  // its conditions held
	wasLive bool  // and the key had a live value
	err     error // ErrClosed, or why the value was refused
}

func newChange[K comparable, V any](hash uint64, key K) change[K, V] {
	return change[K, V]{entry: entry[K, V]{key: key}, hash: hash}
}

// An op is what a change does to the key's value.
type op uint8

const (
	opNone op = iota
	opStore
	opDelete
)

// An origin decides what a change supersedes.
type origin uint8

const (
	byWrite origin = iota // the key's load and its save
	bySave                // the key's load
	byLoad                // the key's load, if there is one; it is no write, but a load or a Restore
	byTouch               // nothing; it stores the value that is there, with a new TTL
)

// A presence is a condition on the key's entry.
type presence uint8

const (
	always presence = iota
	ifLive
	ifNotLive
	ifHeld // live or not
	ifNotHeld
)

// A guard turns away the change of a slow operation that later news has overtaken.
type guard[K comparable, V any] interface {
	// allows runs under the shard's lock.
	allows(s *shard[K, V], hash uint64, key K) bool
}

// store makes ch store the value. It may run user code.
func (r *rules[K, V]) store(ch *change[K, V], value V) {
	ch.op, ch.value = opStore, value
	if r.sizer != nil {
		r.weigh(ch)
	}
}

// refuse turns a change that cannot be stored into one that removes the value it has outdated.
func (ch *change[K, V]) refuse(err error) { ch.op, ch.err = opDelete, err }

// A mutation is the one path by which entries change. It decides and acts under a shard's lock,
// holding one lock at a time, and keeps the callbacks for finish, which runs them under none.
type mutation[K comparable, V any] struct {
	st *storage[K, V]
	moment
	room         budget.Reservation
	negativeRoom budget.Reservation
	keepsRoom    bool  // it has set capacity.awaited
	waits        int32 // the shards that it has searched in vain since it last yielded
	removals     list.Queue[removal[K, V]]
}

func (st *storage[K, V]) newMutation() mutation[K, V] {
	return mutation[K, V]{st: st, moment: moment{timing: &st.timing}}
}

// mutate applies one change, and runs its callbacks.
func (st *storage[K, V]) mutate(ch *change[K, V]) {
	m := st.newMutation()
	m.apply(ch)
	m.finish()
}

// A blocker is why a change cannot be made yet.
type blocker uint8

const (
	unblocked      blocker = iota
	noRoom                 // something must be evicted
	noPlace                // the same; best in the key's segment, which is full and has no room to grow
	noNegativeRoom         // a negative entry must be evicted
	noVictims              // evicting all that may be evicted would not be enough
	lockHeldLong           // it has evicted enough for one hold of the lock
	notItsTurn             // an Update of the key goes first
)

// apply makes the change, refuses it, or finds that its conditions do not hold.
func (m *mutation[K, V]) apply(ch *change[K, V]) {
	s := m.st.shardOf(ch.hash)
	s.mu.Lock()
	why := m.try(s, ch)
	s.mu.Unlock()
	if why != unblocked {
		m.applyBlocked(s, ch, why)
	}
}

func (m *mutation[K, V]) applyBlocked(s *shard[K, V], ch *change[K, V], why blocker) {
	for why != unblocked {
		switch {
		case why == notItsTurn:
			m.applyInTurn(s, ch)
			return
		case ch.freeRoomOnly:
			return
		case why != lockHeldLong:
			m.makeRoomElsewhere(ch, why)
		}
		s.mu.Lock()
		why = m.try(s, ch)
		s.mu.Unlock()
	}
}

// try is apply for as far as it can go within the shard. It needs s.mu.
func (m *mutation[K, V]) try(s *shard[K, V], ch *change[K, V]) blocker {
	if m.st.closed.Load() && (ch.op == opStore || ch.failure.err != nil || ch.err != nil) {
		ch.err = ErrClosed
		return unblocked
	}
	old := s.values.Find(ch.hash, ch.key)
	if ch.only != always || ch.guard != nil {
		if !m.allows(s, ch, old) {
			return unblocked
		}
		m.inherit(s, ch, old)
	}
	if s.watches.Len() > 0 && s.awaitedTurn(ch) != nil {
		return notItsTurn
	}
	mayGrow := ch.op == opStore && (!old.Found() || s.sizer != nil) && !m.reached(s.dueAt(&ch.attrs))
	if mayGrow || ch.failure.err != nil {
		s.values.PrefetchInsert(ch.hash)
		var why blocker
		old, why = m.makeRoom(s, ch, old)
		if why != unblocked {
			return why
		}
	}
	m.commit(s, ch, old)
	return unblocked
}

// allows checks a change's conditions.
func (m *mutation[K, V]) allows(s *shard[K, V], ch *change[K, V], old table.Slot[K, V]) bool {
	if ch.guard != nil && !ch.guard.allows(s, ch.hash, ch.key) || ch.watch != nil && ch.watch.version != ch.version {
		return false
	}
	switch ch.only {
	case always:
		return true
	case ifHeld, ifNotHeld:
		return old.Found() == (ch.only == ifHeld)
	}

	m.now = 0 // only a reading taken under the lock agrees with what readers have seen
	live := old.Found() && !m.reached(deadlineOf(old))
	return live == (ch.only == ifLive)
}

// inherit completes a change that depends on the live entry.
func (m *mutation[K, V]) inherit(s *shard[K, V], ch *change[K, V], old table.Slot[K, V]) {
	switch {
	case ch.by == byTouch:
		ch.value, ch.attrs = old.Value(), s.attrsOf(old)
		m.startLife(&ch.attrs, ch.touchTTL, ch.sliding)
	case ch.keepAttrs:
		bytes := ch.bytes
		ch.attrs = s.attrsOf(old)
		ch.bytes = bytes
	}
}

// commit makes a change whose conditions hold, and whose room is reserved. It needs s.mu.
func (m *mutation[K, V]) commit(s *shard[K, V], ch *change[K, V], old table.Slot[K, V]) {
	ch.applied, ch.wasLive = true, old.Found() && !m.reached(deadlineOf(old))
	if ch.by != byTouch {
		if s.flights.Len()+s.watches.Len()+len(s.journals) > 0 {
			s.supersede(ch.key, ch.by, ch.op)
		}
		if n := s.negatives.Load(); n != nil && (ch.op != opNone || ch.failure.err != nil) {
			m.bookNegatives(n.forget(ch.hash, ch.key))
		}
	}

	switch ch.op {
	case opStore:
		m.commitStore(s, ch, old)
	case opDelete:
		m.commitDelete(s, ch, old)
	case opNone:
		if old.Found() && ch.reloadAt != 0 {
			s.values.SetAttr(old, reloadColumn, ch.reloadAt)
		}
	}
	if ch.failure.err != nil {
		if s.sizer != nil {
			s.sizer.key.CopyStrings(unsafe.Pointer(&ch.key))
		}
		s.remember(m, ch)
	}
}

func (m *mutation[K, V]) commitStore(s *shard[K, V], ch *change[K, V], old table.Slot[K, V]) {
	if s.forecast != nil {
		s.forecast.stored(ch.hash, &ch.attrs)
	}
	if old.Found() && ch.by != byTouch && (!ch.wasLive || s.cfg.OnRemove != nil) {
		m.report(s, old, Replaced)
	}
	switch {
	case m.reached(s.dueAt(&ch.attrs)):
		if old.Found() {
			s.remove(m, old)
		}
		s.counts.expirations++
		m.queue(ch.key, ch.value, Expired)
	case old.Found():
		s.overwrite(m, ch, old)
	default:
		s.insert(m, ch)
	}
}

func (m *mutation[K, V]) commitDelete(s *shard[K, V], ch *change[K, V], old table.Slot[K, V]) {
	switch {
	case s.forecast == nil:
	case ch.err == ErrFull: //nolint:errorlint // it is never wrapped
		s.forecast.stored(ch.hash, &ch.attrs) // a larger cache may have had room
	default:
		s.forecast.deleted(ch.hash)
	}
	if ch.err != nil {
		s.counts.rejections++
	}
	// A caller who is told that a write failed may count on a protected value's being there.
	kept := ch.err != nil && ch.by == byWrite && ch.wasLive && !old.Candidate()
	if old.Found() && !kept {
		m.report(s, old, Deleted)
		s.remove(m, old)
	}
}

// inPieces does long work with short holds of each lock. It calls step under the lock of each shard, and
// again with the position that it returned, until that is zero. The shards take turns, so that those
// who wait for one lock get it between two steps.
func inPieces[K comparable, V any, P comparable](m *mutation[K, V], step func(s *shard[K, V], position P) (next P)) {
	type piece struct {
		shard    *shard[K, V]
		position P
	}
	var zero P
	var queue []piece
	do := func(p piece) {
		p.shard.mu.Lock()
		p.position = step(p.shard, p.position)
		p.shard.mu.Unlock()
		m.refund()
		if p.position != zero {
			queue = append(queue, p)
		}
	}
	for s := range m.st.shardsFrom(0) {
		do(piece{shard: s})
	}
	for ; len(queue) > 0; queue = queue[1:] {
		do(queue[0])
	}
}

// A removal is a value that has left, and whose OnRemove is still to run.
type removal[K comparable, V any] struct {
	key   K
	value V
	cause Cause
}

// report counts a value that is about to leave, and queues its callback. It needs s.mu.
func (m *mutation[K, V]) report(s *shard[K, V], slot table.Slot[K, V], cause Cause) {
	if m.reached(deadlineOf(slot)) {
		cause = Expired
		s.counts.expirations++
	} else if cause == Evicted {
		s.counts.evictions++
	}
	if s.cfg.OnRemove != nil {
		m.queue(slot.Key(), slot.Value(), cause)
	}
}

func (m *mutation[K, V]) queue(key K, value V, cause Cause) {
	if m.st.cfg.OnRemove != nil {
		m.removals.Push(removal[K, V]{key, value, cause})
	}
}

// finish ends the mutation. A panic in OnRemove reaches the caller, once the rest have run.
func (m *mutation[K, V]) finish() {
	m.refund()
	if !m.removals.Empty() {
		m.notify()
	}
}

func (m *mutation[K, V]) notify() {
	defer m.finishUnattended()
	for !m.removals.Empty() {
		m.notifyNext()
	}
}

// finishUnattended is finish where a panic has no caller to reach.
func (m *mutation[K, V]) finishUnattended() {
	m.refund()
	if m.removals.Empty() {
		return
	}
	defer m.finishUnattended() // in case of runtime.Goexit
	for !m.removals.Empty() {
		func() {
			defer logPanic("OnRemove")
			m.notifyNext()
		}()
	}
}

func (m *mutation[K, V]) notifyNext() {
	r := m.removals.Pop()
	m.st.cfg.OnRemove(r.key, r.value, r.cause)
}
