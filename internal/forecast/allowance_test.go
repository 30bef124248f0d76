package forecast_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/forecast"
	"github.com/defter/defter/internal/race"
)

// A sieve is a miniature that keeps nothing, and counts the lookups that reach it.
type sieve struct {
	forecast.Miniature
	gets *int
}

func (s sieve) Get(uint64) (forecast.Record, bool) { *s.gets++; return forecast.Record{}, false }
func (sieve) Delete(uint64) bool                   { return false }
func (sieve) Len() int                             { return 0 }
func (sieve) SetLimit(budget.Usage)                {}

func (sieve) Store(uint64, forecast.Record)                     {}
func (sieve) DeleteFunc(func(uint64, forecast.Record) bool) int { return 0 }

// newSieved returns a forecast with a sample of 100 of the entries, and the count of lookups that it repeats.
func newSieved(entries int64) (_ *forecast.Forecast, steps func() float64) {
	room, f, gets := new(budget.Budget), new(forecast.Forecast), 0
	room.Limit.Store(budget.Usage{Entries: entries, Bytes: budget.NoLimit})
	f.Init(forecast.Config{Keys: 100, Room: room, New: func() forecast.Miniature { return sieve{gets: &gets} }})
	return f, func() float64 { return float64(gets) / float64(len(forecast.Scales)) }
}

func TestHeavyTrafficIsFollowedWithinTheAllowance(t *testing.T) {
	race.Skip(t)
	synctest.Test(t, func(t *testing.T) {
		f, steps := newSieved(10_000)
		// send takes a second for each 100,000 lookups of the sample's keys, and returns the steps in a second.
		send := func(seconds int) float64 {
			before := steps()
			for i := range uint64(seconds * 100_000) {
				f.LookedUp(i, i/1024%2 == 1)
				if i%100 == 0 {
					time.Sleep(time.Millisecond)
				}
			}
			return (steps() - before) / float64(seconds)
		}
		assert.InDelta(t, 100_000, send(1), 100, "a burst is followed in full")
		send(1)
		assert.InDelta(t, 10_000, send(36), 2000)
	})
}

func TestWritesAloneSpendTheAllowanceAndLeaveTheCurveSound(t *testing.T) {
	race.Skip(t)
	synctest.Test(t, func(t *testing.T) {
		f, steps := newSieved(10_000)
		for hash := range uint64(3 * 80_000) {
			f.Deleted(hash)
		}
		for hash := range uint64(5000) {
			f.LookedUp(hash, false)
		}
		assert.Zero(t, steps())
		ratios, ok := f.HitRatios()
		assert.True(t, ok)
		assert.Equal(t, [5]float64{}, ratios)
	})
}

func TestLightTrafficIsFollowedInFull(t *testing.T) {
	race.Skip(t)
	synctest.Test(t, func(t *testing.T) {
		const lookups = 500_000
		f, steps := newSieved(10_000)
		for hash := range uint64(lookups) {
			f.LookedUp(hash, false)
			if hash%9000 == 0 {
				time.Sleep(time.Second)
			}
		}
		assert.InDelta(t, lookups, steps(), 0.5)
	})
}

// newPaused returns a cache of 1,000 entries whose forecast has spent its allowance on the traffic that send makes.
// The caller is in a bubble, where time stands still.
func newPaused(t *testing.T, send func(c *cache, lookups int)) *cache {
	c := newCache(t, config{MaxEntries: 1 << 20, Policy: defter.LRU, Forecast: true})
	c.Forecast() // with so small a sample, little may be saved
	assert.NoError(t, c.SetMaxEntries(1000))
	c.Forecast() // which widens the sample
	send(c, 400_000)
	return c
}

func TestAChangeOfTrafficIsSeenAfterAPause(t *testing.T) {
	race.Skip(t)
	synctest.Test(t, func(t *testing.T) {
		c := newPaused(t, func(c *cache, lookups int) { uniform(c, 1000, lookups) })
		uniform(c, 200, 100_000)
		expect(t, c, 0.25, 0.5, 1, 1, 1)
		time.Sleep(8 * time.Second)
		uniform(c, 200, 100_000)
		expect(t, c, 1, 1, 1, 1, 1)
	})
}

// The keys drift, so all that the miniatures hold after a pause is useless.
func TestMissesWhileCatchingUpDoNotCount(t *testing.T) {
	race.Skip(t)
	synctest.Test(t, func(t *testing.T) {
		random, sent := rand.New(rand.NewPCG(1, 2)), uint64(0)
		send := func(c *cache, lookups int) {
			for range lookups {
				sent++
				fetch(c, sent/50+random.Uint64N(3000))
			}
		}
		c := newPaused(t, send)
		time.Sleep(8 * time.Second)
		for range 20 {
			send(c, 2000)
			expect(t, c, 1./12, 1./6, 1./3, 0.65, 0.98)
		}
	})
}
