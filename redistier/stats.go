package redistier

import "sync/atomic"

// Stats describes one instance's dealings with Redis. The local cache has its own, in which every L1
// miss is a load, whether Redis or the loader answered it.
type Stats struct {
	SharedHits uint64 // L1 misses that Redis answered, with a value or with "not found"
	Loads      uint64 // keys that went to the loader
	LeaseWaits uint64 // L1 misses that waited for another instance
	Unreadable uint64 // records of another version or type, or damaged, that were read as misses
	Unshared   uint64 // loaded values kept out of Redis by MaxRecordBytes or an error of the Codec
	Errors     uint64 // failed calls to Redis, and lost subscriptions
	Resyncs    uint64 // times L1 was dropped because an invalidation may have been missed

	Pending   int   // invalidations that Redis has yet to get
	Degraded  bool  // Redis is out of reach, the subscription is down, or invalidations are pending
	LastError error // the latest cause of Errors, Unreadable or Unshared; it stays after recovery
}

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
