package main

import (
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

var clockContenders = []contender.Contender{contender.Defter, contender.DefterExact, contender.Otter}

func (c *comparison) shortTTLs() error {
	t := table{{"Million requests a second"}}
	for _, who := range clockContenders {
		t[0] = append(t[0], who.Name)
	}
	for _, ttl := range []time.Duration{10 * time.Second, 50 * time.Millisecond} {
		w := workload.Read10s
		w.TTL = ttl
		rs, err := c.interleave(turn{Measure: "throughput", Workload: w, Duration: c.duration}, clockContenders, c.rounds)
		if err != nil {
			return err
		}
		row := []string{"TTL of " + ttl.String()}
		for _, who := range clockContenders {
			row = append(row, rs.of(who).samples["speed"].format("%.1f"))
		}
		t = append(t, row)
		c.contest(rs, highest, column{"Reads with a " + row[0] + ", M/s", "speed", "%.1f"})
	}
	c.heading("Short TTLs")
	c.paragraph(`By default a hit reads [the system clock](design.md#the-clock) only near its deadline. At 50 ms that is every hit, and entries
expire and are set again. defter-exact has ExactClock. It reads the clock on every hit, as otter does by default.`)
	c.table(t)
	return nil
}
