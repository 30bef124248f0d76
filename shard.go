package defter

import (
	"sync"
	"sync/atomic"

	"github.com/defter/defter/internal/table"
)

// A shard is one lock stripe: everything about the keys whose hashes end in its number. Its fields
// are in the order that gives a hit one cache line to read, and an eviction one other to write.
type shard[K comparable, V any] struct {
	// Written under mu, and read by anyone.
	tick     atomic.Uint32 // a hit on an entry with this stamp is no news to the policy
	absences atomic.Pointer[absences[K]]
	policy   policy[K, V] // fixed by New
	values   table.Table[K, V]

	mu sync.Mutex
	// Guarded by mu.
	evictable int64 // values that the policy may evict
	counts    shardCounts
	tags      *tagIndex[K]
	flights   flights[K, V]
	savers    registry[K, *saver]
	watches   []*watch[K] // one for each Restore under way

	due atomic.Int64 // no later than the next value or absence should be swept; written under mu

	_ [32]byte // makes the size a whole number of lines
}

// isNews reports whether the policy must be told of a hit. It needs no lock.
func (s *shard[K, V]) isNews(cell *table.Cell) bool { return cell.Load().Stamp() != s.tick.Load() }

// A mutation is the one path by which entries change. It decides and acts under a stripe's lock,
// holding one lock at a time, and keeps the callbacks for finish, which runs them under none.
type mutation[K comparable, V any] struct {
	c           *Cache[K, V]
	now         int64 // 0 until it is needed
	roomPurse   purse
	absentPurse purse
	removed     []removal[K, V]
}

// mutate applies one change, and runs its callbacks.
func (c *Cache[K, V]) mutate(ch *change[K, V]) {
	m := mutation[K, V]{c: c}
	m.apply(ch)
	m.finish()
}

// eachShard runs one mutation over all the stripes, calling visit under the lock of each.
func (c *Cache[K, V]) eachShard(visit func(*mutation[K, V], *shard[K, V])) {
	m := mutation[K, V]{c: c}
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		visit(&m, s)
		s.mu.Unlock()
		m.refund()
	}
	m.finish()
}

// An obstacle is why a change cannot be made yet.
type obstacle uint8

const (
	none      obstacle = iota
	noRoom             // something must be evicted
	noShare            // an absence must be evicted
	noVictims          // evicting all that may be evicted would not be enough
	outdated           // making room may have moved or swept the key's entry
)

// apply makes the change, refuses it, or finds that its conditions do not hold.
func (m *mutation[K, V]) apply(ch *change[K, V]) {
	s := m.c.shardOf(ch.hash)
	for exhausted := false; ; {
		s.mu.Lock()
		why := m.try(s, ch, exhausted)
		s.mu.Unlock()
		if why == none {
			return
		}
		exhausted = !m.overcome(why, ch)
	}
}

// try is apply for as far as it can go within the stripe. It needs s.mu.
func (m *mutation[K, V]) try(s *shard[K, V], ch *change[K, V], exhausted bool) obstacle {
	if m.c.closed.Load() && (ch.value != nil || ch.absence != nil || ch.err != nil) {
		ch.err = ErrClosed
		return none
	}
	old, slot := s.values.Find(ch.hash, ch.key)
	if (ch.only != always || ch.claim != nil) && !m.allows(ch, old) {
		return none
	}
	keep := ch.value != nil && !m.overdue(ch.value)
	for keep && !m.c.alike(old, ch.value) || ch.absence != nil {
		why := m.reserve(s, ch, old, exhausted)
		if why == none {
			break
		}
		if why != noRoom || ch.freeRoomOnly || !m.evictHere(s, ch, old) {
			return why
		}
		if exhausted = false; old != nil {
			return outdated
		}
	}

	ch.applied, ch.wasLive = true, old != nil && !m.expired(old)
	if !s.flights.empty() || len(s.savers.all)+len(s.watches) > 0 {
		s.supersede(ch.key, ch.by)
	}
	if s.absences.Load() != nil && ch.by != byTouch && (ch.value != nil || ch.erase || ch.absence != nil) {
		m.forget(s, ch.hash, ch.key)
	}
	if ch.err != nil {
		s.counts.rejections++
	}
	switch {
	case keep && old == nil:
		m.insert(s, ch.hash, ch.value)
	case keep:
		m.replace(s, ch, old, slot)
	case ch.value != nil: // expired on arrival
		if old != nil {
			m.remove(s, ch.hash, slot)
			m.reportReplaced(s, ch, old)
		}
		m.report(s, ch.value, Expired)
	case ch.erase && old != nil:
		// A caller who is told that a write failed may count on a protected value's being there.
		if ch.err == nil || ch.by != byWrite || !ch.wasLive || !m.c.protects(old) {
			m.remove(s, ch.hash, slot)
			m.report(s, old, Deleted)
		}
	}
	if ch.absence != nil {
		m.remember(s, ch.hash, ch.absence)
	}
	return none
}

