package main

import (
	"time"

	"github.com/defter/defter/bench/internal/workload"
)

func (c *comparison) loading() error {
	rs, err := c.interleave(turn{Measure: "loading", Duration: c.duration}, workload.Loaders, c.rounds)
	if err != nil {
		return err
	}
	c.heading("Loads")
	c.paragraph(`In an uncontended miss, one goroutine asks a full cache of 32K entries for new keys, and the loader returns at once.
golang.org/x/sync/singleflight keeps nothing, so it neither stores nor evicts. defter runs each loader on a goroutine of its
own, so that a caller can leave without ending the load; the other two run it on the caller's.`)
	c.compete("Load", rs, lowest, column{"Uncontended miss, ns", "miss", "%.0f"}, column{"Allocations", "allocations", "%.1f"})
	c.paragraph(`In the stampede, 100,000 goroutines ask for one absent key, and the loader waits until all have arrived. Gathering includes
starting the goroutines. Release runs from the end of the load until the last caller has its value.`)
	c.compete("Stampede", rs, lowest, column{"Loads", "loads", "%.0f"}, column{"Gathering, ms", "gather", "%.0f"}, column{"Release, ms", "release", "%.0f"})
	return nil
}

func measureLoading(t turn) (figures, error) {
	result, err := measureMisses(t)
	if err != nil {
		return nil, err
	}
	stampede, err := workload.RunStampede(t.Contender, 100_000)
	result["loads"] = float64(stampede.Loads)
	result["gather"], result["release"] = milliseconds(stampede.Gather), milliseconds(stampede.Release)
	return result, err
}

func measureMisses(t turn) (figures, error) {
	get, err := workload.NewReadThrough(t.Contender, func(key string) string { return key })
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
		if misses++; i%1024 == 0 && time.Since(start) > t.Duration {
			break
		}
	}
	return figures{
		"miss":        float64(time.Since(start)) / misses,
		"allocations": float64(memStats().Mallocs-before.Mallocs) / misses,
	}, nil
}
