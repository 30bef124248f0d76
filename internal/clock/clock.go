// Package clock keeps monotonic time as a number of nanoseconds, and spares most readers the cost
// of asking the system for it.
//
// A reader that does ask publishes its reading, and a one-shot timer withdraws it a second later. An
// idle clock has no timer running. A busy process runs its timers late, so how far a published
// reading is trusted depends on how long after it the deadline lies:
//
//   - under 30 seconds: not at all. The reader asks the system.
//   - under 10 minutes: one reader in 32 asks the system, and replaces a reading that has grown old.
//   - beyond that, which is the horizon: the deadline has not passed.
//
// So a deadline is missed only if for 30 seconds the timer does not run and no reader asks, or if the
// timer is 10 minutes late.
package clock

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Never is later than any reading.
const Never = math.MaxInt64

const (
	lifetime   = time.Second // of a published reading
	near       = int64(30 * time.Second)
	far        = int64(10 * time.Minute) // from a reading to its horizon
	checkEvery = 32
	withdrawn  = Never - 1 // the horizon when there is no reading; only Never lies beyond it

	// headStart puts zero well before the first reading, so that past times are positive too.
	headStart = 10 * 365 * 24 * time.Hour
	// wallStep is the least change of the wall clock that is told from the noise of reading it.
	wallStep = time.Millisecond
)

// A Clock is safe for concurrent use. Its readings are positive.
type Clock struct {
	horizon atomic.Int64
	zero    time.Time
	wall    atomic.Pointer[time.Time] // zero, by the wall clock as last seen
	timer   *time.Timer               // nil for an exact clock
	mu      sync.Mutex                // orders publishing and withdrawing the horizon
}

// New returns a clock. An exact one never publishes a reading. Under WebAssembly every clock is
// exact, since no timer runs there while code does.
func New(exact bool) *Clock {
	c := &Clock{zero: time.Now().Add(-headStart)}
	c.wall.Store(&c.zero)
	c.horizon.Store(withdrawn)
	if !exact && runtime.GOARCH != "wasm" {
		c.timer = time.AfterFunc(time.Hour, c.withdraw)
		c.timer.Stop()
	}
	return c
}

// Now returns an exact reading.
func (c *Clock) Now() int64 { return int64(time.Since(c.zero)) }

// Distant reports whether the deadline is known, without a reading, not to have passed.
func (c *Clock) Distant(deadline int64) bool { return deadline > c.horizon.Load() }

// Reached reports whether the deadline is now or has passed.
func (c *Clock) Reached(deadline int64) bool { return !c.Distant(deadline) && c.check(deadline) }

// check is Reached for a deadline before the horizon.
func (c *Clock) check(deadline int64) bool {
	if deadline <= 0 {
		return true
	}
	horizon := c.horizon.Load()
	published := horizon - far
	if horizon != withdrawn && deadline > published+near && rand.Uint32()%checkEvery != 0 {
		return false
	}
	now := c.Now()
	if c.timer != nil && (horizon == withdrawn || now > published+int64(lifetime)) {
		c.publish()
	}
	return deadline <= now
}

// publish gives way to another goroutine that is publishing or withdrawing.
func (c *Clock) publish() {
	if !c.mu.TryLock() {
		return
	}
	defer c.mu.Unlock()
	c.timer.Reset(lifetime)
	c.horizon.Store(Add(c.Now(), time.Duration(far)))
}

func (c *Clock) withdraw() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.horizon.Store(withdrawn)
}

// Add returns t+d, held between zero and Never.
func Add(t int64, d time.Duration) int64 {
	if d > 0 && t > Never-int64(d) {
		return Never
	}
	return max(0, t+int64(d))
}

// Jitter lengthens a positive duration by a uniform part of up to that share of it. It saturates.
func Jitter(d time.Duration, share float64) time.Duration {
	if d <= 0 {
		return d
	}
	extra := time.Duration(float64(d) * share * rand.Float64())
	return d + min(extra, math.MaxInt64-d)
}

// SweepEvery is the grid on which sweeps run, so that entries due close together share one.
const SweepEvery = 500 * time.Millisecond

// SweepAfter returns the time of the sweep for what is due at t.
func SweepAfter(t int64) int64 { return Add(t-t%int64(SweepEvery), SweepEvery) }

// At returns the reading at which t comes, by today's wall clock.
func (c *Clock) At(t time.Time) int64 { return max(0, int64(t.Sub(c.Align()))) }

// Time is the inverse of At. It returns the zero time for Never. The result's monotonic part is
// exact, and its wall part is right as of the last Align.
func (c *Clock) Time(reading int64) time.Time {
	if reading == Never {
		return time.Time{}
	}
	return c.wall.Load().Add(time.Duration(reading))
}

// Align follows any step of the wall clock, and returns the time of reading zero.
func (c *Clock) Align() time.Time {
	known, now := *c.wall.Load(), time.Now()
	zero := now.Add(-now.Sub(c.zero))
	if zero.Round(0).Sub(known).Abs() < wallStep { // Round(0) compares by the wall clock
		return known
	}
	c.wall.Store(new(zero))
	return zero
}
