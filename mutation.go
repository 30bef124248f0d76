package defter

import (
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// A change is what a caller wants done to one key. It is built with no lock held, since building it
// may run user code, and then handed to mutation.apply.
//
// The key and the value go beside it. Were they in it, the compiler would move them to the heap with the rest of
// what it points to.
type change struct {
	attrs // for opStore; a negative entry and a pause of reloads take theirs from here too
	op    op
	by    origin

	// When to do it.
	only      presence
	guard     guard  // if set, only while it allows
	watch     *watch // if set, only while it is at version
	version   uint64
	turn      chan struct{} // the key's turn, if the caller has it
	touchTTL  time.Duration // for byTouch
	keepAttrs bool          // a live entry's attrs take the place of these, but for bytes

	freeRoomOnly bool    // evict nothing for it
	failure      failure // if its err is set, remember it as a negative entry

	// What came of it.
	applied bool  // its conditions held
	wasLive bool  // and the key had a live value
	err     error // ErrClosed, or why the value was refused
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
)

// A guard turns away the change of a slow operation that later news has overtaken.
type guard interface {
	// allowsLocked is lent the key.
	allowsLocked(s *shard, key erased.Key) bool
}

// refuse turns a change that cannot be stored into one that removes the value it has outdated.
func (ch *change) refuse(err error) { ch.op, ch.err = opDelete, err }

// A mutation is the one path by which entries change. It decides and acts under a shard's lock,
// holding one lock at a time, and keeps the callbacks for finish, which runs them under none.
type mutation struct {
	moment
	room         budget.Reservation
	negativeRoom budget.Reservation
	keepsRoom    bool      // it has set capacity.awaited
	waits        int32     // the shards that it has searched in vain since it last yielded
	removals     *removals // nil if there are none
}

func (st *storage) newMutation() mutation { return mutation{moment: moment{st: st}} }

// mutate applies one change, and runs its callbacks.
func (st *storage) mutate(ch *change, key erased.Key, value erased.Ptr) {
	m := st.newMutation()
	m.apply(ch, key, value)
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

// apply makes the change, refuses it, or finds that its conditions do not hold. Only opStore needs a value. For
// byTouch that is any variable.
func (m *mutation) apply(ch *change, key erased.Key, value erased.Ptr) {
	s := m.st.shardOf(key.Hash)
	for {
		s.mu.Lock()
		why := m.tryLocked(s, ch, key, value)
		s.mu.Unlock()
		switch {
		case why == unblocked:
			return
		case why == notItsTurn:
			m.applyInTurn(s, ch, key, value)
			return
		case ch.freeRoomOnly:
			return
		case why != lockHeldLong:
			m.makeRoomElsewhere(ch, key, why)
		}
	}
}

// applyInTurn is apply for a change that must wait for an updater.
func (m *mutation) applyInTurn(s *shard, ch *change, key erased.Key, value erased.Ptr) {
	m.refund()
	s.mu.Lock()
	turn := s.awaitedTurnLocked(ch, key)
	s.mu.Unlock()
	if turn != nil {
		turn <- struct{}{}
		defer func() { <-turn }()
		ch.turn, m.now = turn, 0
	}
	m.apply(ch, key, value)
}

// tryLocked is apply for as far as it can go within the shard.
func (m *mutation) tryLocked(s *shard, ch *change, key erased.Key, value erased.Ptr) blocker {
	if m.st.closed.Load() && (ch.op == opStore || ch.failure.err != nil || ch.err != nil) {
		ch.err = ErrClosed
		return unblocked
	}
	old := s.values.Find(key)
	if ch.only != always || ch.guard != nil {
		if !m.allowsLocked(s, ch, key, old) {
			return unblocked
		}
		m.inheritLocked(s, ch, value, old)
	}
	if s.watches.Len() > 0 && s.awaitedTurnLocked(ch, key) != nil {
		return notItsTurn
	}
	mayGrow := ch.op == opStore && (!old.Found() || m.st.sizer != nil) && !m.reached(m.st.dueAt(&ch.attrs))
	if mayGrow || ch.failure.err != nil {
		if !old.Found() {
			s.values.PrefetchInsert(key.Hash)
		}
		var why blocker
		old, why = m.makeRoomLocked(s, ch, key, old)
		if why != unblocked {
			return why
		}
	}
	m.commitLocked(s, ch, key, value, old)
	return unblocked
}

// allowsLocked checks a change's conditions.
func (m *mutation) allowsLocked(s *shard, ch *change, key erased.Key, old table.Slot) bool {
	if ch.guard != nil && !ch.guard.allowsLocked(s, key.Lend()) || ch.watch != nil && ch.watch.version != ch.version {
		return false
	}
	switch ch.only {
	case always:
		return true
	case ifHeld:
		return old.Found()
	}

	m.now = 0 // only a reading taken under the lock agrees with what readers have seen
	live := old.Found() && !m.reached(deadlineOf(old))
	return live == (ch.only == ifLive)
}

// inheritLocked completes a change that depends on the live entry.
func (m *mutation) inheritLocked(s *shard, ch *change, value erased.Ptr, old table.Slot) {
	switch {
	case ch.by == byTouch:
		old.CopyValue(value)
		ch.attrs = s.attrsLocked(old)
		m.startLife(&ch.attrs, ch.touchTTL, ch.sliding)
	case ch.keepAttrs:
		bytes := ch.bytes
		ch.attrs = s.attrsLocked(old)
		ch.weight = m.st.keptWeight(ch.weight)
		if ch.weight == 0 {
			ch.bytes = bytes
		}
	}
}

// commitLocked makes a change whose conditions hold, and whose room is reserved.
func (m *mutation) commitLocked(s *shard, ch *change, key erased.Key, value erased.Ptr, old table.Slot) {
	ch.applied, ch.wasLive = true, old.Found() && !m.reached(deadlineOf(old))
	if ch.by != byTouch {
		if s.isWatchedLocked() {
			s.supersedeLocked(key, ch.by, ch.op)
		}
		if n := s.negatives.Load(); n != nil && (ch.op != opNone || ch.failure.err != nil) {
			m.bookNegatives(n.forgetLocked(key))
		}
	}

	switch ch.op {
	case opStore:
		m.storeLocked(s, ch, key, value, old)
	case opDelete:
		m.deleteLocked(s, ch, key.Hash, old)
	case opNone:
		if ch.reloadAt != 0 {
			s.pauseReloadsLocked(key, old, ch.reloadAt)
		}
	}
	if ch.failure.err != nil {
		s.rememberLocked(m, ch, key)
	}
}

func (m *mutation) storeLocked(s *shard, ch *change, key erased.Key, value erased.Ptr, old table.Slot) {
	st := m.st
	if st.forecast != nil {
		st.forecast.stored(key.Hash, &ch.attrs)
	}
	if old.Found() && ch.by != byTouch && (!ch.wasLive || st.cfg.hasOnRemove) {
		m.reportLocked(s, old, Replaced)
	}
	switch {
	case m.reached(st.dueAt(&ch.attrs)):
		if old.Found() {
			s.removeLocked(m, old)
		}
		s.counts.expirations++
		m.queueValue(key.Ptr, value, Expired)
	case old.Found():
		s.overwriteLocked(m, ch, key, value, old)
	default:
		s.insertLocked(m, ch, key, value)
	}
}

func (m *mutation) deleteLocked(s *shard, ch *change, hash uint64, old table.Slot) {
	switch f := m.st.forecast; {
	case f == nil:
	case ch.err == ErrFull: //nolint:errorlint // it is never wrapped
		f.stored(hash, &ch.attrs) // a larger cache may have had room
	default:
		f.deleted(hash)
	}
	if ch.err != nil {
		s.counts.rejections++
	}
	// A caller who is told that a write failed may count on a protected value's being there.
	kept := ch.err != nil && ch.by == byWrite && ch.wasLive && !old.Candidate()
	if old.Found() && !kept {
		m.reportLocked(s, old, Deleted)
		s.removeLocked(m, old)
	}
}

// inPieces does long work with short holds of each lock. It calls step under the lock of each shard, and
// again with the position that it returned, until that is zero. The shards take turns, so that those
// who wait for one lock get it between two steps.
func (m *mutation) inPieces(step func(s *shard, position uint64) (next uint64)) {
	type piece struct {
		shard    *shard
		position uint64
	}
	var queue []piece
	do := func(p piece) {
		p.shard.mu.Lock()
		p.position = step(p.shard, p.position)
		p.shard.mu.Unlock()
		m.refund()
		if p.position != 0 {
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
