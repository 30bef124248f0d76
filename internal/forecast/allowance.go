package forecast

import "time"

// A step, which is a lookup or a write repeated in all the miniatures, takes about a microsecond.
const (
	stepsPerSecond = 10_000
	// stint is enough to catch up after a rest, and then to count for a few half-lives.
	stint = 80_000

	// What may be saved up is enough to follow a burst of so many of the cache's calls in full.
	burst     = 8 << 20
	mostSaved = 4 << 20
)

// An allowance bounds the share of time that the miniatures take, whatever the traffic.
type allowance struct {
	steps  float64
	earned time.Time // when steps was last topped up
}

func newAllowance() allowance { return allowance{mostSaved, time.Now()} }

// spend takes off the steps since it was last called, and adds those that time has earned. The rate is the
// sample's.
func (a *allowance) spend(steps int, rate float64) {
	now, most := time.Now(), min(max(rate*burst, 2*stint), mostSaved)
	a.steps += now.Sub(a.earned).Seconds()*stepsPerSecond - float64(steps)
	a.steps, a.earned = min(max(a.steps, 0), most), now
}
