package autosize

import (
	"cmp"
	"slices"

	"github.com/defter/defter"
)

const (
	// A trade moves this much of the smaller party's weight.
	step = 1.0 / 8
	// A member keeps this much of what it asked for. Its forecast reaches to four times its cap, so it
	// can always show what it would gain from having its share back.
	floor = 1.0 / 4
	// The taker must gain this many times what the giver loses, so that equals do not trade to and fro.
	margin = 1.5
	// A smaller difference between two hit ratios may be noise.
	leastGain = 0.005
	// What is kept of a member's lookups at each round: half of them after about 20 rounds.
	keep = 0.966
)

// An offer is what memory is worth to a member, in recent hits for each byte.
type offer struct {
	*member
	gain float64 // from having more
	loss float64 // from having less
}

// trade moves weight from the members that lose least by it to those that gain most. Each takes part in
// at most one trade. The caller holds the pool's lock.
func trade(offers []offer) {
	var takers, givers []offer
	for _, o := range offers {
		if o.left.Load() {
			continue
		}
		takers = append(takers, o)
		if o.spare() > 0 {
			givers = append(givers, o)
		}
	}
	slices.SortFunc(takers, func(a, b offer) int { return cmp.Compare(b.gain, a.gain) })
	slices.SortFunc(givers, func(a, b offer) int { return cmp.Compare(a.loss, b.loss) })
	// No member's gain is above its loss, so the pairs end before any is on both sides.
	for i, giver := range givers {
		taker := takers[i]
		if taker.gain <= margin*giver.loss {
			return
		}
		moved := min(step*taker.weight, step*giver.weight, giver.spare())
		giver.weight -= moved
		taker.weight += moved
	}
}

// spare is the weight that the member may give. It ignores what rounding leaves behind.
func (m *member) spare() float64 {
	if spare := m.weight - floor*float64(m.asked); spare >= 1 {
		return spare
	}
	return 0
}

// appraise is called once a round. It returns false for a member that has no forecast, or does not
// count its lookups.
func (m *member) appraise() (offer, bool) {
	stats, last := m.cache.Stats(), m.last
	m.last, m.lookups = stats, m.lookups*keep+float64(lookups(stats)-lookups(last))
	estimates := m.cache.Forecast()
	present := slices.IndexFunc(estimates, func(e defter.Estimate) bool { return e.Scale == 1 })
	if present < 1 || lookups(stats) == 0 {
		return offer{}, false
	}

	maxBytes := float64(m.cache.MaxBytes())
	slope := func(to defter.Estimate) float64 {
		change := to.HitRatio - estimates[present].HitRatio
		if max(change, -change) < leastGain {
			return 0
		}
		return max(0, m.lookups*change/((to.Scale-1)*maxBytes))
	}
	// The best of the larger caps counts, since a loop may gain nothing until all of it fits.
	var gain float64
	for _, larger := range estimates[present+1:] {
		gain = max(gain, slope(larger))
	}

	o := offer{member: m, loss: max(gain, slope(estimates[present-1]))}
	switch used := float64(stats.Bytes) / maxBytes; {
	case used < 1-2*step && stats.Evictions+stats.Rejections == last.Evictions+last.Rejections:
		o.loss = gain // it would give only room that it does not use
	case used >= 1-2*step && stats.Evictions+stats.Rejections > last.Evictions+last.Rejections:
		o.gain = gain // it has filled what it has
	}
	return o, true
}

func lookups(s defter.Stats) uint64 { return s.Hits + s.Misses + s.NegativeHits + s.StaleHits }
