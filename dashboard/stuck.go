package dashboard

import (
	"cmp"
	"slices"
	"time"
)

// A load is stuck once it has run for leastStuck, and for stuckFactor times as long as a slow one usually does.
const (
	leastStuck  = 2 * time.Second
	stuckFactor = 4
)

// stuckAfter takes the median of the samples' 99th percentiles as usual, so that a slow spell does not move it.
func stuckAfter(samples []sample) time.Duration {
	var slow []time.Duration
	for _, s := range samples {
		if s.LoadP99 > 0 {
			slow = append(slow, s.LoadP99)
		}
	}
	if len(slow) == 0 {
		return leastStuck
	}
	slices.Sort(slow)
	return max(leastStuck, stuckFactor*slow[(len(slow)-1)/2])
}

// stuckLoads returns the longest stuck, one for each key. Of a cache that does not list its loads, only the
// age of the oldest is known.
func (d *Dashboard) stuckLoads(now reading, after time.Duration) (loads []slowLoad) {
	if now.Stats.OldestLoad < after {
		return nil
	}
	if d.source.running == nil {
		return []slowLoad{{Time: now.Time, Took: now.Stats.OldestLoad, Outcome: outcomeStuck}}
	}
	type running struct {
		key  any
		took time.Duration
	}
	var stuck []running
	for key, took := range d.source.running {
		if took >= after {
			stuck = append(stuck, running{key, took})
		}
	}
	slices.SortFunc(stuck, func(a, b running) int { return cmp.Compare(b.took, a.took) })
	for _, r := range stuck[:min(len(stuck), listed)] {
		keys := d.recorder.keyTexts(1, func(int) any { return r.key })
		loads = append(loads, slowLoad{Time: now.Time, Took: r.took, Outcome: outcomeStuck, KeyCount: 1, Keys: keys})
	}
	return loads
}
