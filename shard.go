package defter

import (
	"iter"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/cacheline"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/flight"
	"github.com/defter/defter/internal/registry"
	"github.com/defter/defter/internal/spin"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
)

// A shard holds everything about the keys whose hashes end in its number, behind one lock. Its fields
// are in the order that gives a hit one cache line to read, and a write few to change.
type shard struct {
	// Fixed by New.
	st     *storage
	policy policy // nil under NoEviction

	// Written under mu, and read by anyone.
	values table.Table

	mu spin.Mutex
	// Guarded by mu.
	counts  shardCounts
	bytes   int64 // that the entries' keys and values point to
	flights flight.Registry

	// Seldom written; under mu.
	order     order // the policy, if it keeps its entries in an order; fixed by New
	protected protection
	overhead  int64       // the bytes of values and tags, as they were last booked
	tags      *tags.Index // nil until an entry has tags
	journals  []*journal
	watches   registry.Registry
	negatives atomic.Pointer[negatives]
	due       atomic.Int64 // no later than the next value or negative entry should be swept
	_         cacheline.Pad
}

// readTries is how often a reader copies an entry that is being overwritten, before it waits for the
// lock. The writer may have been descheduled.
const readTries = 4

// get copies the key's live value. It tells the policy of the hit, and renews a sliding deadline. After a
// miss, the variable holds nothing of use.
//
// An entry is called expired only under the lock. Otherwise:
//
//  1. Touch, Update or a sliding hit finds the entry live, just before its deadline.
//  2. The deadline passes, and a reader without the lock reports a miss.
//  3. The first call moves the deadline, and the entry is back from the dead.
func (s *shard) get(key erased.Key, value erased.Ptr) (deadline int64, ok bool) {
	if s.st.byRecency {
		return s.getWithLock(key, value)
	}
	for range readTries {
		deadline, cell := s.values.Get(key, value)
		switch {
		case cell == nil && deadline == table.Busy:
			continue
		case cell == nil:
			s.noteMiss(key.Hash)
			return 0, false
		case s.st.clock.Reached(deadline):
			return s.getWithLock(key, value)
		case s.isNews(cell):
			s.policy.hit(cell)
		}
		return deadline, true
	}
	return s.getWithLock(key, value)
}

// prefetch is for a caller who is about to take the lock and find a key.
func (s *shard) prefetch(hash uint64) { s.values.PrefetchHome(hash, &s.mu.Mutex) }

// isNews reports whether the policy must be told of a hit. It needs no lock.
func (s *shard) isNews(cell *table.Cell) bool { return cell.Load().Stamp() != s.values.Tick.Load() }

func (s *shard) getWithLock(key erased.Key, value erased.Ptr) (deadline int64, ok bool) {
	s.prefetch(key.Hash)
	s.mu.Lock()
	if slot := s.values.Find(key); slot.Found() {
		deadline = deadlineOf(slot)
		ok = !s.st.clock.Reached(deadline)
		if ok && isSliding(slot) {
			deadline = s.slideLocked(slot)
		}
		if ok {
			s.noteUseLocked(slot)
			slot.CopyValue(value)
		}
	}
	s.mu.Unlock()
	return deadline, ok
}

