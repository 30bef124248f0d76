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
}

// reading is the cache's state at one moment. A cap of 0 is no cap.
type reading struct {
	Time       time.Time
	Stats      defter.Stats
	MaxEntries int
	MaxBytes   int64
}

// sample is one point of the charts: what happened in the Span that ended at Time.
// The counters in its Stats cover that span alone.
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
	return r
}

// since returns now with every counter reduced to its growth since before.
func since(before, now defter.Stats) defter.Stats {
	now.Hits -= before.Hits
	now.Misses -= before.Misses
	now.NegativeHits -= before.NegativeHits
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
