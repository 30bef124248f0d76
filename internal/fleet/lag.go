package fleet

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// DefaultOutageLag is the longest that an instance serves what it cannot vouch for, unless the user says.
const DefaultOutageLag = 10 * time.Second

// CheckOutageLag accepts 0, which stands for the default, and defter.Forever.
func CheckOutageLag(lag time.Duration) error {
	if lag != 0 && lag < time.Millisecond {
		return fmt.Errorf("%s is %v; it must be at least 1ms", "Config.OutageLag", lag)
	}
	return nil
}

// Vouch records that L1 reflects every write that had returned by the time.
func (f *Follower) Vouch(at time.Time) { f.vouched.Store(&at) }

// BoundLag keeps L1 from serving a value for longer than lag past the last Vouch, or past its load. It
// returns at Stop. To leave L1 alone, vouch for it at least three times in each lag.
//
// It sweeps L1 again and again, each time for a little under half the lag. What one sweep leaves was loaded
// after it began, and is gone by the end of the next. So the source sees an even flow of reloads.
func (f *Follower) BoundLag(lag time.Duration) {
	period := min(lag, MaxLife) / 20 * 9
	var swept time.Time // when the last complete sweep began
	for f.Life.Err() == nil {
		vouched := f.vouched.Load()
		start := *vouched
		if swept.After(start) {
			start = swept
		}
		start = start.Add(period)
		if !Sleep(f.Life, time.Until(start)) || f.vouched.Load() != vouched {
			continue
		}
		began := time.Now()
		f.Following.Store(false)
		for !f.sweep(start, period, vouched) {
			continue
		}
		if f.vouched.Load() == vouched { // or it was cut short, perhaps by a Vouch for a time long past
			swept = began
		}
	}
}

// sweep expires the values at an even pace, until L1 is vouched for again. It is not done if OnRemove panics.
func (f *Follower) sweep(start time.Time, period time.Duration, vouched *time.Time) (done bool) {
	defer f.logPanic()
	total, passed := 1, rand.Float64() // so that instances differ
	f.l1.ExpireAll(func() bool {
		total = max(total, f.l1.Len())
		due := start.Add(time.Duration(float64(period) * min(passed/float64(total), 1)))
		passed++
		if wait := time.Until(due); wait > period/100 {
			Sleep(f.Life, wait)
		}
		return f.Life.Err() == nil && f.vouched.Load() == vouched
	})
	return true
}
