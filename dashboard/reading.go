package dashboard

import (
	"time"

	"github.com/defter/defter"
)

// reading is the cache's state at one moment. A cap of 0 is no cap.
type reading struct {
	Time       time.Time
	Stats      defter.Stats
	MaxEntries int
	MaxBytes   int64

	MaxWeight    int64      `json:",omitempty"`
	DisableStats bool       `json:",omitempty"`
	Bypassed     *uint64    `json:",omitempty"` // only of a page cache
	Tier         *tierStats `json:",omitempty"`
}

// tierStats is tier.Stats without LastError, whose text may quote a key or a value.
type tierStats struct {
	SharedHits, Loads, LeaseWaits, Unreadable, Unshared, Errors, Resyncs uint64

	Pending  int
	Degraded bool
}

func (d *Dashboard) read() reading {
	cache, c := d.source.cache, d.source.config()
	r := reading{
		Time: time.Now(), Stats: cache.Stats(),
		MaxEntries: max(c.maxEntries, 0), MaxBytes: max(c.maxBytes, 0), MaxWeight: max(c.maxWeight, 0), DisableStats: c.disableStats,
	}
	if pages, ok := cache.(interface{ Bypassed() uint64 }); ok {
		r.Bypassed = new(pages.Bypassed())
	}
	if d.tier != nil {
		s := d.tier.Stats()
		r.Tier = &tierStats{s.SharedHits, s.Loads, s.LeaseWaits, s.Unreadable, s.Unshared, s.Errors, s.Resyncs, s.Pending, s.Degraded}
	}
	return r
}

// A change is a reading whose counters cover only the Span that ended at its Time.
type change struct {
	reading
	Span time.Duration
}

func (r reading) since(before reading) change {
	r.Stats = since(before.Stats, r.Stats)
	if r.Bypassed != nil {
		r.Bypassed = new(*r.Bypassed - *before.Bypassed)
	}
	if r.Tier != nil {
		r.Tier = new(r.Tier.since(*before.Tier))
	}
	return change{r, r.Time.Sub(before.Time)}
}

func (s tierStats) since(before tierStats) tierStats {
	s.SharedHits -= before.SharedHits
	s.Loads -= before.Loads
	s.LeaseWaits -= before.LeaseWaits
	s.Unreadable -= before.Unreadable
	s.Unshared -= before.Unshared
	s.Errors -= before.Errors
	s.Resyncs -= before.Resyncs
	return s
}

func since(before, now defter.Stats) defter.Stats {
	now.Hits -= before.Hits
	now.Misses -= before.Misses
	now.NegativeHits -= before.NegativeHits
	now.ErrorHits -= before.ErrorHits
	now.StaleHits -= before.StaleHits
	now.FallbackHits -= before.FallbackHits
	now.AbandonedLoads -= before.AbandonedLoads
	now.Loads -= before.Loads
	now.LoadErrors -= before.LoadErrors
	now.Coalesced -= before.Coalesced
	now.Evictions -= before.Evictions
	now.NegativeEvictions -= before.NegativeEvictions
	now.WeightAdded -= before.WeightAdded
	now.WeightEvicted -= before.WeightEvicted
	now.Expirations -= before.Expirations
	now.Rejections -= before.Rejections
	now.LoadTime -= before.LoadTime
	return now
}
