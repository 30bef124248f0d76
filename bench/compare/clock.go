package main

import (
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

func (c *comparison) shortTTLs() error {
	columns := []column{{"TTL of an hour", "1h", "%.1f"}, {"5 minutes", "5m", "%.1f"}, {"25 seconds", "25s", "%.1f"}}
	var all results
	for _, col := range columns {
		w := workload.ReadTTL
		var err error
		w.TTL, err = time.ParseDuration(col.figure)
		if err != nil {
			return err
		}
		rs, err := c.interleave(turn{Measure: "throughput", Workload: w, Duration: c.duration}, []contender.Contender{contender.Defter, contender.OtterCoarse}, c.rounds)
		if err != nil {
			return err
		}
		if all == nil {
			all = rs
		}
		for i, r := range rs {
			all[i].samples[col.figure] = r.samples["speed"]
		}
	}
	c.heading("Short TTLs")
	c.paragraph(`read-ttl with three TTLs, in millions of requests a second. defter reads the system clock on no hit at an hour from
the deadline, on one in 32 at five minutes, and on every hit within 30 seconds.`)
	c.table(all.table(columns...))
	return nil
}
