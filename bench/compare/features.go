package main

import (
	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

var featureContenders = []contender.Contender{contender.Defter, contender.DefterNoStats, contender.DefterIdle, contender.DefterTagged}

const featurePairs = 100_000

func (c *comparison) features() error {
	reads, err := c.interleave(turn{Measure: "throughput", Workload: workload.ReadTTL, Duration: c.duration}, featureContenders, c.rounds)
	if err != nil {
		return err
	}
	writes, err := c.interleave(turn{Measure: "throughput", Workload: workload.WriteTTL, Duration: c.duration}, featureContenders, c.rounds)
	if err != nil {
		return err
	}
	rs, err := c.interleave(turn{Measure: "pairs", Entries: featurePairs, Untimed: true}, featureContenders, 1)
	if err != nil {
		return err
	}
	for i, r := range rs {
		r.samples["read"], r.samples["write"] = reads[i].samples["speed"], writes[i].samples["speed"]
	}

	c.heading("The price of features")
	c.paragraph(`defter-nostats has DisableStats. defter-idle has features that the requests do not use: RefreshBefore, both stale windows,
NegativeTTL, ErrorBackoff, a Guard, and %d entries that are tagged, sliding and pinned. In defter-tagged every entry has a
tag and a sliding TTL.`, contender.Bystanders)
	c.table(rs.table(column{"read-ttl, million a second", "read", "%.1f"}, column{"write-ttl", "write", "%.1f"},
		column{"Bytes per uint64 pair, at " + decimal(featurePairs), "mean", "%.1f"}))
	return nil
}
