// Package clock keeps monotonic time as a number of nanoseconds, and spares most readers the cost
// of asking the system for it.
//
// A reader that does ask publishes a horizon, one second ahead, and a one-shot timer withdraws it
// 20 ms later. While it stands, a deadline beyond it cannot have passed. An idle clock has no timer
// running. The limit: a process that is frozen for over a second may trust an old horizon in the
// instant between its thaw and the timer.
package clock

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Never is later than any reading.
const Never = math.MaxInt64

const (
	reach     = int64(time.Second)
	lifetime  = 20 * time.Millisecond
	withdrawn = Never - 1 // only Never lies beyond it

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

// New returns a clock. An exact one never publishes a horizon.
func New(exact bool) *Clock {
	c := &Clock{zero: time.Now().Add(-headStart)}
	c.wall.Store(&c.zero)
	c.horizon.Store(withdrawn)
	if !exact {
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
func (c *Clock) Reached(deadline int64) bool {
	if c.Distant(deadline) {
		return false
	}
	if c.timer != nil && c.horizon.Load() == withdrawn && c.mu.TryLock() {
		c.timer.Reset(lifetime)
		c.horizon.Store(c.Now() + reach)
		c.mu.Unlock()
	}
	return deadline <= c.Now()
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
