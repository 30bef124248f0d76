package main

import (
	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

var lruWorkloads = []workload.Workload{workload.Read, workload.MixedTTL, workload.ChurnTTL}

func (c *comparison) lruPolicy() error {
	c.heading("Policy: LRU")
	c.paragraph(`defter with Policy: LRU and its default shards.`)
	return c.duel(contender.DefterLRU, contender.Phuslu, true)
}

func (c *comparison) compatLRU() error {
	c.heading("compat/lru")
	c.paragraph(`The drop-in and golang-lru both keep one exact order. Neither has a TTL, so the workloads run without theirs.`)
	return c.duel(contender.CompatLRU, contender.GolangLRU, false)
}

// duel shows the speeds of two contenders on the lruWorkloads.
func (c *comparison) duel(ours, theirs contender.Contender, withTTL bool) error {
	t := table{{"Million requests a second", ours.Name, theirs.Name, "Ratio"}}
	for _, w := range lruWorkloads {
		if !c.workloads.has(w.Name) {
			continue
		}
		if !withTTL {
			w.TTL = 0
		}
		rs, err := c.interleave(turn{Measure: "throughput", Workload: w, Duration: c.duration}, []contender.Contender{ours, theirs}, c.rounds)
		if err != nil {
			return err
		}
		a, b := rs.of(ours).samples["speed"], rs.of(theirs).samples["speed"]
		t = append(t, []string{w.Name, a.format("%.1f"), b.format("%.1f"), number("%.2f", a.median()/b.median())})
		c.contestFor(ours, rs, highest, column{ours.Name + ", " + w.Name + ", M/s", "speed", "%.1f"})
	}
	c.table(t)
	return nil
}
