package main

import (
	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

var featureContenders = []contender.Contender{contender.Defter, contender.DefterIdle, contender.DefterTagged}

func (c *comparison) features() error {
	reads, err := c.interleave(turn{Measure: "throughput", Workload: workload.ReadTTL, Duration: c.duration}, featureContenders, c.rounds)
	if err != nil {
		return err
	}
	writes, err := c.interleave(turn{Measure: "throughput", Workload: workload.WriteTTL, Duration: c.duration}, featureContenders, c.rounds)
	if err != nil {
		return err
	}
	rs, err := c.interleave(turn{Measure: "pairs", Untimed: true}, featureContenders, 1)
	if err != nil {
		return err
	}
	for i, r := range rs {
		r.samples["read"], r.samples["write"] = reads[i].samples["speed"], writes[i].samples["speed"]
		r.samples["garbage"] = writes[i].samples["garbage"]
	}

	c.heading("The price of a feature that is not used")
	c.paragraph(`The row defter has a cap and a TTL, and nothing else, as in every other section. defter-idle also has RefreshBefore,
both stale windows, NegativeTTL, ErrorBackoff and a Guard, and holds %d entries that are tagged, sliding and pinned. The
measured requests use none of that. In defter-tagged every entry has a tag and a sliding TTL, which shows what the
other two are spared.`, contender.Bystanders)
	c.table(rs.table(column{"read-ttl, million a second", "read", "%.1f"}, column{"write-ttl, million a second", "write", "%.1f"},
		column{"Bytes allocated per Set", "garbage", "%.0f"}, column{"Heap per uint64 pair, bytes", "mean", "%.1f"}))

	idle := func(what, figure string) ratio {
		return ratio{"defter-idle over defter: " + what, rs.of(contender.DefterIdle).median(figure) / rs.ours(figure)}
	}
	c.ratios(idle("speed in read-ttl", "read"), idle("speed in write-ttl", "write"), idle("heap per pair", "mean"))
	return nil
}
