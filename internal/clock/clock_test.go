package clock

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHorizonStandsOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(false)
		near, far := Add(c.Now(), time.Minute), Add(c.Now(), time.Hour)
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

// The timer is stopped, as if the process were too busy to run it.
func TestT1ALateTimerMissesNoDeadline(t *testing.T) {
	for ttl, readers := range map[time.Duration]int{29 * time.Second: 0, 9 * time.Minute: 100 * checkEvery} {
		synctest.Test(t, func(t *testing.T) {
			c := New(false)
			deadline := Add(c.Now(), ttl)
			assert.False(t, c.Reached(deadline))
			c.timer.Stop()
			time.Sleep(ttl)
			for range readers {
				c.Reached(deadline)
			}
			for range 100 {
				assert.True(t, c.Reached(deadline), ttl)
			}
		})
	}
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
	c.wall.Store(new(c.zero.Round(0).Add(-time.Hour)))

	assert.False(t, c.Reached(deadline))
	inAMinute := time.Now().Add(time.Minute).Round(0)
	assert.InDelta(t, deadline, c.At(inAMinute), float64(30*time.Second))
	assert.WithinDuration(t, inAMinute, c.Time(deadline).Round(0), 30*time.Second)
}
