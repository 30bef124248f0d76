package trace

import (
	"errors"
	"strconv"

	"github.com/defter/defter"
	"github.com/defter/defter/bench/internal/contender"
)

// Replay gets each key in turn, and sets it if it misses. It returns the hits.
func Replay(requests []int32, cache contender.Cache[uint64, uint64]) (hits int) {
	for _, key := range requests {
		if _, ok := cache.Get(uint64(key)); ok {
			hits++
		} else {
			cache.Set(uint64(key), 0)
		}
	}
	return hits
}

// A Player is a kind of cache to replay a trace through.
type Player struct {
	Who    contender.Contender
	Policy defter.Policy // if Who is defter; it must be able to evict entries that have no deadline
}

// A Cap is in entries or in bytes. The other field is 0.
type Cap struct {
	Entries int
	Bytes   int64
}

func (c Cap) String() string {
	if c.Bytes != 0 {
		return FormatSize(c.Bytes)
	}
	return strconv.Itoa(c.Entries)
}

// A Score is the share of a trace that a cache answered, in per cent: of its lookups, of their sizes and
// of their costs. It is 0 for what the trace does not have.
type Score struct{ Hits, Bytes, Cost float64 }

// HitRatio is Score, for the hits under a cap in entries.
func (t Trace) HitRatio(p Player, capacity int, progress func(requests int)) (float64, error) {
	score, err := t.Score(p, Cap{Entries: capacity}, progress)
	return score.Hits, err
}

// Score replays the trace through a new cache. Now and then it tells progress how many more requests it
// has made.
func (t Trace) Score(p Player, limit Cap, progress func(requests int)) (Score, error) {
	cache, err := t.newCache(p, limit)
	if err != nil {
		return Score{}, err
	}
	defer cache.Close()

	const reportEvery = 1 << 16
	var hits, bytes, cost share
	for i, key := range t.Requests {
		request := uint64(i)
		switch at(t.Ops, request) {
		case Set:
			cache.Set(uint64(key), request)
		case Delete:
			cache.Delete(uint64(key))
		case Get:
			_, hit := cache.Get(uint64(key))
			if !hit {
				cache.Set(uint64(key), request)
			}
			hits.add(1, hit)
			bytes.add(float64(at(t.Sizes, request)), hit)
			cost.add(float64(at(t.Costs, request)), hit)
		}
		if (i+1)%reportEvery == 0 {
			progress(reportEvery)
		}
	}
	progress(len(t.Requests) % reportEvery)
	return Score{hits.percent(), bytes.percent(), cost.percent()}, nil
}

// newCache returns a cache whose values are the indexes of the requests that stored them.
func (t Trace) newCache(p Player, limit Cap) (cache contender.Cache[uint64, uint64], err error) {
	switch {
	case limit.Bytes != 0 && t.Sizes == nil:
		return cache, errors.New("a cap in bytes needs a log with a size column")
	case p.Who == contender.Defter:
		return t.newDefter(p.Policy, limit)
	case limit.Bytes != 0:
		return cache, errors.New(p.Who.Name + " is replayed only under a cap in entries")
	}
	// Some peers allocate for their whole capacity at once, and room beyond the keys is never used.
	capacity := min(limit.Entries, max(2*t.Distinct, 1000))
	return contender.NewNumbers(p.Who, contender.Config{Capacity: capacity, InStep: true})
}

func (t Trace) newDefter(policy defter.Policy, limit Cap) (contender.Cache[uint64, uint64], error) {
	cfg := defter.Config[uint64, uint64]{MaxEntries: limit.Entries, MaxBytes: limit.Bytes, Policy: policy, DisableStats: true}
	if limit.Bytes != 0 {
		cfg.Size = func(_, request uint64) int64 { return t.Sizes[request] }
	}
	c, err := defter.New(cfg)
	if err != nil {
		return contender.Cache[uint64, uint64]{}, err
	}
	set := func(key, request uint64) {
		var opts defter.Options
		if t.Costs != nil {
			opts.Cost = max(1, t.Costs[request]) // 0 would mean a typical cost
		}
		_ = c.SetWith(key, request, opts) // a value that is too large misses each time
	}
	return contender.Cache[uint64, uint64]{
		Get: c.Get, Set: set, Delete: func(key uint64) { c.Delete(key) }, Close: func() { _ = c.Close() },
	}, nil
}

// at returns zero for a column that is absent.
func at[T any](column []T, request uint64) (value T) {
	if column == nil {
		return value
	}
	return column[request]
}

type share struct{ hit, all float64 }

func (s *share) add(amount float64, hit bool) {
	s.all += amount
	if hit {
		s.hit += amount
	}
}

func (s share) percent() float64 { return 100 * s.hit / max(1, s.all) }

func (t Trace) percent(hits int) float64 { return 100 * float64(hits) / float64(t.Lookups()) }
