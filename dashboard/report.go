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
	Recent     change
	Samples    []sample      // oldest first
	SlowLoads  []slowLoad    // slowest first
	Misses     *misses       // nil without Config.Group
	ListSpan   time.Duration // what SlowLoads and Misses cover
	StuckAfter time.Duration

	Forecast   []defter.Estimate `json:",omitempty"` // smallest cap first
	NoForecast string            `json:",omitempty"` // why there is none, of a cache that could have one
}

// sample is one point of the charts.
type sample struct {
	change
	latency
}

// latency is that of the loads that succeeded, or 0 if none did.
type latency struct{ LoadP50, LoadP99, LoadMax time.Duration }

type slowLoad struct {
	Time     time.Time // when it ended, or the present if it is stuck
	Took     time.Duration
	Outcome  string
	KeyCount int      // 0 if unknown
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
	past := d.recorder.history()
	now := d.read()
	r := report{
		Name: d.name, Interval: d.interval, reading: now,
		Recent: past.recent(now), Samples: past.samples(), ListSpan: now.Time.Sub(past.began),
	}
	r.StuckAfter = stuckAfter(r.Samples)

	// A stuck load is listed before any that has ended, however slow. JSON would call a nil slice null.
	loads := append([]slowLoad{}, d.stuckLoads(now, r.StuckAfter)...)
	loads = append(loads, slowestOf(past.slowest)...)
	r.SlowLoads = slowestOf(loads[:min(len(loads), listed)])

	if d.recorder.grouped {
		r.Misses = &misses{Total: past.groups.total, Exact: !past.groups.lossy, Groups: past.groups.top(listed)}
	}
	r.Forecast, r.NoForecast = d.forecast(now)
	return r
}

func (d *Dashboard) forecast(now reading) (estimates []defter.Estimate, whyNone string) {
	forecaster, ok := d.source.cache.(interface{ Forecast() []defter.Estimate })
	if !ok {
		return nil, ""
	}
	estimates = forecaster.Forecast()
	switch {
	case now.MaxEntries == 0 && now.MaxBytes == 0 && now.MaxWeight == 0:
		return nil, "no cap"
	case len(estimates) > 0:
		return estimates, ""
	case d.source.config().forecast:
		return nil, "too few lookups"
	default:
		return nil, "off"
	}
}
