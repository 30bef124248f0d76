package dashboard

import (
	"time"

	"github.com/defter/defter"
)

// report is the JSON document. Its field names are public API, listed in docs/monitoring.md.
type report struct {
	Name     string
	Interval time.Duration
	reading
	Samples   []sample   // oldest first
	SlowLoads []slowLoad // slowest first
	Misses    *misses    // nil without Config.Group

	Forecast []defter.Estimate `json:",omitempty"` // smallest cap first
}

// reading is the cache's state at one moment. A cap of 0 is no cap.
type reading struct {
	Time       time.Time
	Stats      defter.Stats
	MaxEntries int
	MaxBytes   int64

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

func readingOf[K comparable, V any](cache Cache[K, V], cfg Config[K]) reading {
	c := cache.Config()
	r := reading{
		Time: time.Now(), Stats: cache.Stats(),
		MaxEntries: max(c.MaxEntries, 0), MaxBytes: max(c.MaxBytes, 0), DisableStats: c.DisableStats,
	}
	if pages, ok := cache.(interface{ Bypassed() uint64 }); ok {
		r.Bypassed = new(pages.Bypassed())
	}
	if cfg.Tier != nil {
		s := cfg.Tier.Stats()
		r.Tier = &tierStats{s.SharedHits, s.Loads, s.LeaseWaits, s.Unreadable, s.Unshared, s.Errors, s.Resyncs, s.Pending, s.Degraded}
	}
	return r
}

// sample is one point of the charts: what happened in the Span that ended at Time.
// Its counters cover that span alone.
type sample struct {
	reading
	Span                      time.Duration
	LoadP50, LoadP99, LoadMax time.Duration // 0 if no load ended
}

type slowLoad struct {
	Time     time.Time // when it ended
	Took     time.Duration
	Outcome  string
	KeyCount int
	Keys     []string `json:",omitempty"` // the first few, with Config.ShowKeys
}

type misses struct {
	Total  uint64
	Exact  bool    // otherwise there were too many groups, and each count is a lower bound
	Groups []group // most misses first
}

type group struct {
	Name   string
	Misses uint64
}

func (d *Dashboard) report() report {
	r := report{Name: d.name, Interval: d.interval, reading: d.read()}
	r.Samples, r.SlowLoads, r.Misses = d.recorder.recent()
	if d.forecaster != nil {
		r.Forecast = d.forecaster.Forecast()
	}
	return r
}

// since returns r with every counter reduced to its growth since before.
func (r reading) since(before reading) reading {
	r.Stats = since(before.Stats, r.Stats)
	if r.Bypassed != nil {
		r.Bypassed = new(*r.Bypassed - *before.Bypassed)
	}
	if r.Tier != nil {
		r.Tier = new(r.Tier.since(*before.Tier))
	}
	return r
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
	now.Loads -= before.Loads
	now.LoadErrors -= before.LoadErrors
	now.Coalesced -= before.Coalesced
	now.Evictions -= before.Evictions
	now.Expirations -= before.Expirations
	now.Rejections -= before.Rejections
	now.LoadTime -= before.LoadTime
	return now
}
