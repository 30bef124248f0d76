package defter

import (
	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// Most writes are plain: they have no options, their cache has no feature that must hear of them, and nothing
// else is under way in their shard. The functions here do for such a write what a mutation would, in far fewer
// instructions. They leave any other case to it, as package sync's fast paths do. TestEngine holds both ways to
// one model.

// setPlain reports whether it has stored the value. It needs st.plainWrites.
func (st *storage) setPlain(key erased.Key, value erased.Ptr) (done bool) {
	s := st.shardOf(key.Hash)
	if s.negatives.Load() != nil {
		return false
	}
	s.prefetch(key.Hash) // so that those misses overlap the reading of the clock
	now, deadline := int64(0), int64(never)
	if st.defaultTTL != Forever {
		now = st.clock.Now()
		deadline = clock.Add(now, st.jittered(st.defaultTTL))
	}

	s.mu.Lock()
	if !s.isWatchedLocked() && s.negatives.Load() == nil && !st.closed.Load() {
		if slot := s.values.Find(key); slot.Found() {
			done = s.overwritePlainLocked(slot, value, now, deadline)
		} else {
			done = s.insertPlainLocked(key, value, now, deadline)
		}
	}
	s.mu.Unlock()
	return done
}

// overwritePlainLocked needs an entry that is as plain as the write, and known to be live.
func (s *shard) overwritePlainLocked(slot table.Slot, value erased.Ptr, now, deadline int64) (done bool) {
	old := slot.Deadline()
	if slot.Label() != 0 || hasColumns(slot) || old != never && (now == 0 || old <= now) {
		return false
	}
	slot.Overwrite(value, deadline)
	s.noteUseLocked(slot)
	if deadline < old {
		s.sweepByLocked(slot, clock.Add(deadline, s.st.retention))
	}
	return true
}

// insertPlainLocked needs free room, or a victim in its own shard.
func (s *shard) insertPlainLocked(key erased.Key, value erased.Ptr, now, deadline int64) (done bool) {
	s.values.PrefetchInsert(key.Hash)
	m := mutation{moment: moment{s.st, now}}
	hasRoom := m.room.CoverEntries(&s.st.capacity.room, 1)
	if !hasRoom {
		hasRoom = s.hasPlainVictimLocked(&m) && s.evictLocked(&m, table.Scope{})
	}
	if !hasRoom {
		return false
	}
	slot := s.values.Insert(key, value, deadline, s.policy.admit(key.Hash, 0))
	if s.order != nil {
		s.order.add(slot)
	}
	if deadline != never {
		s.sweepByLocked(slot, clock.Add(deadline, s.st.retention))
	}
	m.room.Fill(budget.Usage{Entries: 1})
	return true
}

// hasPlainVictimLocked reports whether a mutation would evict in this shard, rather than sweep, refuse or look elsewhere.
func (s *shard) hasPlainVictimLocked(m *mutation) bool {
	c := &s.st.capacity
	return !m.reached(s.due.Load()) && !c.tiny() && c.hasUnprotectedEntry() && s.hasShareLocked(c.fairShare())
}
