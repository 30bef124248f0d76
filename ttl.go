package defter

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
)

// never is the deadline of an entry that has none.
const never = clock.Never

// bounded returns t, or notAfter if that is set and sooner.
func bounded(t, notAfter int64) int64 {
	if notAfter != 0 {
		return min(t, notAfter)
	}
	return t
}

// windowEnd returns the end of a stale window that starts at the entry's deadline.
func windowEnd[K comparable, V any](slot table.Slot[K, V], window time.Duration) int64 {
	if window == 0 {
		return deadlineOf(slot)
	}
	return bounded(clock.Add(deadlineOf(slot), window), slot.Attr(notAfterColumn))
}

// dueOf and dueAt return when an entry is of no more use: the end of its last stale window.

func (r *rules[K, V]) dueOf(slot table.Slot[K, V]) int64 { return windowEnd(slot, r.retention) }

func (r *rules[K, V]) dueAt(a *attrs) int64 {
	if r.retention == 0 {
		return a.deadline
	}
	return bounded(clock.Add(a.deadline, r.retention), a.notAfter)
}

func (m *mutation[K, V]) reached(t int64) bool { return !m.st.clock.Distant(t) && t <= m.time() }

func (m *mutation[K, V]) expired(slot table.Slot[K, V]) bool { return m.reached(deadlineOf(slot)) }

func (m *mutation[K, V]) overdue(a *attrs) bool { return m.reached(m.st.dueAt(a)) }

// resolve sets the attrs of an entry that is stored now with the options, which may be nil.
func (m *mutation[K, V]) resolve(a *attrs, opts *Options) {
	if opts == nil {
		m.startLife(a, 0, m.st.cfg.Sliding)
		return
	}
	a.pinned, a.tags, a.cost = opts.Pinned, tags.Normalize(opts.Tags), max(0, opts.Cost)
	if !opts.NotAfter.IsZero() {
		a.notAfter = max(1, m.st.clock.At(opts.NotAfter))
	}
	if opts.ExpiresAt.IsZero() {
		m.startLife(a, opts.TTL, opts.Sliding || m.st.cfg.Sliding)
	} else {
		m.setDeadline(a, m.st.clock.At(opts.ExpiresAt))
	}
}

// resolveOrRenew is resolve for an entry that takes over from one with the attrs old, which may be nil.
// Without options it keeps all but the deadline, and starts a new life.
func (m *mutation[K, V]) resolveOrRenew(a *attrs, opts *Options, old *attrs) {
	if opts != nil || old == nil {
		m.resolve(a, opts)
		return
	}
	*a = *old
	if old.sliding { // its period has had its jitter
		m.setDeadline(a, clock.Add(m.time(), m.st.periodOf(old.ttl)))
	} else {
		m.startLife(a, old.ttl, m.st.cfg.Sliding)
	}
}

// startLife takes a TTL that reads as Options.TTL does.
func (m *mutation[K, V]) startLife(a *attrs, ttl time.Duration, sliding bool) {
	r := &m.st.rules
	a.sliding = false
	switch life := r.jittered(r.periodOf(ttl)); {
	case life == 0 || life == Forever:
		m.setDeadline(a, never)
	case life < 0:
		ttl = 0 // or each reload would expire at once too
		m.setDeadline(a, m.time())
	default:
		m.setDeadline(a, clock.Add(m.time(), life))
		if sliding {
			a.sliding, ttl = true, life
		}
	}
	a.ttl = r.ownTTL(ttl)
}

func (m *mutation[K, V]) setDeadline(a *attrs, deadline int64) {
	a.deadline, a.reloadAt = bounded(deadline, a.notAfter), 0
	if window := m.st.cfg.RefreshBefore; window != 0 && a.deadline != never {
		// Or a value that is born inside the window would be reloaded by every hit.
		if life := a.deadline - m.time(); life > 0 && life <= int64(window) {
			a.reloadAt = m.time() + life/2
		}
	}
}

// ownTTL returns 0 for a TTL that is the cache's, which spares the entry a column.
func (r *rules[K, V]) ownTTL(ttl time.Duration) time.Duration {
	if ttl == cmp.Or(r.cfg.TTL, Forever) {
		return 0
	}
	return ttl
}

// periodOf is the inverse of ownTTL.
func (r *rules[K, V]) periodOf(ttl time.Duration) time.Duration {
	if ttl == 0 {
		return r.cfg.TTL
	}
	return ttl
}

// jittered lengthens a positive TTL, up to Forever.
func (r *rules[K, V]) jittered(ttl time.Duration) time.Duration {
	if r.cfg.Jitter == 0 || ttl <= 0 {
		return ttl
	}
	return addJitter(ttl, r.cfg.Jitter)
}

func addJitter(ttl time.Duration, jitter float64) time.Duration {
	extra := time.Duration(float64(ttl) * jitter * rand.Float64())
	return ttl + min(extra, Forever-ttl)
}

// sweepEvery is the grid on which sweeps run, so that entries due close together share one.
const sweepEvery = 500 * time.Millisecond

// sweepBy notes when an entry is due. It needs s.mu.
func (m *mutation[K, V]) sweepBy(s *shard[K, V], slot table.Slot[K, V], due int64) {
	slot.Hasten(due)
	if due < s.due.Load() {
		m.st.setDue(s, due)
	}
}

// setDue needs s.mu.
func (st *storage[K, V]) setDue(s *shard[K, V], due int64) {
	s.due.Store(due)
	st.sweeper.RingBy(clock.Add(due-due%int64(sweepEvery), sweepEvery))
}

// sweep removes all that is due. It sets the alarm again before it runs the callbacks, so that a slow
// one holds up no memory but its own batch.
func (st *storage[K, V]) sweep() {
	m := mutation[K, V]{st: st}
	m.sweepAll()
	m.finishUnattended()
}

func (m *mutation[K, V]) sweepAll() {
	m.inPieces(func(s *shard[K, V], from uint64) (next uint64) {
		if n := s.negatives.Load(); n != nil && m.reached(s.due.Load()) {
			var added budget.Usage
			added, next = n.sweep(from, m.time())
			m.bookNegatives(added)
		}
		return next
	})
	m.inPieces(func(s *shard[K, V], from uint64) (next uint64) {
		due := s.due.Load()
		if m.reached(due) {
			_, next = s.sweep(m, from, math.MaxInt)
			if next != 0 {
				return next
			}
			due = min(s.values.Earliest(), s.negatives.Load().earliest())
		}
		m.st.setDue(s, due)
		return 0
	})
}

// sweepSome is for a writer that would be refused. It stops at the first segment that gives anything,
// keeps that room, and returns true.
func (m *mutation[K, V]) sweepSome() bool {
	for s := range m.st.shardsFrom(0) {
		for from, more := uint64(0), m.reached(s.due.Load()); more; more = from != 0 {
			var swept bool
			s.mu.Lock()
			swept, from = s.sweep(m, from, math.MaxInt)
			s.mu.Unlock()
			if swept {
				return true
			}
		}
	}
	return false
}

// sweep removes values that are due in the segment of the hash, until it has enough, and returns the
// hash at which the next segment starts. It needs s.mu.
func (s *shard[K, V]) sweep(m *mutation[K, V], hash uint64, enough int) (swept bool, next uint64) {
	var freed charge
	next = s.values.Sweep(hash, m.time(), enough, func(slot table.Slot[K, V]) {
		m.report(s, slot, Expired)
		freed = freed.plus(s.unlink(slot))
	})
	m.book(s, charge{}.minus(freed))
	return freed.all.Entries > 0, next
}
