package main

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

const (
	mebibyte   = 1 << 20
	byteCap    = 64 * mebibyte
	cappedKeys = million
	valueBytes = 100
)

func (c *comparison) memory() error {
	rs, err := c.interleave(turn{Measure: "pairs", Untimed: true}, contender.Caches, 1)
	if err != nil {
		return err
	}
	c.heading("Heap per entry")
	c.paragraph(`Bytes of live heap for each uint64 pair with a TTL, at five capacities from 45K to 600K. Each cache was filled, and then got twice its
capacity in requests over four times as many keys.`)
	c.table(rs.table(column{"Mean", "mean", "%.1f"}, column{"Most", "most", "%.1f"}))
	c.chart(chart{
		file: "memory", title: "Heap per uint64 pair with a TTL (lower is better)", unit: "bytes",
		series: rs.bars(lowest, "mean"),
	})
	c.contest(rs, lowest, column{"Heap per uint64 pair, bytes", "mean", "%.1f"})
	return nil
}

var pairCapacities = []int{45_000, 100_000, 160_000, 250_000, 600_000}

// decimal writes a number in whole millions, or else in thousands.
func decimal(n int) string {
	if n%million == 0 {
		return fmt.Sprintf("%dM", n/million)
	}
	return fmt.Sprintf("%dK", n/1000)
}

func measurePairs(t turn) (figures, error) {
	result, capacities := figures{}, pairCapacities
	if t.Entries > 0 {
		capacities = []int{t.Entries}
	}
	for _, capacity := range capacities {
		before := liveHeap()
		cache, err := contender.NewNumbers(t.Contender, contender.Config{Capacity: capacity, TTL: time.Hour})
		if err != nil {
			return nil, err
		}
		// Keeping it to the end keeps it in the next one's before, however slowly a closed cache is freed.
		defer cache.Close()
		defer runtime.KeepAlive(cache)

		cache.Fill(capacity, func(i int) (uint64, uint64) { return uint64(i), 0 })
		keys, random := 4*uint64(capacity), rand.New(rand.NewPCG(1, 1))
		for i := range 2 * capacity {
			key := random.Uint64N(keys)
			if _, ok := cache.Get(key); !ok {
				cache.Set(key, key)
			}
			if i%contender.SettleEvery == 0 {
				cache.Settle()
			}
		}
		cache.Settle()
		perPair := (liveHeap() - before) / float64(held(cache, int(keys), func(i int) uint64 { return uint64(i) }))
		result["most"] = max(result["most"], perPair)
		result["mean"] += perPair / float64(len(capacities))
	}
	return result, nil
}

func (c *comparison) byteCap() error {
	weighing := slices.DeleteFunc(slices.Clone(contender.Caches), func(who contender.Contender) bool { return !who.Weighs() })
	rs, err := c.interleave(turn{Measure: "cap", Untimed: true}, weighing, 1)
	if err != nil {
		return err
	}
	c.heading("A cap of 64 MiB")
	c.paragraph(`The live heap after a million keys of 25 bytes, with values of 100 bytes and a TTL. defter has MaxBytes. The rivals are
told that an entry weighs 125 bytes, to which ristretto adds its own estimate.`)
	c.table(rs.table(column{"× the cap", "times", "%.2f"},
		column{"Entries", "entries", "%.0f"}, column{"Bytes per entry", "each", "%.0f"}))
	c.contest(rs, lowest, column{"Heap per entry under a cap of 64 MiB, bytes", "each", "%.0f"})
	return nil
}

func measureByteCap(t turn) (figures, error) {
	const entryBytes = workload.KeyBytes + valueBytes
	before := liveHeap()
	cache, err := contender.NewStrings(t.Contender, contender.Config{
		MaxBytes: byteCap, Capacity: byteCap / entryBytes, TTL: time.Hour, Grow: true,
	})
	if err != nil {
		return nil, err
	}
	defer cache.Close()
	cache.Fill(cappedKeys, func(i int) (string, string) { return workload.Key(i), strings.Repeat("v", valueBytes) })
	heap := liveHeap() - before
	entries := float64(held(cache, cappedKeys, workload.Key))
	return figures{"times": heap / byteCap, "entries": entries, "each": heap / entries}, nil
}

// held counts the keys numbered below n that a cache has.
func held[K contender.Key, V any](cache contender.Cache[K, V], n int, key func(int) K) int {
	count := 0
	for i := range n {
		if _, ok := cache.Get(key(i)); ok {
			count++
		}
	}
	return count
}

// liveHeap collects twice, since a sync.Pool outlives one collection.
func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	return float64(memStats().HeapAlloc)
}
