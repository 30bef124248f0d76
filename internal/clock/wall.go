package clock

import "time"

const (
	// wallStep is the least change of the wall clock that is told from the noise of reading it.
	wallStep = time.Millisecond
	// compareEvery is less than the monotonic clock runs while a machine falls asleep and wakes.
	compareEvery = int64(time.Millisecond)
)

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

// Align compares the monotonic clock with the wall clock, and returns the time of reading zero. They drift apart
// when the wall clock is stepped, which moves no reading, and when the machine sleeps, which moves them all.
func (c *Clock) Align() time.Time {
	known := *c.wall.Load()
	now := time.Now()
	if c.zeroAt(now).Round(0).Sub(known).Abs() >= wallStep { // Round(0) compares by the wall clock
		known = c.realign()
	}
	c.compared.Store(int64(now.Sub(c.start)))
	return known
}

func (c *Clock) zeroAt(now time.Time) time.Time {
	return now.Add(-now.Sub(c.start) - time.Duration(c.slept.Load()))
}

func (c *Clock) realign() time.Time {
	c.aligning.Lock()
	defer c.aligning.Unlock()
	if slept := c.asleep() - c.asleepBefore; slept >= time.Duration(c.slept.Load())+wallStep {
		c.slept.Store(int64(slept))
		for _, a := range c.alarms {
			go a.ringEarly() // their timers have slept too
		}
	}
	zero := c.zeroAt(time.Now())
	c.wall.Store(&zero)
	return zero
}

// asleep returns a time that grows by as long as the machine sleeps. It is the best of a few tries, any of
// which may be interrupted between its two readings.
func (c *Clock) asleep() time.Duration {
	const tries = 3
	var most time.Duration
	for i := range tries {
		up, ok := c.uptime()
		if !ok {
			return c.asleepBefore
		}
		if lead := up - time.Since(c.start); i == 0 || lead > most {
			most = lead
		}
	}
	return most
}
