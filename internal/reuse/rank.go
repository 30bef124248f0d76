package reuse

import "math"

// doubt, in hits per turnover, is added to the rank of an entry that has been reused, and wanes with
// its age. Where the model expects nothing of anyone, as deep in a scan, it keeps those that were
// once wanted.
const doubt = 0.03

// A stay is what to expect of holding an entry for a span of ages, or until it is hit.
type stay struct{ hits, ticks float32 }

func (s stay) then(next stay) stay {
	return stay{s.hits + (1-s.hits)*next.hits, s.ticks + (1-s.hits)*next.ticks}
}

func (s stay) beats(other stay) bool { return s.hits*other.ticks > other.hits*s.ticks }

// extend lengthens s by the stays ahead, of which the last is the nearest, for as long as they improve
// it. It returns those that are left.
func (s stay) extend(ahead []stay) (stay, []stay) {
	n := len(ahead)
	for ; n > 0 && ahead[n-1].beats(s); n-- {
		s = s.then(ahead[n-1])
	}
	return s, ahead[:n]
}

// halfBands has the ticks in half of each band, and by how much doubt has waned at its start.
var halfBands = func() (halves [bands]struct{ span, waning float32 }) {
	for band := range bands {
		halves[band].span, halves[band].waning = (bandStart(band+1)-bandStart(band))/2, turnover+bandStart(band)/8
	}
	return halves
}()

// rank publishes the ranks of a class: the hits per tick of the best stay from the middle of each
// band. Going from the oldest band to the youngest finds them all in one pass. It needs m.mu.
func (m *Model) rank(class int) {
	scale, floor := float32(1), float32(doubt)
	if class == newcomers {
		scale, floor = m.trend.discount(), 0
	}
	ahead := make([]stay, 0, bands)
	for band := bands - 1; band >= 0; band-- {
		hazard, span := scale*m.hazard(class, band), halfBands[band].span
		ticks := span / (1 + hazard*span)
		half := stay{hazard * ticks, ticks}

		var best stay
		best, ahead = half.extend(ahead)
		rank := best.hits/best.ticks + floor/halfBands[band].waning
		m.ranks[class][band].Store(math.Float32bits(rank))

		best, ahead = half.then(best).extend(ahead) // from the start of the band
		ahead = append(ahead, best)
	}
}
