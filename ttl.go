package defter

import (
	"cmp"
	"math"
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
)

// never is the deadline of an entry that has none.
const never = clock.Never

// periodOf reads 0 as the cache's TTL.
func (st *storage) periodOf(ttl time.Duration) time.Duration {
	if ttl == 0 {
		return st.defaultTTL
	}
	return ttl
}

// jittered lengthens a positive TTL, up to Forever.
func (st *storage) jittered(ttl time.Duration) time.Duration {
	if st.cfg.jitter == 0 {
		return ttl
	}
	return clock.Jitter(ttl, st.cfg.jitter)
}

// longestTTL returns the most that jitter makes of the cache's TTL.
func (st *storage) longestTTL() time.Duration {
	extra := min(float64(st.defaultTTL)*st.cfg.jitter, float64(Forever/2))
	return time.Duration(clock.Add(int64(st.defaultTTL), time.Duration(extra)))
}

// bounded returns t, or notAfter if that is set and sooner.
func bounded(t, notAfter int64) int64 {
	if notAfter != 0 {
		return min(t, notAfter)
	}
	return t
}

// windowEnd returns the end of a stale window that starts at the entry's deadline.
func windowEnd(slot table.Slot, window time.Duration) int64 {
	if window == 0 {
		return deadlineOf(slot)
	}
	return bounded(clock.Add(deadlineOf(slot), window), slot.Attr(notAfterColumn))
}

// dueOf and dueAt return when an entry is of no more use: the end of its last stale window.

func (st *storage) dueOf(slot table.Slot) int64 { return windowEnd(slot, st.retention) }

func (st *storage) dueAt(a *attrs) int64 {
	if st.retention == 0 {
		return a.deadline
	}
	return bounded(clock.Add(a.deadline, st.retention), a.notAfter)
}

// A moment is the time of a mutation. It reads the clock at most once, and not at all if no deadline is
// near.
type moment struct {
	st  *storage
	now int64 // 0 until it is needed
}

func (m *moment) time() int64 {
	if m.now == 0 {
		m.now = m.st.clock.Now()
	}
	return m.now
}

func (m *moment) reached(t int64) bool {
	if m.now == 0 {
		return m.readAndCompare(t)
	}
	return t <= m.now
}

func (m *moment) readAndCompare(t int64) bool { return !m.st.clock.Distant(t) && t <= m.time() }

// resolve sets the attrs of an entry that is stored now with the options, which may be nil.
func (m *moment) resolve(a *attrs, opts *Options) {
	if opts == nil {
		m.startLife(a, 0, m.st.cfg.sliding)
		return
	}
	a.pinned, a.tags, a.cost = opts.Pinned, tags.Normalize(opts.Tags), max(0, opts.Cost)
	a.refreshAfter = max(0, opts.RefreshAfter)
	if m.st.sizer != nil {
		a.weight = opts.Weight
	}
	if !opts.NotAfter.IsZero() {
		a.notAfter = max(1, m.st.clock.At(opts.NotAfter))
	}
	if opts.ExpiresAt.IsZero() {
		m.startLife(a, opts.TTL, opts.Sliding || m.st.cfg.sliding)
	} else {
		a.ownLife = true
		m.setDeadline(a, m.st.clock.At(opts.ExpiresAt))
	}
}

// resolveOrRenew is resolve for an entry that takes over from one with the attrs old, which may be nil.
// Without options it keeps all but the deadline, and starts a new life.
func (m *moment) resolveOrRenew(a *attrs, opts *Options, old *attrs) {
	if opts != nil || old == nil {
		m.resolve(a, opts)
		return
	}
	*a = *old
	a.weight = m.st.keptWeight(old.weight)
	a.deadline = 0   // the new value owes no reload
	if old.sliding { // its period has had its jitter
		m.setDeadline(a, clock.Add(m.time(), m.st.periodOf(old.ttl)))
	} else {
		m.startLife(a, old.ttl, m.st.cfg.sliding)
	}
}

// startLife takes a TTL that reads as Options.TTL does.
func (m *moment) startLife(a *attrs, ttl time.Duration, sliding bool) {
	life, deadline := m.st.jittered(m.st.periodOf(ttl)), int64(never)
	a.ttl, a.ownLife, a.sliding = ttl, ttl != 0, false
	switch {
	case life < 0:
		a.notAfter = bounded(m.time(), a.notAfter) // which leaves no stale window either
	case life != Forever:
		deadline = clock.Add(m.time(), life)
		if sliding {
			m.st.slideBy(a, life)
		}
	}
	m.setDeadline(a, deadline)
}