// allows checks a change's conditions. This is where a superseded load is turned away.
func (m *mutation[K, V]) allows(ch *change[K, V], old *entry[K, V]) bool {
	if ch.claim != nil && !ch.claim.stands() {
		return false
	}
	if ch.only == ifLive {
		m.now = 0 // only a reading taken under the lock agrees with what readers have seen
		if old != nil && m.expired(old) {
			old = nil
		}
	}
	if ch.only != always && old != ch.seen {
		return false
	}
	if ch.keepDeadline && old != nil && ch.value != nil {
		if x := extensionOf(ch.value); x != nil {
			x.deadline.Store(deadlineOf(old))
		}
	}
	return true
}

// The four functions below are all that write to s.values. They need s.mu.

func (m *mutation[K, V]) insert(s *shard[K, V], hash uint64, e *entry[K, V]) {
	var word table.Word
	if m.account(s, e, +1) {
		word = s.policy.admit(hash, e)
	}
	before, due := s.values.Bytes(), m.c.dueOf(e)
	s.values.Insert(hash, e, word, due)
	m.accountOverhead(s.values.Bytes() - before)
	m.c.sweepBy(s, due)
}

func (m *mutation[K, V]) replace(s *shard[K, V], ch *change[K, V], old *entry[K, V], slot table.Slot[K, V]) {
	e := ch.value
	is := s.policy != nil
	was := is
	if !m.c.alike(old, e) {
		is, was = m.account(s, e, +1), m.account(s, old, -1)
	}
	switch {
	case is && was:
		s.policy.replace(old, e, slot.Cell())
	case is:
		slot.Mark(s.policy.admit(ch.hash, e))
	case was:
		s.policy.release(old)
		slot.Mark(0)
	}
	e.Key = old.Key // equal, but what this one points to is in the readers' processor caches
	slot.Replace(e)
	if deadlineOf(e) < deadlineOf(old) {
		due := m.c.dueOf(e)
		slot.Hasten(due)
		m.c.sweepBy(s, due)
	}
	m.reportReplaced(s, ch, old)
}

func (m *mutation[K, V]) remove(s *shard[K, V], hash uint64, slot table.Slot[K, V]) {
	if e := slot.Item(); m.account(s, e, -1) {
		s.policy.release(e)
	}
	before := s.values.Bytes()
	s.values.Remove(hash, slot)
	m.accountOverhead(s.values.Bytes() - before)
}

func (m *mutation[K, V]) removeAll(s *shard[K, V]) {
	for e := range s.values.All() {
		if m.account(s, e, -1) {
			s.policy.release(e)
		}
		m.report(s, e, Deleted)
	}
	m.accountOverhead(-s.values.Bytes())
	s.values.Clear()
}

// alike reports whether e can take the place of old, which may be nil, with nothing to book.
func (c *Cache[K, V]) alike(old, e *entry[K, V]) bool {
	return old != nil && old.Deadline != isExtended && e.Deadline != isExtended &&
		(c.scale == nil || *weightOf(old) == *weightOf(e))
}

// account books an entry in (+1) or out (-1), and reports whether the policy may evict it.
func (m *mutation[K, V]) account(s *shard[K, V], e *entry[K, V], sign int64) (evictable bool) {
	u := m.c.usageOf(e).times(sign)
	m.roomPurse.fill(u)
	tags := tagsOf(e)
	if tags != nil {
		m.indexTags(s, tags, sign)
	}
	if m.c.protects(e) {
		m.c.protected.add(u)
		if m.c.scale != nil {
			m.c.protected.overhead.Add(sign * m.c.worstOverhead(tags))
		}
		return false
	}
	s.evictable += sign
	return true
}

func (m *mutation[K, V]) accountOverhead(bytes int64) {
	if bytes != 0 && m.c.scale != nil {
		m.roomPurse.fill(usage{bytes: bytes})
		m.c.overhead.Add(bytes)
	}
}

// refund gives back the room that the mutation holds.
func (m *mutation[K, V]) refund() {
	m.roomPurse.refund(&m.c.room)
	m.absentPurse.refund(&m.c.absent)
}
