package defter

import (
	"math/rand/v2"
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	forecasting "github.com/defter/defter/internal/forecast"
)

// An Estimate is the hit ratio that a cache's recent traffic would have had under another cap.
type Estimate struct {
	Scale    float64 // of the present cap
	HitRatio float64 // 0 to 1
}

func (e *engine) estimates() []Estimate {
	if e.forecast == nil {
		return nil
	}
	ratios, ok := e.forecast.model.HitRatios()
	if !ok {
		return nil
	}
	estimates := make([]Estimate, len(ratios))
	for i, ratio := range ratios {
		estimates[i] = Estimate{Scale: forecasting.Scales[i], HitRatio: ratio}
	}
	return estimates
}

// A forecast passes a sample of a cache's traffic to package forecast. It is fixed by New.
type forecast struct {
	model    forecasting.Forecast
	clock    *clock.Clock
	capacity *capacity
	stale    time.Duration // how long past its deadline a value still makes a hit
}

// startForecast is for New, once the storage is ready.
func (e *engine) startForecast() {
	cfg := &e.cfg
	e.forecast = &forecast{clock: e.clock, capacity: &e.capacity, stale: cfg.staleWhileRevalidate}
	model := forecasting.Config{
		Room: &e.capacity.room,
		New:  func() forecasting.Miniature { return newMiniature(cfg.policy, cfg.maxBytes != 0 || cfg.maxWeight != 0) },
	}
	if !cfg.disableStats {
		model.Traffic = e.traffic
	}
	model.Keys, model.Charge = forecasting.Plan(cfg.heapLimit())
	e.capacity.setAside(model.Charge)
	e.forecast.model.Init(model)
}

func (e *engine) traffic() forecasting.Traffic {
	missed := e.hits.Count.Sum(miss) + e.hits.Count.Sum(errorHit) + e.hits.Count.Sum(fallbackHit)
	answered := e.hits.Count.Sum(hit) + e.hits.Count.Sum(staleHit) + e.hits.Count.Sum(negativeHit)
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

// magnify multiplies a miniature's sizes and its cap on them, so that fractions of a unit count.
const magnify = 256

// newMiniature hides its type from users' packages, each of which would otherwise compile it again.
//
//go:noinline
func newMiniature(policy Policy, countsBytes bool) forecasting.Miniature {
	cfg := Config[uint64, forecasting.Record]{MaxEntries: Unlimited, Policy: policy, Shards: 1, DisableStats: true}
	if countsBytes {
		cfg.MaxWeight = budget.NoLimit // so that its own table does not count
		cfg.Size = func(_ uint64, r forecasting.Record) int64 { return int64(r.Bytes * magnify) }
	}
	c, _ := New(cfg) // the policy has been validated
	return miniature{c}
}

func (m miniature) Has(hash uint64) bool {
	key := m.engine.keys.Key(erased.To(&erased.Var[uint64]{V: hash}))
	_, ok := m.engine.shardOf(key.Hash).peek(key, erased.To(&erased.Var[forecasting.Record]{}), 0)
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
		err := m.engine.resize(func(old *budget.Usage) { *old = limit })
		if err == nil {
			return
		}
		m.DeleteFunc(func(uint64, forecasting.Record) bool { return rand.N(16) == 0 })
	}
}