// slideBy leaves out a period that is Config.TTL's, which spares the entry a column.
func (st *storage) slideBy(a *attrs, period time.Duration) {
	a.sliding, a.ttl = true, period
	if !a.ownLife && period == st.defaultTTL {
		a.ttl = 0
	}
}

// setDeadline gives a new value its deadline, or moves that of a value that has one.
func (m *moment) setDeadline(a *attrs, deadline int64) {
	deadline = bounded(deadline, a.notAfter)
	a.deadline, a.reloadAt = deadline, m.planReload(a, deadline)
}

// planReload returns the reloadAt of an entry that is about to get the deadline.
func (m *moment) planReload(a *attrs, deadline int64) int64 {
	before, after := m.st.cfg.refreshBefore, cmp.Or(a.refreshAfter, m.st.cfg.refreshAfter)
	isNew, at := a.deadline == 0, int64(never)
	if before != 0 && deadline != never {
		at = deadline - int64(before)
		if life := deadline - m.time(); life > 0 && life <= int64(before) {
			at = m.time() + life/2 // or a value that is born inside the window would be reloaded by every hit
		}
		if !isNew { // a later deadline makes the value no younger
			at = min(at, m.st.reloadTime(a.deadline, a.reloadAt))
		}
	}
	switch {
	case after != 0 && isNew, after == Forever:
		return max(1, min(at, clock.Add(m.time(), after)))
	case after != 0: // a value from a snapshot with no reloadAt is of any age, and so is due
		return max(1, min(at, clock.Add(m.time(), after), max(a.reloadAt, -a.reloadAt)))
	case at == never || at == deadline-int64(before) && !a.sliding:
		return 0
	default:
		return max(1, at)
	}
}

// reloadTime returns from when a loading hit reloads an entry in the background. A reloadAt of 0 stands for RefreshBefore
// ahead of the deadline. A negative one is a pause after a failure, which holds even once the entry is stale.
func (st *storage) reloadTime(deadline, reloadAt int64) int64 {
	switch {
	case reloadAt < 0:
		return -reloadAt
	case reloadAt > 0:
		return min(reloadAt, deadline)
	case deadline == never:
		return never
	default:
		return deadline - int64(st.cfg.refreshBefore)
	}
}

// sweepByLocked notes when a value or a negative entry is due.
func (s *shard) sweepByLocked(slot table.Slot, due int64) {
	slot.Hasten(due)
	if due < s.due.Load() {
		s.setDueLocked(due)
	}
}

func (s *shard) setDueLocked(due int64) {
	s.due.Store(due)
	s.st.sweeper.RingBy(clock.SweepAfter(due))
}

// sweep removes all that is due. It sets the alarm again before it runs the callbacks, so that a slow
// one holds up no memory but its own batch.
func (st *storage) sweep() {
	m := st.newMutation()
	m.sweepAll()
	m.finishUnattended()
}

func (m *mutation) sweepAll() {
	m.inPieces(func(s *shard, from uint64) (next uint64) {
		if n := s.negatives.Load(); n != nil && m.reached(s.due.Load()) {
			var added budget.Usage
			added, next = n.sweepLocked(from, m.time())
			m.bookNegatives(added)
		}
		return next
	})
	m.inPieces(func(s *shard, from uint64) (next uint64) {
		due := s.due.Load()
		if m.reached(due) {
			_, next = s.sweepLocked(m, from, math.MaxInt)
			if next != 0 {
				return next
			}
			due = min(s.values.Earliest(), s.negatives.Load().earliestLocked())
		}
		s.setDueLocked(due)
		return 0
	})
}

// sweepSome is for a writer that would be refused. It stops at the first segment that gives anything,
// keeps that room, and returns true.
func (m *mutation) sweepSome() bool {
	for s := range m.st.shardsFrom(0) {
		for from, more := uint64(0), m.reached(s.due.Load()); more; more = from != 0 {
			var swept bool
			s.mu.Lock()
			swept, from = s.sweepLocked(m, from, math.MaxInt)
			s.mu.Unlock()
			if swept {
				return true
			}
		}
	}
	return false
}

// sweepLocked removes values that are due in the segment of the hash, until it has enough, and returns the
// hash at which the next segment starts.
func (s *shard) sweepLocked(m *mutation, hash uint64, enough int) (swept bool, next uint64) {
	var freed budget.Usage
	next = s.values.Sweep(hash, m.time(), enough, func(slot table.Slot) {
		m.reportLocked(s, slot, Expired)
		freed = freed.Plus(s.unlinkLocked(slot))
	})
	m.bookLocked(s, freed.Negated())
	return freed.Entries > 0, next
}
