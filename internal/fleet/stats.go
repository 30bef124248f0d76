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
func (m *Member) CountError(err error) { m.stats.note(&m.stats.errors, err) }

// CountResync adds to Stats.Resyncs.
func (m *Member) CountResync() { m.stats.resyncs.Add(1) }

// Stats returns the counters, and whether the tier is degraded.
func (m *Member) Stats() tier.Stats {
	s := tier.Stats{
		SharedHits: m.stats.sharedHits.Load(),
		Loads:      m.stats.loads.Load(),
		LeaseWaits: m.stats.leaseWaits.Load(),
		Unreadable: m.stats.unreadable.Load(),
		Unshared:   m.stats.unshared.Load(),
		Errors:     m.stats.errors.Load(),
		Resyncs:    m.stats.resyncs.Load(),
		Pending:    m.Backlog.Len(),
	}
	s.Degraded = s.Pending > 0 || !m.readable() || !m.Following.Load()
	if err := m.stats.lastError.Load(); err != nil {
		s.LastError = *err
	}
	return s
}
