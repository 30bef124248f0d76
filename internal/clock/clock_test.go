package clock

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheHorizonIsWithdrawnBeforeItComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(false)
		if c.recent == 0 {
			t.Skip("this platform has no counter")
		}
		c.recent = math.MaxUint64 // as if the counter stood still
		near, far := Add(c.Now(), reach), Add(c.Now(), reach+1)
		assert.False(t, c.Distant(far))
		assert.False(t, c.Reached(far))
		assert.True(t, c.Distant(far))
		assert.False(t, c.Distant(near))

		time.Sleep(lifetime)
		synctest.Wait()
		assert.False(t, c.Distant(far))
		assert.True(t, c.Distant(Never))
	})
}

// The timer is stopped, and the counter runs on or jumps back, as in a process that is frozen and thaws.
func TestT1AFrozenProcessMissesNoDeadline(t *testing.T) {
	for _, ran := range []int64{1, -1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			c := New(false)
			deadline := Add(c.Now(), time.Hour)
			assert.False(t, c.Reached(deadline))
			if c.timer != nil {
				c.timer.Stop()
			}
			time.Sleep(time.Hour)
			c.readAt.Add(-uint64(ran) * c.recent)
			assert.False(t, c.Distant(deadline))
			assert.True(t, c.Reached(deadline))
		})
	}
}

// A machine cannot be put to sleep here, so the clock's record of the time before it is moved instead.
func TestT1TimeAsleepCounts(t *testing.T) {
	for name, asleep := range map[string]time.Duration{"asleep": time.Hour, "a step of the wall clock": 0} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, rang := New(false), make(chan time.Time, 1)
				c.asleepBefore, c.uptime = 0, func() (time.Duration, bool) { return time.Since(c.start) + asleep, true }
				deadline, began := Add(c.Now(), time.Minute), time.Now()
				NewAlarm(c, &rang, func(rang *chan time.Time) { *rang <- time.Now() }).RingBy(deadline)

				c.wall.Store(new(c.start.Add(-2 * time.Hour)))
				time.Sleep(time.Duration(compareEvery))
				assert.Equal(t, asleep > 0, c.Reached(deadline))
				assert.Equal(t, asleep > 0, (<-rang).Sub(began) < time.Minute, "the alarm rang early")
			})
		})
	}
}

func TestUptimeKeepsPaceWithTheMonotonicClock(t *testing.T) {
	c := New(true)
	c.realign()
	assert.Zero(t, c.slept.Load())
}

func TestAnAlarmRingsAtTheEarliestTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, rings := New(true), make(chan time.Time, 3)
		alarm, began := NewAlarm(c, &rings, func(rings *chan time.Time) { *rings <- time.Now() }), time.Now()
		for _, wait := range []time.Duration{time.Hour, time.Second, time.Minute} {
			alarm.RingBy(Add(c.Now(), wait))
		}
		assert.Equal(t, time.Second, (<-rings).Sub(began))

		alarm.RingBy(Add(c.Now(), time.Second))
		alarm.Stop()
		alarm.RingBy(c.Now())
		time.Sleep(2 * time.Hour)
		assert.Empty(t, rings)
	})
}

func TestExactClockHasNoHorizon(t *testing.T) {
	c := New(true)
	far := Add(c.Now(), time.Hour)
	assert.False(t, c.Reached(far))
	assert.False(t, c.Distant(far))
}

func TestAddSaturates(t *testing.T) {
	assert.Equal(t, int64(Never), Add(2, math.MaxInt64-1))
	assert.EqualValues(t, 0, Add(2, math.MinInt64))
}

func TestWallTimesRoundTrip(t *testing.T) {
	c := New(true)
	when := time.Now().Add(time.Hour).Round(0)
	assert.True(t, c.Time(c.At(when)).Equal(when))
}

// T1. The system's wall clock cannot be stepped here, so the clock's record of it is instead.
func TestAStepOfTheWallClockMovesNoDeadline(t *testing.T) {
	c := New(true)
	deadline := Add(c.Now(), time.Minute)
	c.wall.Store(new(c.start.Round(0).Add(-time.Hour)))

	assert.False(t, c.Reached(deadline))
	inAMinute := time.Now().Add(time.Minute).Round(0)
	assert.InDelta(t, deadline, c.At(inAMinute), float64(30*time.Second))
	assert.WithinDuration(t, inAMinute, c.Time(deadline).Round(0), 30*time.Second)
}
