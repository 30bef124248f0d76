package reuse

import (
	"math"
	"time"

	"github.com/defter/defter/internal/table"
)

// A Penalty lowers an entry's rank, by a quarter of a doubling for each step. Only the differences
// between penalties matter.
type Penalty = table.Label

// MaxPenalty is the greatest Penalty. The higher bits of a label are ignored.
const MaxPenalty = 1<<7 - 1

// stepShift is where a step lies in the bits of a float32.
const stepShift = 21

// SizePenalty divides a rank by about the square root of the size. Dividing by the size itself gains
// few more hits, and loses many more of the bytes.
func SizePenalty(bytes int64) Penalty {
	// The top bits of a float32 count half doublings.
	return Penalty(min(math.Float32bits(float32(bytes+1))>>22-127<<1, MaxPenalty))
}

// SizeBound returns a size that is over all those with the penalty, by less than half. It saturates at 1 GiB.
func SizeBound(p Penalty) int {
	return int(min(math.Float32frombits((uint32(p&MaxPenalty)+1+127<<1)<<22), 1<<30))
}

const (
	costSteps   = 32 // a cost counts for up to 256 times the typical, or as little as a 256th
	costsToMean = 64 // the typical cost is the geometric mean of about so many of the latest
	// A dear entry's advantage is bounded by costSteps, less a step for every so many ticks that it has
	// gone unused. So none is left after 64 turnovers.
	ticksPerStep = 2 * turnover
)

// Costs weighs what a miss on an entry would cost against what is typical of its shard, whose lock
// guards it.
type Costs struct {
	typical int32 // the bits of a float32, which are near its logarithm
	noted   int32 // up to costsToMean
}

func logOf(cost time.Duration) int32 { return int32(math.Float32bits(float32(cost))) }

// Note is told the cost of each entry that is stored with one.
func (c *Costs) Note(cost time.Duration) {
	c.noted = min(c.noted+1, costsToMean)
	c.typical += (logOf(cost) - c.typical) / c.noted
}

// Any reports whether any entry has had a cost.
func (c *Costs) Any() bool { return c.noted > 0 }

// Penalty adds to an entry's penalty for size one that multiplies its rank by its cost, where 0 is the
// typical cost. The age is that of its word.
func (c *Costs) Penalty(size Penalty, cost time.Duration, age uint32) Penalty {
	var steps int32
	if cost != 0 {
		steps = (logOf(cost) - c.typical + 1<<(stepShift-1)) >> stepShift
		steps = max(-costSteps, min(steps, max(0, costSteps-int32(age/ticksPerStep))))
	}
	return min(size&MaxPenalty+Penalty(costSteps-steps), MaxPenalty)
}
