package forecast

import (
	"math"
	"math/rand/v2"
	"time"
)

// Heavy traffic that is steady tells the miniatures nothing new, and it is where they cost most. So once
// the curve has held still, they rest, and are taken to miss as often as they did. If the cache's own miss
// ratio moves, they go back to work at once.
//
// Some changes of traffic do not move it, so a rest also ends by the clock. The miniatures are then out of
// date, and catch up before their misses count again.
//
// Heavy traffic that keeps changing would never let them rest. So they also do when they have spent their
// allowance, until it is enough for a stint.
type phase uint8

const (
	counting phase = iota
	resting
	exhausted // a rest that only the allowance ends
	catchingUp
)

const (
	// drift is how far a miss ratio may move in steady traffic, apart from noise.
	drift = 0.005

	// In half-lives.
	stillFor   = 2 // the whole curve must hold still for this long
	steadyFor  = 8 // or else the cache's own ratio, since a miniature whose keys only just fit never does
	catchUpFor = 1

	// cycle is the time from the start of a streak to the end of its rest. Light traffic takes longer than
	// this to prove steady, and so never rests.
	cycle = 8 * time.Second
	// During a rest, only one in so many of the sample's keys is let in, to prompt a look at the ratio.
	narrowing = 32
)

// A streak is a stretch of traffic in which the cache's miss ratio has held still.
type streak struct {
	phase phase
	ratio float64 // as it began
	began time.Time
	lives float64 // the half-lives since its phase began

	curve [points]float64 // each ratio, as it was when it last moved
	still float64         // the half-lives since any did
}

// check is all that a lookup does during a rest. About as many lookups go by between two folds as otherwise.
func (f *Forecast) check() {
	if rand.Uint32N(stepsPerFold) >= uint32(f.narrowing()) {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refresh()
}

// narrowing is 1 where the sample must also count the cache's hits.
func (f *Forecast) narrowing() uint64 {
	if f.cfg.Traffic == nil {
		return 1
	}
	return narrowing
}

// The methods below need f.mu.

// wake begins a new streak.
func (f *Forecast) wake() {
	f.streak = streak{ratio: f.curve.missRatio(), began: time.Now(), curve: f.curve.missRatios()}
	f.enter(counting)
}

func (f *Forecast) enter(p phase) {
	f.streak.phase, f.streak.lives = p, 0
	f.resting.Store(p == resting || p == exhausted)
	if f.resting.Load() {
		f.gate.Store(f.threshold / f.narrowing())
	} else {
		f.gate.Store(f.threshold)
	}
}

// pace enters the phase that is due, after so many more half-lives of traffic.
func (f *Forecast) pace(lives float64) {
	s := &f.streak
	s.lives += lives
	s.still += lives
	for i, ratio := range f.curve.missRatios() {
		if f.moved(s.curve[i], ratio) {
			s.curve[i], s.still = ratio, 0
		}
	}
	over := time.Since(s.began) >= f.cycle()
	caughtUp := s.lives >= catchUpFor || f.allowance.steps < stint/2 // where most calls are writes, lives pass slowly
	switch {
	case f.allowance.steps == 0:
		f.enter(exhausted)
	case s.phase == exhausted:
		if f.allowance.steps >= stint {
			f.wake()
			f.enter(catchingUp)
		}
	case f.moved(s.ratio, f.curve.missRatio()):
		f.wake()
	case s.phase == counting && over, s.phase == catchingUp && caughtUp:
		f.wake()
	case s.phase == counting && (s.still >= stillFor || s.lives >= steadyFor):
		f.enter(resting)
	case s.phase == resting && over:
		f.enter(catchingUp)
	}
}

// moved allows for about three standard deviations of a ratio over the recent lookups.
func (f *Forecast) moved(from, to float64) bool {
	return math.Abs(to-from) > drift+1/math.Sqrt(f.curve.lookups)
}

// cycle is shorter where entries are short-lived, so that few of the miniatures' expire during a rest.
func (f *Forecast) cycle() time.Duration {
	if f.typical.Life == 0 {
		return cycle
	}
	return time.Duration(min(float32(cycle), f.typical.Life/16))
}