// peek is get for a value that is less than the window past its deadline, and leaves no trace.
func (s *shard) peek(key erased.Key, value erased.Ptr, window time.Duration) (deadline int64, ok bool) {
	switch deadline, cell := s.values.Get(key, value); {
	case cell == nil && deadline != table.Busy:
		return 0, false
	case cell != nil && !s.st.clock.Reached(deadline):
		return deadline, true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := s.values.Find(key)
	if !s.withinLocked(slot, window) {
		return 0, false
	}
	slot.CopyValue(value)
	return deadlineOf(slot), true
}

// withinLocked reports whether the slot has an entry that is less than the window past its deadline.
func (s *shard) withinLocked(slot table.Slot, window time.Duration) bool {
	return slot.Found() && !s.st.clock.Reached(windowEnd(slot, window))
}

// slideLocked returns the new deadline. That never moves earlier, as it might for an entry that was restored.
func (s *shard) slideLocked(slot table.Slot) (deadline int64) {
	ttl, _ := unpackTTL(slot.Attr(ttlColumn))
	deadline = max(deadlineOf(slot), bounded(clock.Add(s.st.clock.Now(), s.st.periodOf(ttl)), slot.Attr(notAfterColumn)))
	slot.SetDeadline(storedDeadline(deadline, true))
	return deadline
}

// noteUseLocked tells the policy of a hit or an overwrite.
func (s *shard) noteUseLocked(slot table.Slot) {
	switch cell := slot.Cell(); {
	case s.isNews(cell):
		s.policy.hit(cell)
	case s.order != nil && cell.Load().State() != 0:
		s.order.renew(slot)
	}
}

func (s *shard) tagsLocked(slot table.Slot) []string {
	if !isTagged(slot) {
		return nil
	}
	return s.tags.Names(slot)
}

func (s *shard) attrsLocked(slot table.Slot) attrs {
	ttl, ownLife := unpackTTL(slot.Attr(ttlColumn))
	return attrs{
		deadline:     deadlineOf(slot),
		ttl:          ttl,
		notAfter:     slot.Attr(notAfterColumn),
		reloadAt:     slot.Attr(reloadColumn),
		bytes:        slot.Attr(bytesColumn),
		cost:         time.Duration(slot.Attr(costColumn)),
		refreshAfter: time.Duration(slot.Attr(refreshColumn)),
		weight:       slot.Attr(weightColumn),
		ownLife:      ownLife,
		sliding:      isSliding(slot),
		pinned:       isPinned(slot),
		tags:         s.tagsLocked(slot),
	}
}

// heldAttrsLocked returns those of the slot's entry, if it is live or may still be served stale.
func (s *shard) heldAttrsLocked(slot table.Slot) *attrs {
	if !s.withinLocked(slot, s.st.retention) {
		return nil
	}
	return new(s.attrsLocked(slot))
}

// evictableLocked returns the number of values that the policy may evict.
func (s *shard) evictableLocked() int64 { return int64(s.values.Len()) - s.protected.Entries }

// Apart from a sliding hit and the short cuts in plain.go, the methods below are all that change an entry. Only a
// mutation calls them.

func (s *shard) insertLocked(m *mutation, ch *change, key erased.Key, value erased.Ptr) {
	a := &ch.attrs
	protected := s.st.protects(a)
	var word table.Word
	if !protected {
		word = s.policy.admit(key.Hash, a.bytes)
	}
	slot := s.values.Insert(key, value, storedDeadline(a.deadline, a.sliding), word)
	s.setAttrsLocked(slot, ch, key)
	if s.order != nil && !protected {
		s.order.add(slot)
	}
	s.sweepByLocked(slot, s.st.dueAt(a))
	if protected {
		s.protectLocked(s.st.protectionFor(a))
	}
	m.bookLocked(s, budget.Usage{Entries: 1, Bytes: a.bytes})
}

func (s *shard) overwriteLocked(m *mutation, ch *change, key erased.Key, value erased.Ptr, slot table.Slot) {
	a := &ch.attrs
	protected, wasProtected := s.st.protects(a), !slot.Candidate()
	if protected || wasProtected {
		var added protection
		if protected {
			added = s.st.protectionFor(a)
		}
		s.protectLocked(added.minus(s.protectionLocked(slot)))
	}
	added := a.bytes - slot.Attr(bytesColumn)
	sooner := a.deadline < deadlineOf(slot) || a.notAfter != 0

	slot.Overwrite(value, storedDeadline(a.deadline, a.sliding))
	s.setAttrsLocked(slot, ch, key)
	if protected == wasProtected {
		s.noteUseLocked(slot)
	} else {
		s.setProtectedLocked(slot, key.Hash, protected)
	}
	if sooner {
		s.sweepByLocked(slot, s.st.dueAt(a))
	}
	m.bookLocked(s, budget.Usage{Bytes: added})
}

// setAttrsLocked stores all but the deadline.
func (s *shard) setAttrsLocked(slot table.Slot, ch *change, key erased.Key) {
	a := &ch.attrs
	label := a.flags() | s.penaltyLocked(a)
	if old := slot.Label(); label != old || len(a.tags) > 0 {
		slot.SetLabel(label)
		if (label|old)&taggedFlag != 0 {
			if s.tags == nil {
				s.tags = s.st.tagConfig.NewIndex()
			}
			s.tags.Set(slot, key, a.tags)
		}
	}
	if hasColumns(slot) || !a.isBare() {
		s.values.SetAttr(slot, bytesColumn, a.bytes)
		s.values.SetAttr(slot, ttlColumn, a.storedTTL())
		s.values.SetAttr(slot, notAfterColumn, a.notAfter)
		s.values.SetAttr(slot, reloadColumn, a.reloadAt)
		s.values.SetAttr(slot, costColumn, int64(a.cost))
		s.values.SetAttr(slot, refreshColumn, int64(a.refreshAfter))
		s.values.SetAttr(slot, weightColumn, a.weight)
	}
	if a.refreshAfter != 0 {
		s.st.onOwnRefresh()
	}
	if ch.by != byTouch {
		s.counts.weightAdded += uint64(a.bytes)
	}
}

// setProtectedLocked takes an entry away from the policy, or hands it over.
func (s *shard) setProtectedLocked(slot table.Slot, hash uint64, protected bool) {
	if protected {
		if s.order != nil {
			s.order.remove(slot)
		}
		slot.SetWord(0)
		return
	}
	slot.SetWord(s.policy.admit(hash, slot.Attr(bytesColumn)))
	if s.order != nil {
		s.order.add(slot)
	}
}

// removeLocked may shrink the table, after which no slot is valid.
func (s *shard) removeLocked(m *mutation, slot table.Slot) {
	freed := s.unlinkLocked(slot)
	s.values.Trim(slot)
	m.bookLocked(s, freed.Negated())
}

// unlinkLocked is the part of removeLocked that leaves other slots valid. The caller books what it returns.
func (s *shard) unlinkLocked(slot table.Slot) (freed budget.Usage) {
	freed = usageOf(slot)
	if !slot.Candidate() {
		s.protectLocked(protection{}.minus(s.protectionLocked(slot)))
	} else if s.order != nil {
		s.order.remove(slot)
	}
	if isTagged(slot) {
		s.tags.Remove(slot)
	}
	s.values.Remove(slot)
	return freed
}

// clearLocked takes no longer for many entries than for few. The caller reports them once it has unlocked.
func (s *shard) clearLocked(m *mutation) (removed iter.Seq[table.Slot]) {
	freed := budget.Usage{Entries: int64(s.values.Len()), Bytes: s.bytes}
	removed = s.values.Clear()
	s.tags = nil
	if s.order != nil {
		s.order.clear()
	}
	s.protectLocked(protection{}.minus(s.protected))
	m.bookLocked(s, freed.Negated())
	return removed
}
