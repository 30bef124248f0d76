package defter

import (
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// Most writes are plain: they have no options, their cache has no feature that must hear of them, and nothing
// else is under way in their shard. The functions here do for such a write what a mutation would, in far fewer
// instructions. They leave any other case to it, as package sync's fast paths do. TestEngine holds both ways to
// one model.

// setPlain is set with no options.
func (e *engine) setPlain(p, value erased.Ptr) error {
	if !e.plainWrites {
		return e.set(p, value, nil)
	}
	key := e.keys.Key(p)
	s := e.shardOf(key.Hash)
	if s.negatives.Load() != nil {
		return e.set(p, value, nil)
	}
	s.prefetch(key.Hash) // so that those misses overlap the reading of the clock
	now, deadline := int64(0), int64(never)
	if e.defaultTTL != Forever {
		now = e.clock.Now()
		deadline = clock.Add(now, e.jittered(e.defaultTTL))
	}

	locked := s.mu.TryLock() // which unlike Lock is inlined
	if !locked {
		s.mu.Lock()
	}
	done := false
	switch slot := s.values.Find(key); {
	case s.isWatchedLocked() || s.negatives.Load() != nil || e.closed.Load():
	case !slot.Found():
		done = e.keys.Valid(p) && s.insertPlainLocked(key, value, now, deadline)
	case slot.IsBare():
		old := slot.Deadline()
		if old != never && (now == 0 || old <= now) { // it may have expired, or it slides
			break
		}
		if deadline < old {
			s.sweepByLocked(slot, clock.Add(deadline, e.retention))
		}
		if s.order != nil || s.isNews(slot.Cell()) {
			s.noteUseLocked(slot)
		}
		slot.Overwrite(value, deadline)
		done = true
	}
	s.mu.Unlock()
	if !done {
		return e.set(p, value, nil)
	}
	return nil
}

// insertPlainLocked needs free room, or a victim in its own shard.
func (s *shard) insertPlainLocked(key erased.Key, value erased.Ptr, now, deadline int64) (done bool) {
	s.values.PrefetchInsert(key.Hash)
	hasRoom := s.st.capacity.room.TakeEntry() || s.evictPlainLocked(now)
	if !hasRoom {
		return false
	}
	slot := s.values.Insert(key, value, deadline, s.policy.admit(key.Hash, 0))
	if s.order != nil {
		s.order.add(slot)
	}
	due := clock.Add(deadline, s.st.retention)
	slot.Hasten(due)
	if due < s.due.Load() {
		s.setDueLocked(due)
	}
	return true
}

// evictPlainLocked evicts an entry and keeps its room, unless a mutation would sweep, refuse or look elsewhere. Now may be 0.
func (s *shard) evictPlainLocked(now int64) (evicted bool) {
	c, m := &s.st.capacity, moment{s.st, now}
	if m.reached(s.due.Load()) || c.negatives.Used.Entries.Load() > c.negatives.Limit.Entries.Load() {
		return false
	}
	if s.evictableLocked() == 0 || !c.hasUnprotectedEntry() || !s.hasShareLocked(c.fairShare()) {
		return false
	}
	var victim table.Slot
	if p, ok := s.policy.(*adaptive); ok {
		victim = p.Victim(table.Scope{}, false)
	} else {
		victim = s.policy.victim(table.Scope{})
	}
	if s.st.retention != 0 && m.reached(deadlineOf(victim)) { // with no stale window it would have been due
		s.counts.expirations++
	} else {
		s.counts.evictions++
	}
	if victim.IsBare() && s.order == nil {
		s.values.Remove(victim)
	} else {
		s.unlinkLocked(victim)
	}
	s.values.Trim(victim)
	return true
}
