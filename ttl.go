package defter

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/defter/defter/internal/clock"
)

// never is the deadline of an entry that has none.
const never = clock.Never

// time reads the clock at most once for a mutation, and not at all if no deadline is involved.
func (m *mutation[K, V]) time() int64 {
	if m.now == 0 {
		m.now = m.c.clock.Now()
	}
	return m.now
}

func (m *mutation[K, V]) reached(t int64) bool { return !m.c.clock.Distant(t) && t <= m.time() }

func (m *mutation[K, V]) expired(e *entry[K, V]) bool { return m.reached(deadlineOf(e)) }

// overdue reports whether the entry is past its last stale window too.
func (m *mutation[K, V]) overdue(e *entry[K, V]) bool { return m.reached(m.c.dueOf(e)) }

// dueOf returns when the entry is of no more use.
func (c *Cache[K, V]) dueOf(e *entry[K, V]) int64 { return clock.Add(deadlineOf(e), c.retention) }

// resolve returns the traits of an entry that is stored now with the options.
func (m *mutation[K, V]) resolve(opts *Options) traits {
	t := traits{pinned: opts.Pinned, tags: opts.Tags}
	if opts.ExpiresAt.IsZero() {
		t.deadline, t.slide = m.lifetime(opts.TTL, opts.Sliding || m.c.cfg.Sliding)
	} else {
		t.deadline = m.c.clock.At(opts.ExpiresAt)
	}
	return t
}

func (c *Cache[K, V]) traitsFor(opts *Options) traits {
	m := mutation[K, V]{c: c}
	return m.resolve(opts)
}

func (c *Cache[K, V]) defaultTraits() traits { return c.traitsFor(&Options{}) }

// renewed returns the traits of an entry that takes over from one with the traits old. It keeps the
// tags, the pin and the sliding, and starts a new life.
func (c *Cache[K, V]) renewed(old traits) traits {
	if old.slide != 0 {
		old.deadline = clock.Add(c.clock.Now(), old.slide)
		return old
	}
	return c.traitsFor(&Options{Pinned: old.pinned, Tags: old.tags})
}

// lifetime turns a TTL, read as Options.TTL is, into a deadline and the period by which it slides.
func (m *mutation[K, V]) lifetime(ttl time.Duration, sliding bool) (deadline int64, slide time.Duration) {
	switch ttl = m.c.jittered(cmp.Or(ttl, m.c.cfg.TTL)); {
	case ttl == 0 || ttl == Forever:
		return never, 0
	case ttl < 0:
		return m.time(), 0
	case sliding:
		slide = ttl
	}
	return clock.Add(m.time(), ttl), slide
}

// jittered lengthens a positive TTL, up to Forever.
func (c *Cache[K, V]) jittered(ttl time.Duration) time.Duration {
	if c.cfg.Jitter == 0 || ttl <= 0 {
		return ttl
	}
	extra := time.Duration(float64(ttl) * c.cfg.Jitter * rand.Float64())
	return ttl + min(extra, Forever-ttl)
}

// sweepEvery is the grid on which sweeps run, so that entries due close together share one.
const sweepEvery = int64(500 * time.Millisecond)

// The sweeper is a one-shot timer, set for when the next entry is due. It refers to its cache only
// weakly, so a cache that is dropped can be collected.
type sweeper struct {
	mu    sync.Mutex
	next  atomic.Int64 // when the timer will fire, or never; written under mu
	timer *time.Timer  // guarded by mu
}

func (w *sweeper) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
}

// sweepBy notes that something in the stripe is due at the given time. It needs s.mu.
func (c *Cache[K, V]) sweepBy(s *shard[K, V], due int64) {
	if due < s.due.Load() {
		s.due.Store(due)
		c.scheduleSweep(due)
	}
}

func (c *Cache[K, V]) scheduleSweep(due int64) {
	w := &c.sweeper
	at := clock.Add(due-due%sweepEvery, time.Duration(sweepEvery))
	if at >= w.next.Load() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if at >= w.next.Load() || c.closed.Load() {
		return
	}
	w.next.Store(at)
	wait := time.Duration(at - c.clock.Now())
	if w.timer != nil {
		w.timer.Reset(wait)
		return
	}
	cache := weak.Make(c)
	w.timer = time.AfterFunc(wait, func() {
		if c := cache.Value(); c != nil {
			c.sweep()
		}
	})
}

// sweep removes all that is due. It sets the timer again before it runs the callbacks, so that a
// slow one holds up no memory but its own batch.
func (c *Cache[K, V]) sweep() {
	c.sweeper.mu.Lock()
	c.sweeper.next.Store(never)
	c.sweeper.mu.Unlock()

	m := mutation[K, V]{c: c}
	for i := range c.shards {
		s := &c.shards[i]
		m.sweepShard(s, false)
		c.scheduleSweep(s.due.Load())
	}
	m.finishUnattended()
}

// sweepSome is for a writer that would be refused. It reports whether it removed anything.
func (m *mutation[K, V]) sweepSome() bool {
	for i := range m.c.shards {
		if m.sweepShard(&m.c.shards[i], true) {
			return true
		}
	}
	return false
}

// sweepShard removes what is due in the stripe, releasing the lock between segments. If brief, it
// stops at the first segment that gives anything, keeps that room, and returns true.
func (m *mutation[K, V]) sweepShard(s *shard[K, V], brief bool) bool {
	if !m.reached(s.due.Load()) {
		return false
	}
	for from, more := uint64(0), true; more; more = from != 0 {
		var swept bool
		s.mu.Lock()
		swept, from = m.sweepSegment(s, from, sweepAll)
		s.mu.Unlock()
		if swept && brief {
			return true
		}
		m.refund()
	}
	m.sweepAbsences(s)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.due.Store(min(s.values.Earliest(), s.absences.Load().earliest()))
	return false
}

const sweepAll = 1 << 30

// sweepSegment removes values that are due in the segment of the hash, until it has enough, and
// returns the hash at which the next segment starts. It needs s.mu.
func (m *mutation[K, V]) sweepSegment(s *shard[K, V], hash uint64, enough int) (swept bool, next uint64) {
	due, next := s.values.Overdue(hash, m.time(), enough, nil)
	for _, e := range due {
		hash := m.c.hash(e.Key)
		_, slot := s.values.Find(hash, e.Key)
		m.remove(s, hash, slot)
		m.report(s, e, Expired)
	}
	return len(due) > 0, next
}
