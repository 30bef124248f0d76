package forecast

import "math"

// counts are of the whole cache's lookups and misses, and of each miniature's misses divided by the rate.
type counts struct {
	lookups, misses float64
	sampled         [points]float64
}

// A curve is the recent counts, in which older ones fade.
type curve struct {
	counts
	seen float64 // lookups, unfaded
}

// add takes the latest counts to be spread evenly over their lookups. They took so many half-lives.
func (c *curve) add(latest counts, lives float64) {
	keep, weight := 1.0, 1.0
	if age := lives * math.Ln2; age > 0 {
		keep, weight = math.Exp(-age), -math.Expm1(-age)/age
	}
	c.seen += latest.lookups
	c.lookups = c.lookups*keep + latest.lookups*weight
	c.misses = c.misses*keep + latest.misses*weight
	for i := range c.sampled {
		c.sampled[i] = c.sampled[i]*keep + latest.sampled[i]*weight
	}
}

// missRatio is the cache's own. It is 0 before the first lookup.
func (c *curve) missRatio() float64 { return c.misses / max(1, c.lookups) }

// missRatios returns zeros before the first lookup.
//
// A few hot keys, in the sample or out of it, skew its count of hits, but hardly that of its misses. So
// the misses are set against all the cache's lookups, as in SHARDS (Waldspurger and others, FAST 2015).
// The cache's own ratio is known, so the miniatures need only say how the others differ from it.
func (c *curve) missRatios() (ratios [points]float64) {
	if c.lookups == 0 {
		return ratios
	}
	actual, modelled := c.missRatio(), c.sampled[present]/c.lookups
	for i, n := range c.sampled {
		ratio := n / c.lookups
		if ratio < modelled {
			ratio *= actual / modelled
		} else {
			ratio += actual - modelled
		}
		ratios[i] = min(max(ratio, 0), 1)
	}
	return ratios
}

// rescale moves the curve to a cap that is so many times the last. Beyond its ends it is taken to be flat.
func (c *curve) rescale(factor float64) {
	if c.lookups == 0 {
		return
	}
	ratios := c.missRatios()
	for i := range c.sampled {
		at := min(max(float64(i)+math.Log2(factor), 0), points-1)
		below := min(int(at), points-2)
		part := math.Exp2(at-float64(below)) - 1 // of the way to the next cap
		c.sampled[i] = (ratios[below]*(1-part) + ratios[below+1]*part) * c.lookups
	}
	c.misses = c.sampled[present]
}
