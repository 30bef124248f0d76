package fleet

import (
	"sync/atomic"

	"github.com/defter/defter/tier"
)

type counters struct {
	sharedHits, loads, leaseWaits, unreadable, unshared, errors, resyncs atomic.Uint64

	lastError atomic.Pointer[error]
}

func (c *counters) note(counter *atomic.Uint64, err error) {
	c.lastError.Store(&err)
	counter.Add(1)
}

// CountError adds to Stats.Errors.
func (f *Follower) CountError(err error) { f.stats.note(&f.stats.errors, err) }

// CountResync adds to Stats.Resyncs.
func (f *Follower) CountResync() { f.stats.resyncs.Add(1) }

// Stats returns the counters, and whether announcements go unheard.
func (f *Follower) Stats() tier.Stats {
	s := tier.Stats{
		SharedHits: f.stats.sharedHits.Load(),
		Loads:      f.stats.loads.Load(),
		LeaseWaits: f.stats.leaseWaits.Load(),
		Unreadable: f.stats.unreadable.Load(),
		Unshared:   f.stats.unshared.Load(),
		Errors:     f.stats.errors.Load(),
		Resyncs:    f.stats.resyncs.Load(),
		Degraded:   !f.Following.Load(),
	}
	if err := f.stats.lastError.Load(); err != nil {
		s.LastError = *err
	}
	return s
}

// Stats adds the state of the link and the backlog.
func (m *Member) Stats() tier.Stats {
	s := m.Follower.Stats()
	s.Pending = m.Backlog.Len()
	s.Degraded = s.Degraded || s.Pending > 0 || !m.readable()
	return s
}
