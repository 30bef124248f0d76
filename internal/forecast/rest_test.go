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

func TestHeavyTrafficThatKeepsChangingIsFollowedWithinTheAllowance(t *testing.T) {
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

func TestOnlyHeavyTrafficLetsTheMiniaturesRest(t *testing.T) {
	race.Skip(t)
	const lookups = 1_000_000
	for name, c := range map[string]struct {
		pause       time.Duration // after each thousand lookups
		least, most float64       // of the lookups, that reach the miniatures
	}{
		"heavy": {time.Millisecond, 0.01, 0.1},
		"light": {time.Second, 1, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			f, steps := newSieved(100)
			for hash := range uint64(lookups) {
				f.LookedUp(hash, false)
				if hash%1000 == 0 {
					time.Sleep(c.pause)
				}
			}
			share := steps() / lookups
			assert.GreaterOrEqual(t, share, c.least, name)
			assert.LessOrEqual(t, share, c.most, name)
		})
	}
}

// Time stands still here but for the sleeps, so all traffic is heavy.
func TestAfterARest(t *testing.T) {
	race.Skip(t)
	for name, c := range map[string]struct {
		change func(*testing.T, *cache)
		keys   uint64
		want   []float64
	}{
		"more misses": {func(*testing.T, *cache) {}, 8000, []float64{1. / 32, 1. / 16, 1. / 8, 1. / 4, 1. / 2}},
		"no more misses": {
			func(*testing.T, *cache) { time.Sleep(8 * time.Second) }, 200, []float64{1, 1, 1, 1, 1},
		},
		"a new cap": {
			func(t *testing.T, c *cache) { assert.NoError(t, c.SetMaxEntries(2000)) }, 400, []float64{1, 1, 1, 1, 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cache := newCache(t, config{MaxEntries: 1000, Policy: defter.LRU, Forecast: true})
				uniform(cache, 1000, 200_000)
				expect(t, cache, 0.25, 0.5, 1, 1, 1)
				c.change(t, cache)
				uniform(cache, c.keys, 100_000)
				expect(t, cache, c.want...)
			})
		})
	}
}

// The keys drift, so all that the miniatures hold after a rest is useless.
func TestMissesWhileCatchingUpDoNotCount(t *testing.T) {
	race.Skip(t)
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, config{MaxEntries: 1000, Policy: defter.LRU, Forecast: true})
		random, sent := rand.New(rand.NewPCG(1, 2)), uint64(0)
		send := func(lookups int) {
			for range lookups {
				sent++
				fetch(c, sent/50+random.Uint64N(3000))
			}
		}
		send(400_000)
		time.Sleep(8 * time.Second)
		for range 20 {
			send(2000)
			expect(t, c, 1./12, 1./6, 1./3, 0.65, 0.98)
		}
	})
}
