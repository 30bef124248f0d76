// Package reuse learns how soon each kind of cache entry is wanted again, and picks for eviction the
// one that promises the fewest hits for the time it would be held. The idea is that of LHD
// (Beckmann, Chen and Cidon, NSDI 2018), with a history of evicted keys added.
//
// Time is counted in ticks, and passes as new keys come in. All that is known of an entry is in its
// table.Word: the tick of its last use, which gives its age, and a state, which gives its class. An
// evicted entry's word stays behind as a ghost, so a key that returns takes up where it left off,
// and the model sees the reuses that it missed as well as those it caught.
//
// For each class and age the model keeps two fading sums: the reuses seen, and the exposure, which
// is the time that entries and ghosts have spent waiting there. Their ratio is the hazard, the
// chance of a reuse in the next tick. The hazards ahead of an entry give its rank: the most hits per
// tick that we can expect of it, if we give up on it at the best moment.
//
// Nothing here knows of recency, frequency, scans or loops. Where hazards fall with age, the ranks
// act like LRU; where they rise with the number of uses, like LFU; and in a loop, where they rise
// with age, the newest entry goes and the rest stay until their turn comes round.
//
// Evidence can mislead, above all just after the traffic has changed. So the model also keeps score
// against LRU, and while it is behind, entries are ranked by age alone.
//
// Exposure is estimated from the samples that eviction takes anyway. A few shards gather the
// evidence, and fold it into the Model one class at a time. All shards read the ranks.
package reuse

import (
	"math"
	"sync"
	"sync/atomic"
)

const (
	priorWeight = 2   // the prior counts as this many reuses
	halfLife    = 64  // of evidence, in turnovers
	trendLife   = 0.5 // the half-life of the trend; long enough not to take a pause for a scan
	strays      = 10  // so many recent reuses of newcomers may be strangers that were taken for ghosts
	alarm       = 0.4 // how much faster a surprise makes evidence fade
)

// A Model is what the shards of one cache have learned.
type Model struct {
	ranks     grid[atomic.Uint32] // the bits of a positive float32, which order as it does
	byAge     atomic.Bool         // the ranks are set aside, because LRU would be doing better
	returning atomic.Bool         // newcomers are being reused, so this is no scan
	shards    int

	mu        sync.Mutex // guards the rest; a shard that finds it held goes on without it
	reuses    grid[float32]
	exposure  grid[float32] // in ticks
	trend     trend
	regret    float32 // the hits that LRU would have had lately, less those that it would not
	wasBehind bool    // byAge has been set
}

// NewModel returns a model that has seen nothing, for a cache with that many shards.
func NewModel(shards int) *Model {
	m := &Model{shards: shards}
	for class := range classes {
		m.rank(class)
	}
	return m
}

// A trend compares the latest reuses of newcomers with what the model expected of them. It is the
// first sign that the workload has changed.
type trend struct{ seen, expected float32 }

// discount falls from 1 toward 0 when newcomers stop coming back, as at the start of a scan. Here and
// in surprise, the constants keep noise from counting.
func (t trend) discount() float32 { return min(1, (1.5*t.seen+0.5)/(t.expected+0.5)) }

// surprise rises from 0 when they come back far more than they did, as when the working set moves.
func (t trend) surprise() float64 {
	doublings := math.Log2(float64(max(1, (t.seen+10)/(t.expected+10))))
	return doublings * doublings
}

// prior returns the hazard, per turnover, that the model assumes until it has seen better. The age is
// in turnovers too.
//
// It expects little of a newcomer, and least of the newest, so that a cold cache holds on to what it
// has rather than churn. It is hopeful of an entry that has been reused: the more so the more often,
// and the less if that may have been one short burst.
func prior(class int, age float64) float64 {
	if class == newcomers {
		return min(0.06*math.Pow(age, 0.3), 2/age)
	}
	level, gap := (class-1)/gaps, (class-1)%gaps
	return float64(2+level) * [gaps]float64{1.5, 6, 6}[gap] / math.Pow(age+0.1, 1.3)
}

// priorExposure is the exposure in which the prior expects priorWeight reuses.
var priorExposure = func() (exposure grid[float32]) {
	for class := range classes {
		for band := range bands {
			age := float64(bandStart(band)+bandStart(band+1)) / 2 / turnover
			exposure[class][band] = float32(priorWeight * turnover / prior(class, age))
		}
	}
	return exposure
}()

// hazard lets a handful of reuses overrule the prior, once the cache has been behind LRU. Where the prior
// expects few, it stands for more exposure than a small cache ever gathers. Until then, that steadies a
// cold start.
func (m *Model) hazard(class, band int) float32 {
	reuses := m.reuses[class][band]
	exposure := max(m.exposure[class][band], reuses) // a reuse takes a tick, even if no sample saw it wait
	overruled := float32(1)
	if m.wasBehind {
		overruled += 0.3 * reuses * reuses
	}
	return (overruled*reuses + priorWeight) / (overruled*exposure + priorExposure[class][band])
}

// fade returns what is kept of a sum, plus the latest. The crumb keeps it from sinking to a subnormal
// number, where it would stick and make arithmetic slow.
func fade(sum, keep, latest float32) float32 { return sum*keep + latest + 1e-12 }

// fold moves one class's evidence from e into the model, whose own has aged by so many turnovers,
// and ranks the class again. It needs m.mu.
func (m *Model) fold(e *evidence, class int, turnovers float64) {
	keep := float32(math.Exp2(-turnovers * (1.0/halfLife + alarm*m.trend.surprise())))
	var latest trend
	for band := range bands {
		reuses, exposure := e.take(class, band)
		latest.seen += reuses
		latest.expected += exposure * m.hazard(class, band)
		m.reuses[class][band] = fade(m.reuses[class][band], keep, reuses)
		m.exposure[class][band] = fade(m.exposure[class][band], keep, exposure)
	}
	if class == newcomers {
		keep = float32(math.Exp2(-turnovers / trendLife))
		m.trend = trend{fade(m.trend.seen, keep, latest.seen), fade(m.trend.expected, keep, latest.expected)}
		if returning := m.trend.seen > strays; returning != m.returning.Load() {
			m.returning.Store(returning)
		}
		m.score(&e.rivalry, turnovers)
	}
	m.rank(class)
}
