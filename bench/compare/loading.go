package main

import (
	"context"
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

func (c *comparison) loading() error {
	rs, err := c.interleave(turn{Measure: "loading", Duration: c.duration}, workload.Loaders, c.rounds)
	if err != nil {
		return err
	}
	c.heading("Loads")
	c.paragraph(`One goroutine asks a full cache for new keys, with a context that can be cancelled, and the loader returns at once. defter
runs each loader on its own goroutine, so that a caller can leave. handoff is the least that this can cost: a Get, and a bare
goroutine that sets the key. defter-inline has InlineLoads, and like otter uses the caller's goroutine.
golang.org/x/sync/singleflight stores nothing.`)
	c.compete("Load", rs, lowest, column{"Uncontended miss, ns", "miss", "%.0f"}, column{"Allocations", "allocations", "%.1f"})
	c.contestFor(workload.DefterInline, rs, lowest, column{"Load: Uncontended miss with InlineLoads, ns", "miss", "%.0f"})
	otter := rs.library(contender.Otter.Library, "miss", lowest).median("miss")
	c.ratios(ratio{"defter-inline's speed over otter's", otter / rs.of(workload.DefterInline).median("miss")})
	return nil
}

func (c *comparison) stampede() error {
	rs, err := c.interleave(turn{Measure: "stampede"}, workload.Coalescers, min(c.rounds, 3))
	if err != nil {
		return err
	}
	c.heading("A stampede")
	c.paragraph(`100,000 goroutines ask for one absent key, and the loader waits for all. Gathering includes starting them. Release runs from
the end of the load until the last has its value.`)
	c.compete("Stampede", rs, lowest, column{"Loads", "loads", "%.0f"}, column{"Gathering, ms", "gather", "%.0f"}, column{"Release, ms", "release", "%.0f"})
	return nil
}

func measureStampede(t turn) (figures, error) {
	stampede, err := workload.RunStampede(t.Contender, 100_000)
	return figures{"loads": float64(stampede.Loads), "gather": milliseconds(stampede.Gather), "release": milliseconds(stampede.Release)}, err
}

func measureLoading(t turn) (figures, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	get, err := workload.NewReadThrough(ctx, t.Contender, func(key string) string { return key })
	if err != nil {
		return nil, err
	}
	keys := make([]string, 1<<20)
	for i := range keys {
		keys[i] = workload.Key(i)
	}
	warm := 2 * workload.ChurnTTL.Capacity
	for _, key := range keys[:warm] {
		if _, err := get(key); err != nil {
			return nil, err
		}
	}
	misses, before, start := 0.0, memStats(), time.Now()
	for i, key := range keys[warm:] {
		if _, err := get(key); err != nil {
			return nil, err
		}
		misses++
		if i%1024 == 0 && time.Since(start) > t.Duration {
			break
		}
	}
	return figures{
		"miss":        float64(time.Since(start)) / misses,
		"allocations": float64(memStats().Mallocs-before.Mallocs) / misses,
	}, nil
}
