// Package clock keeps time as a number of nanoseconds, and spares most readers the cost of asking the system
// for it. That time is monotonic, and passes while the machine sleeps.
//
// A reader that does ask publishes a horizon, 100 ms after its reading. Others know that a later deadline has not
// passed, for as long as the processor's counter shows that the reading is under about a millisecond old. The
// counter needs no calibration for that. If it jumps or runs back, that costs one more reading.
//
// In a synctest bubble time jumps while the counter hardly moves, so a timer withdraws the horizon before it comes.
// An idle clock has no timer running.
package clock

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/cacheline"
)

// Never is later than any reading.
const Never = math.MaxInt64

const (
	reach     = 100 * time.Millisecond // from a reading to its horizon
	lifetime  = reach / 2              // of a horizon, by the timer
	withdrawn = Never - 1              // the horizon when there is no reading; only Never lies beyond it

	// headStart puts zero well before the first reading, so that past times are positive too.
	headStart = 10 * 365 * 24 * time.Hour
)

// A Clock is safe for concurrent use. Its readings are positive.
type Clock struct {
	// Written under publishing, in this order, and read in the other. So a horizon is never older than its ticks.
	horizon atomic.Int64
	readAt  atomic.Uint64

	recent   uint64 // the ticks for which a horizon is trusted; 0 for an exact clock
	start    time.Time
	compared atomic.Int64              // how long after start the wall clock was last looked at
	slept    atomic.Int64              // since start; written under aligning
	wall     atomic.Pointer[time.Time] // zero, by the wall clock as last seen; written under aligning
	_        cacheline.Pad

	publishing sync.Mutex
	timer      *time.Timer // withdraws the horizon; guarded by publishing

	aligning     sync.Mutex
	alarms       []*Alarm // guarded by aligning
	asleepBefore time.Duration

	uptime func() (time.Duration, bool) // which tests replace
}

// New returns a clock. An exact one never publishes a horizon.
func New(exact bool) *Clock {
	c := &Clock{start: time.Now().Add(-headStart), uptime: uptime}
	c.asleepBefore = c.asleep()
	c.wall.Store(&c.start)
	c.horizon.Store(withdrawn)
	if !exact {
		c.recent = recentTicks()
	}
	if c.recent != 0 {
		c.timer = time.AfterFunc(time.Hour, c.withdraw) // now, so that it belongs to the bubble of its cache
		c.timer.Stop()
	}
	return c
}

// Now returns an exact reading.
func (c *Clock) Now() int64 {
	awake := int64(time.Since(c.start))
	if awake-c.compared.Load() >= compareEvery {
		c.Align()
	}
	return awake + c.slept.Load()
}

// Horizon returns a time that has not come, provided that IsRecent then accepts readAt.
func (c *Clock) Horizon() (horizon int64, readAt uint64) {
	readAt = c.readAt.Load()
	return c.horizon.Load(), readAt
}

// IsRecent reports whether a horizon still holds.
func (c *Clock) IsRecent(readAt uint64) bool { return ticks()-readAt < c.recent }

// Distant reports whether the deadline is known, without a reading, not to have passed.
func (c *Clock) Distant(deadline int64) bool {
	horizon, readAt := c.Horizon()
	return deadline == Never || deadline > horizon && c.IsRecent(readAt)
}

// Reached reports whether the deadline is now or has passed.
func (c *Clock) Reached(deadline int64) bool { return deadline != Never && c.check(deadline) }

func (c *Clock) check(deadline int64) bool {
	if horizon, readAt := c.Horizon(); deadline > horizon && c.IsRecent(readAt) {
		return false
	}
	if deadline <= 0 {
		return true
	}
	now := c.Now()
	if c.recent != 0 && deadline-now > int64(reach) {
		c.publish()
	}
	return deadline <= now
}

// publish gives way to another goroutine that is publishing or withdrawing.
func (c *Clock) publish() {
	locked := c.publishing.TryLock()
	if !locked {
		return
	}
	defer c.publishing.Unlock()
	if c.horizon.Load() == withdrawn {
		c.timer.Reset(lifetime)
	}
	readAt := ticks() // before the reading, which is thus no older
	c.horizon.Store(min(Add(c.Now(), reach), withdrawn-1))
	c.readAt.Store(readAt)
}

func (c *Clock) withdraw() {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	c.horizon.Store(withdrawn)
}

// Add takes a t that is not negative. It returns t+d, held between zero and Never.
func Add(t int64, d time.Duration) int64 {
	return max(0, t+min(int64(d), Never-t))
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
