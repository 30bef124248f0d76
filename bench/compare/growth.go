package main

import (
	"fmt"
	"math"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/defter/defter/bench/internal/contender"
)

const million = 1_000_000

// growthStops returns the sizes at which the heap is measured. The first is where timing starts.
func growthStops(entries int) []int {
	tenth := entries / 10
	return []int{tenth, 2 * tenth, 4 * tenth, 7 * tenth, entries}
}

func (c *comparison) growth() error {
	growing := []contender.Contender{contender.Defter, contender.OtterCoarse, contender.Xsync}
	rs, err := c.interleave(turn{Measure: "growth", Entries: c.entries}, growing, 1)
	if err != nil {
		return err
	}
	stalls, err := c.interleave(turn{Measure: "resizing", Entries: c.entries}, []contender.Contender{contender.Defter}, 1)
	if err != nil {
		return err
	}

	stops, last := growthStops(c.entries), decimal(c.entries)
	c.heading("Growth from " + decimal(stops[0]) + " to " + last + " entries")
	c.paragraph(`One goroutine sets new uint64 pairs with a TTL, once, in a cache that was not presized. The fast plain LRUs allocate
everything in advance, and are left out. Bytes are a mean over five sizes. Times include a reading of the clock.`)
	c.compete("Growth", rs, lowest, column{"Bytes per entry", "heap", "%.1f"}, column{"Set, ns", "set", "%.0f"}, column{"Slowest Set, ms", "slowest", "%.1f"},
		column{"Get at " + last + ", ns", "get", "%.0f"}, column{"Collector, ns per Set", "gc", "%.0f"})
	c.paragraph(`A resize stalls at the same size every time, and the machine does not. In %d growths with the collector off, defter's slowest Set
that recurred in the same stretch of %d Sets took %s ms.`, stallPasses, stretch, number("%.2f", stalls.ours("recurring")))
	return nil
}

// A grower adds keys to a cache.
type grower struct {
	contender.Cache[uint64, uint64]
	size int
}

// newGrower leaves a margin, since some caches evict a little before they are full.
func newGrower(who contender.Contender, entries int) (*grower, error) {
	cache, err := contender.NewNumbers(who, contender.Config{Capacity: entries + entries/10, TTL: time.Hour, Grow: true})
	return &grower{Cache: cache}, err
}

// growTo returns the time of the slowest Set.
func (g *grower) growTo(size int) (slowest time.Duration) {
	start := time.Now()
	for last := time.Duration(0); g.size < size; g.size++ {
		g.Set(uint64(g.size), 0)
		now := time.Since(start)
		slowest, last = max(slowest, now-last), now
		if g.size%contender.SettleEvery == 0 {
			g.Settle()
			last = time.Since(start)
		}
	}
	return slowest
}

func measureGrowth(t turn) (figures, error) {
	before := liveHeap()
	g, err := newGrower(t.Contender, t.Entries)
	if err != nil {
		return nil, err
	}
	defer g.Close()

	result := figures{}
	var growing, slowest, collecting time.Duration
	stops := growthStops(t.Entries)
	for i, stop := range stops {
		start, collected := time.Now(), collectorTime()
		stall := g.growTo(stop)
		g.Settle()
		if i > 0 {
			growing, slowest = growing+time.Since(start), max(slowest, stall)
			collecting += collectorTime() - collected
		}
		result["heap"] += (liveHeap() - before) / float64(stop*len(stops))
	}
	sets := float64(g.size - stops[0])
	result["set"], result["gc"] = float64(growing)/sets, float64(collecting)/sets
	result["slowest"] = milliseconds(slowest)

	start := time.Now()
	err = g.checkKept(million)
	result["get"] = float64(time.Since(start)) / million
	return result, err
}

// checkKept gets n scattered keys. A cache that had dropped them would win for the wrong reason.
func (g *grower) checkKept(n int) error {
	found := held(g.Cache, n, func(i int) uint64 { return uint64(i) * 2654435761 % uint64(g.size) })
	if found < n*99/100 {
		return fmt.Errorf("only %d of %d keys were kept", found, n)
	}
	return nil
}

const (
	stallPasses = 3
	stretch     = 2000
)

func measureResizing(t turn) (figures, error) {
	debug.SetGCPercent(-1)
	first, last := growthStops(t.Entries)[0], t.Entries
	least := slices.Repeat([]time.Duration{math.MaxInt64}, (last-first)/stretch)
	for range stallPasses {
		liveHeap() // frees the last pass's cache
		g, err := newGrower(t.Contender, t.Entries)
		if err != nil {
			return nil, err
		}
		g.growTo(first)
		for i := range least {
			stall := g.growTo(g.size + stretch)
			least[i] = min(least[i], stall)
		}
		g.Close()
	}
	return figures{"recurring": milliseconds(slices.Max(least))}, nil
}

// collectorTime is the processor time of all the collections that have ended.
func collectorTime() time.Duration {
	total := []metrics.Sample{{Name: "/cpu/classes/gc/total:cpu-seconds"}}
	metrics.Read(total)
	return time.Duration(total[0].Value.Float64() * float64(time.Second))
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
