package main

import (
	"runtime"
	"runtime/debug"
	"time"

	"github.com/defter/defter/bench/internal/contender"
)

const collections = 5

func (c *comparison) collection() error {
	pairs := c.entries / 2
	rs, err := c.interleave(turn{Measure: "collection", Entries: pairs}, []contender.Contender{contender.Defter, contender.Otter, contender.Phuslu}, 1)
	if err != nil {
		return err
	}
	c.heading("One collection with " + decimal(pairs) + " entries")
	c.paragraph(`runtime.GC in an idle process whose cache holds uint64 pairs with a TTL: the median of %d.`, collections)
	c.compete("Collector", rs, lowest, column{"One collection, ms", "collection", "%.2f"})
	return nil
}

func measureCollection(t turn) (figures, error) {
	debug.SetGCPercent(-1) // collecting during the set-up would only take time
	g, err := newGrower(t.Contender, t.Entries)
	if err != nil {
		return nil, err
	}
	defer g.Close()
	g.Fill(t.Entries, func(i int) (uint64, uint64) { return uint64(i), 0 })
	runtime.GC() // frees what growing left behind

	var times sample
	for range collections {
		start := time.Now()
		runtime.GC()
		times = append(times, milliseconds(time.Since(start)))
	}
	g.size = t.Entries
	return figures{"collection": times.median()}, g.checkKept(1000)
}
