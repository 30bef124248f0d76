package forecast

import (
	"math/rand/v2"
	"time"
)

// A step is a lookup or a write repeated in all the miniatures, and takes about a microsecond. An allowance of
// steps bounds the share of time that they take, whatever the traffic.
//
// Time earns steps, and what light traffic leaves is saved for a burst. When none is left the miniatures pause,
// and are taken to miss as often as they did. They resume once a stint has been earned. They are then out of date,
// and catch up before their misses count again.
const (
	stepsPerSecond = 10_000
	stint          = 80_000 // enough to catch up, and then to count for a few half-lives

	// What may be saved is enough to follow a burst of so many of the cache's calls in full.
	burst     = 8 << 20
	mostSaved = 4 << 20
)

type phase uint8

const (
	counting phase = iota
	paused
	catchingUp
)

type allowance struct {
	steps  float64
	earned time.Time // when steps was last topped up
	phase  phase
	lives  float64 // the half-lives of traffic since the miniatures resumed
}

func newAllowance() allowance { return allowance{steps: mostSaved, earned: time.Now()} }

// spend takes off the steps since it was last called, adds those that time has earned, and enters the phase that
// is due. The rate is the sample's, and lives is the traffic meanwhile.
func (a *allowance) spend(steps int, rate, lives float64) {
	now, most := time.Now(), min(max(rate*burst, 2*stint), mostSaved)
	a.steps += now.Sub(a.earned).Seconds()*stepsPerSecond - float64(steps)
	a.steps, a.earned = min(max(a.steps, 0), most), now
	a.lives += lives
	switch {
	case a.steps == 0:
		a.phase = paused
	case a.phase == paused && a.steps >= stint:
		a.phase, a.lives = catchingUp, 0
	case a.phase == catchingUp && (a.lives >= 1 || a.steps < stint/2): // where most calls are writes, lives pass slowly
		a.phase = counting
	}
}

// During a pause, only one in so many of the sample's keys is let in, to prompt a look at the allowance.
const narrowing = 32

// narrowing is 1 where the sample must also count the cache's hits.
func (f *Forecast) narrowing() uint64 {
	if f.cfg.Traffic == nil {
		return 1
	}
	return narrowing
}

// check is all that a lookup does during a pause. About as many lookups go by between two folds as otherwise.
func (f *Forecast) check() {
	if rand.Uint32N(stepsPerFold) >= uint32(f.narrowing()) {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refresh()
}

// setGate lets in the keys that the phase needs. It needs f.mu.
func (f *Forecast) setGate() {
	gate, pause := f.threshold, f.allowance.phase == paused
	if pause {
		gate /= f.narrowing()
	}
	f.paused.Store(pause)
	f.gate.Store(gate)
}
