package defter

import (
	"iter"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/prefetch"
	"github.com/defter/defter/internal/registry"
	"github.com/defter/defter/internal/spin"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
)

// A shard holds everything about the keys whose hashes end in its number, behind one lock. Its fields
// are in the order that gives a hit one cache line to read, and a write few to change.
type shard[K comparable, V any] struct {
	// Fixed by New.
	*rules[K, V]
	policy policy[K, V] // nil under NoEviction

	// Written under mu, and read by anyone.
	tick   atomic.Uint32 // a hit on an entry with this stamp is no news to the policy
	values table.Table[K, V]

	mu spin.Mutex
	// Guarded by mu.
	counts  shardCounts
	bytes   int64 // that the entries' keys and values point to
	flights registry.Registry[K, flight[K, V]]

	// Seldom written; under mu.
	order     order[K, V] // the policy, if it keeps its entries in an order; fixed by New
	protected protection
	overhead  int64          // the bytes of values and tags, as they were last booked
	tags      *tags.Index[K] // nil until an entry has tags
	journals  []*journal[K]
	watches   registry.Registry[K, watch[K, V]]
	negatives atomic.Pointer[negatives[K]]
	due       atomic.Int64 // no later than the next value or negative entry should be swept
	movedUpTo atomic.Int64 // the latest deadline that a slide or Touch has moved away from its entry's reload
	_         [48]byte     // makes the size a whole number of lines
}

// readTries is how often a reader copies an entry that is being overwritten, before it waits for the
// lock. The writer may have been descheduled.
const readTries = 4

// get returns the key's live value. It tells the policy of the hit, and renews a sliding deadline.
//
// It goes on from what table.Get has returned, or from table.Busy if that was not tried. Callers that are
// in a hurry first deal with the usual case themselves: a hit before its deadline.
//
// An entry is called expired only under the lock. Otherwise:
//
//  1. Touch, Update or a sliding hit finds the entry live, just before its deadline.
//  2. The deadline passes, and a reader without the lock reports a miss.
//  3. The first call moves the deadline, and the entry is back from the dead.
func (s *shard[K, V]) get(hash uint64, key K, value V, deadline int64, cell *table.Cell) (V, int64, bool) {
	if s.byRecency {
		return s.getLocked(hash, key)
	}
	for tries := 1; cell == nil && deadline == table.Busy && tries < readTries; tries++ {
		value, deadline, cell = s.values.Get(hash, key)
	}
	switch {
	case cell == nil && deadline != table.Busy:
		s.noteMiss(hash)
		return value, 0, false
	case cell == nil || s.clock.Reached(deadline):
		return s.getLocked(hash, key)
	case s.isNews(cell):
		s.policy.hit(cell)
	}
	return value, deadline, true
}

// prefetch is for a caller who is about to take the lock and find a key.
func (s *shard[K, V]) prefetch(hash uint64) {
	prefetch.ForWrite(&s.mu)
	s.values.PrefetchHome(hash)
}

// isNews reports whether the policy must be told of a hit. It needs no lock.
func (s *shard[K, V]) isNews(cell *table.Cell) bool { return cell.Load().Stamp() != s.tick.Load() }

func (s *shard[K, V]) getLocked(hash uint64, key K) (value V, deadline int64, ok bool) {
	s.prefetch(hash)
	s.mu.Lock()
	if slot := s.values.Find(hash, key); slot.Found() {
		deadline = deadlineOf(slot)
		ok = !s.clock.Reached(deadline)
		if ok && isSliding(slot) {
			deadline = s.slide(slot)
		}
		if ok {
			s.noteUse(slot)
			value = slot.Value()
		}
	}
	s.mu.Unlock()
	return value, deadline, ok
}

