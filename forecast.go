package defter

import (
	"math/rand/v2"
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	forecasting "github.com/defter/defter/internal/forecast"
)

// An Estimate is the hit ratio that a cache's recent traffic would have had under another cap.
type Estimate struct {
	Scale    float64 // of the present cap
	HitRatio float64 // 0 to 1
}

// Forecast estimates the recent hit ratio at five or more caps, from a quarter to four times the
// present one, in rising order. A cache with both caps has both scaled. It returns nil without
// Config.Forecast or a cap, or before there is enough traffic.
func (c *Cache[K, V]) Forecast() []Estimate {
	if c.forecast == nil {
		return nil
	}
	ratios, ok := c.forecast.model.HitRatios()
	if !ok {
		return nil
	}
	estimates := make([]Estimate, len(ratios))
	for i, ratio := range ratios {
		estimates[i] = Estimate{Scale: forecasting.Scales[i], HitRatio: ratio}
	}
	return estimates
}

// MaxBytes returns the present cap in bytes, which package autosize may be changing. It is 0 for a cache
// that was made without one.
func (c *Cache[K, V]) MaxBytes() int64 { return c.Config().MaxBytes }

// A forecast passes a sample of a cache's traffic to package forecast. It is fixed by New.
type forecast struct {
	model    forecasting.Forecast
	clock    *clock.Clock
	capacity *capacity
	stale    time.Duration // how long past its deadline a value still makes a hit
}

// startForecast is for New, once the storage is ready.
func (c *Cache[K, V]) startForecast() {
	cfg := &c.cfg
	c.forecast = &forecast{clock: c.clock, capacity: &c.capacity, stale: cfg.StaleWhileRevalidate}
	model := forecasting.Config{
		Room: &c.capacity.room,
		New:  func() forecasting.Miniature { return newMiniature(cfg.Policy, cfg.MaxBytes != 0) },
	}
	if !cfg.DisableStats {
		model.Traffic = c.traffic
	}
	model.Keys, model.Charge = forecasting.Plan(cfg.limit().Bytes)
	c.capacity.setAside(model.Charge)
	c.forecast.model.Init(model)
}

func (c *Cache[K, V]) traffic() forecasting.Traffic {
	missed := c.lookups.Sum(miss) + c.lookups.Sum(errorHit)
	answered := c.lookups.Sum(hit) + c.lookups.Sum(staleHit) + c.lookups.Sum(negativeHit)
	return forecasting.Traffic{Lookups: answered + missed, Misses: missed}
}

// lookedUp is told of each lookup that counts in Stats, or would but for DisableStats. No lock is held.
func (f *forecast) lookedUp(hash uint64, hit bool) {
	if f.model.Samples(hash) {
		f.model.LookedUp(hash, hit)
	}
}

// stored and deleted are told of each write, under its shard's lock.

func (f *forecast) stored(hash uint64, a *attrs) {
	if f.model.Samples(hash) {
		f.model.Stored(hash, f.recordOf(a))
	}
}

func (f *forecast) deleted(hash uint64) {
	if f.model.Samples(hash) {
		f.model.Deleted(hash)
	}
}

// cleared is told of Clear. No lock is held.
func (f *forecast) cleared() { f.model.Cleared() }

// recordOf gives the entry an equal share of the tables and tag indexes.
func (f *forecast) recordOf(a *attrs) forecasting.Record {
	c := f.capacity
	share := float32(c.overhead.Load()) / float32(max(1, c.values()))
	r := forecasting.Record{Bytes: float32(a.bytes) + share, Cost: float32(a.cost), Sliding: a.sliding, Pinned: a.pinned}
	if a.deadline != never {
		r.Life = max(1, float32(a.deadline-f.clock.Now())+float32(f.stale))
	}
	return r
}

// A miniature is a cache in its own right, so it runs the very policy that it stands for.
type miniature struct {
	*Cache[uint64, forecasting.Record]
}

// magnify multiplies a miniature's sizes and its byte cap, so that its own table is as nothing beside them.
const magnify = 256

// newMiniature hides its type from users' packages, each of which would otherwise compile it again.
//
//go:noinline
func newMiniature(policy Policy, countsBytes bool) forecasting.Miniature {
	cfg := Config[uint64, forecasting.Record]{MaxEntries: Unlimited, Policy: policy, Shards: 1, DisableStats: true}
	if countsBytes {
		cfg.MaxBytes = budget.NoLimit
		cfg.Size = func(_ uint64, r forecasting.Record) int64 { return int64(r.Bytes * magnify) }
	}
	c, _ := New(cfg) // the policy has been validated
	return miniature{c}
}

func (m miniature) Has(hash uint64) bool {
	own := m.hash(hash)
	_, _, ok := m.shardOf(own).peek(own, hash, 0)
	return ok
}

func (m miniature) Store(hash uint64, r forecasting.Record) {
	const longest = 1 << 62         // a float32 that is rounded up must still be a Duration
	_ = m.SetWith(hash, r, Options{ // a refusal shows as misses
		TTL:     time.Duration(min(r.Life, longest)),
		Cost:    time.Duration(min(r.Cost, longest)),
		Sliding: r.Sliding,
		Pinned:  r.Pinned,
	})
}

// SetLimit drops entries at random if too many are protected. A cache of that size would have refused them.
func (m miniature) SetLimit(limit budget.Usage) {
	if limit.Bytes != budget.NoLimit {
		limit.Bytes = min(limit.Bytes, budget.NoLimit/magnify) * magnify
	}
	for {
		err := m.resize(func(old *budget.Usage) { *old = limit })
		if err == nil {
			return
		}
		m.DeleteFunc(func(uint64, forecasting.Record) bool { return rand.N(16) == 0 })
	}
}
