package redistier

import (
	"sync/atomic"

	"github.com/defter/defter/tier"
)

// Stats describes one instance's dealings with Redis.
type Stats = tier.Stats

type counters struct {
	sharedHits, loads, leaseWaits, unreadable, unshared, errors, resyncs atomic.Uint64

	lastError atomic.Pointer[error]
}

func (c *counters) fail(err error) { c.note(&c.errors, err) }

func (c *counters) note(counter *atomic.Uint64, err error) {
	c.lastError.Store(&err)
	counter.Add(1)
}

// Stats returns the counters, and whether the tier is degraded.
func (t *Tier[V]) Stats() Stats {
	s := Stats{
		SharedHits: t.stats.sharedHits.Load(),
		Loads:      t.stats.loads.Load(),
		LeaseWaits: t.stats.leaseWaits.Load(),
		Unreadable: t.stats.unreadable.Load(),
		Unshared:   t.stats.unshared.Load(),
		Errors:     t.stats.errors.Load(),
		Resyncs:    t.stats.resyncs.Load(),
		Pending:    t.backlog.len(),
	}
	s.Degraded = s.Pending > 0 || !t.readable() || !t.subscribed.Load()
	if err := t.stats.lastError.Load(); err != nil {
		s.LastError = *err
	}
	return s
}