// peek returns the key's value if it is less than the window past its deadline, and leaves no trace.
func (s *shard[K, V]) peek(hash uint64, key K, window time.Duration) (value V, deadline int64, ok bool) {
	switch value, deadline, cell := s.values.Get(hash, key); {
	case cell == nil && deadline != table.Busy:
		return value, 0, false
	case cell != nil && !s.clock.Reached(deadline):
		return value, deadline, true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot := s.values.Find(hash, key); s.within(slot, window) {
		return slot.Value(), deadlineOf(slot), true
	}
	return value, 0, false
}

// The methods below need s.mu.

// within reports whether the slot has an entry that is less than the window past its deadline.
func (s *shard[K, V]) within(slot table.Slot[K, V], window time.Duration) bool {
	return slot.Found() && !s.clock.Reached(windowEnd(slot, window))
}

// slide returns the new deadline. That never moves earlier, as it might for an entry that was restored.
func (s *shard[K, V]) slide(slot table.Slot[K, V]) (deadline int64) {
	ttl, _ := unpackTTL(slot.Attr(ttlColumn))
	now, period := s.clock.Now(), s.periodOf(ttl)
	deadline = max(deadlineOf(slot), bounded(clock.Add(now, period), slot.Attr(notAfterColumn)))
	slot.SetDeadline(storedDeadline(deadline, true))
	if s.refreshBefore != 0 && slot.Attr(reloadColumn) <= now {
		s.noteMoved(deadline)
	}
	return deadline
}

// noteUse tells the policy of a hit or an overwrite.
func (s *shard[K, V]) noteUse(slot table.Slot[K, V]) {
	switch cell := slot.Cell(); {
	case s.isNews(cell):
		s.policy.hit(cell)
	case s.order != nil && cell.Load().State() != 0:
		s.order.renew(slot)
	}
}

func (s *shard[K, V]) tagsOf(slot table.Slot[K, V]) []string {
	if !isTagged(slot) {
		return nil
	}
	key := s.values.BorrowKey(slot)
	return s.tags.Names(s.hash(key), key)
}

func (s *shard[K, V]) attrsOf(slot table.Slot[K, V]) attrs {
	ttl, ownLife := unpackTTL(slot.Attr(ttlColumn))
	return attrs{
		deadline: deadlineOf(slot),
		ttl:      ttl,
		notAfter: slot.Attr(notAfterColumn),
		reloadAt: slot.Attr(reloadColumn),
		bytes:    slot.Attr(bytesColumn),
		cost:     time.Duration(slot.Attr(costColumn)),
		ownLife:  ownLife,
		sliding:  isSliding(slot),
		pinned:   isPinned(slot),
		tags:     s.tagsOf(slot),
	}
}

// heldAttrs returns those of the slot's entry, if it is live or may still be served stale.
func (s *shard[K, V]) heldAttrs(slot table.Slot[K, V]) *attrs {
	if !s.within(slot, s.retention) {
		return nil
	}
	return new(s.attrsOf(slot))
}

// evictable returns the number of values that the policy may evict.
func (s *shard[K, V]) evictable() int64 { return int64(s.values.Len()) - s.protected.Entries }

// Apart from a sliding hit, insert, overwrite, remove and clear are all that change an entry. Only a
// mutation calls them.

func (s *shard[K, V]) insert(m *mutation[K, V], ch *change[K, V]) {
	a := &ch.attrs
	protected := s.protects(a)
	var word table.Word
	if !protected {
		word = s.policy.admit(ch.hash, a.bytes)
	}
	slot := s.values.Insert(ch.hash, ch.key, ch.value, storedDeadline(a.deadline, a.sliding), word)
	s.setAttrs(slot, ch)
	if s.order != nil && !protected {
		s.order.add(slot)
	}
	m.sweepBy(s, slot, s.dueAt(a))
	if protected {
		m.protect(s, s.protectionFor(a))
	}
	m.book(s, budget.Usage{Entries: 1, Bytes: a.bytes})
}

func (s *shard[K, V]) overwrite(m *mutation[K, V], ch *change[K, V], slot table.Slot[K, V]) {
	a := &ch.attrs
	// Most overwrites change the value, move the deadline later, and leave the rest as it is.
	if a.isBare() && slot.Columns()&^table.Order.Set() == 0 && slot.Label() == s.penaltyOf(a) &&
		s.sizer == nil && s.protects(a) != slot.Candidate() && a.deadline >= deadlineOf(slot) {
		slot.Overwrite(ch.value, storedDeadline(a.deadline, a.sliding))
		s.noteUse(slot)
		return
	}

	protected, wasProtected := s.protects(a), !slot.Candidate()
	if protected || wasProtected {
		var added protection
		if protected {
			added = s.protectionFor(a)
		}
		m.protect(s, added.minus(s.protectionOf(slot)))
	}
	added := a.bytes - slot.Attr(bytesColumn)
	sooner := a.deadline < deadlineOf(slot) || a.notAfter != 0

	slot.Overwrite(ch.value, storedDeadline(a.deadline, a.sliding))
	s.setAttrs(slot, ch)
	if protected == wasProtected {
		s.noteUse(slot)
	} else {
		s.setProtected(slot, ch.hash, protected)
	}
	if sooner {
		m.sweepBy(s, slot, s.dueAt(a))
	}
	if s.sizer != nil {
		m.book(s, budget.Usage{Bytes: added})
	}
}

// setAttrs stores all but the deadline.
func (s *shard[K, V]) setAttrs(slot table.Slot[K, V], ch *change[K, V]) {
	a := &ch.attrs
	label := a.flags() | s.penaltyOf(a)
	if old := slot.Label(); label != old || len(a.tags) > 0 {
		slot.SetLabel(label)
		if (label|old)&taggedFlag != 0 {
			s.setTags(ch.hash, slot.KeyOr(ch.key), a.tags)
		}
	}
	if slot.Columns()&^table.Order.Set() != 0 || !a.isBare() {
		s.values.SetAttr(slot, bytesColumn, a.bytes)
		s.values.SetAttr(slot, ttlColumn, a.storedTTL())
		s.values.SetAttr(slot, notAfterColumn, a.notAfter)
		s.values.SetAttr(slot, reloadColumn, a.reloadAt)
		s.values.SetAttr(slot, costColumn, int64(a.cost))
	}
	if ch.by != byWrite && !a.sliding && a.reloadAt != 0 && a.reloadAt < s.reloadTime(a.deadline, 0) {
		s.noteMoved(a.deadline) // by Touch, now or before a snapshot
	}
}

func (s *shard[K, V]) setTags(hash uint64, key K, names []string) {
	if s.tags == nil {
		s.tags = s.tagConfig.NewIndex()
	}
	s.tags.Set(hash, key, names)
}

// setProtected takes an entry away from the policy, or hands it over.
func (s *shard[K, V]) setProtected(slot table.Slot[K, V], hash uint64, protected bool) {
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

// remove may shrink the table, after which no slot is valid.
func (s *shard[K, V]) remove(m *mutation[K, V], slot table.Slot[K, V]) {
	freed := s.unlink(m, slot)
	s.values.Trim(slot)
	m.book(s, freed.Negated())
}

// unlink is the part of remove that leaves other slots valid. The caller books what it returns.
func (s *shard[K, V]) unlink(m *mutation[K, V], slot table.Slot[K, V]) (freed budget.Usage) {
	freed = usageOf(slot)
	if !slot.Candidate() {
		m.protect(s, protection{}.minus(s.protectionOf(slot)))
	} else if s.order != nil {
		s.order.remove(slot)
	}
	if isTagged(slot) {
		key := s.values.BorrowKey(slot)
		s.setTags(s.hash(key), key, nil)
	}
	s.values.Remove(slot)
	return freed
}

// clear takes no longer for many entries than for few. The caller reports them once it has unlocked.
func (s *shard[K, V]) clear(m *mutation[K, V]) (removed iter.Seq[table.Slot[K, V]]) {
	freed := budget.Usage{Entries: int64(s.values.Len()), Bytes: s.bytes}
	removed = s.values.Clear()
	s.tags = nil
	if s.order != nil {
		s.order.clear()
	}
	m.protect(s, protection{}.minus(s.protected))
	m.book(s, freed.Negated())
	return removed
}
