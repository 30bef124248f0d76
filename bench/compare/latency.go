package main

import (
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

func (c *comparison) latency() error {
	w := workload.ChurnTTL
	rs, err := c.interleave(turn{Measure: "latency", Workload: w, Duration: c.duration}, w.Contenders(), c.rounds)
	if err != nil {
		return err
	}
	c.heading("Latency under churn")
	c.paragraph(`One request in churn-ttl, with a reading of the clock. A goroutine waits for each request, so a stall counts once.`)
	c.compete("Latency", rs, lowest, column{"p50, µs", "p50", "%.2f"}, column{"p99, µs", "p99", "%.2f"},
		column{"p99.9, µs", "p99.9", "%.2f"}, column{"p99.99, µs", "p99.99", "%.1f"})
	c.chart(chart{
		file: "latency", title: "p99.9 of a request under churn (lower is better)", unit: "µs",
		series: rs.bars(lowest, "p99.9"),
	})
	overRival := func(figure string) ratio {
		return ratio{figure + " over the best rival's", rs.ours(figure) / rs.class(contender.Rival, figure, lowest).median(figure)}
	}
	c.ratios(overRival("p99"), overRival("p99.9"))
	return nil
}

func measureLatency(t turn) (figures, error) {
	clients, err := warmClients(t)
	if err != nil {
		return nil, err
	}
	histograms := make(chan histogram, len(clients))
	start := time.Now()
	workload.Together(clients, func(c *workload.Client) {
		h := newHistogram()
		for last, now := time.Since(start), time.Duration(0); now < t.Duration; last = now {
			c.Send(1)
			now = time.Since(start)
			h.add(now - last)
		}
		histograms <- h
	})
	all := newHistogram()
	for range clients {
		for i, n := range <-histograms {
			all[i] += n
		}
	}
	micros := func(q float64) float64 { return float64(all.quantile(q)) / float64(time.Microsecond) }
	return figures{"p50": micros(0.5), "p99": micros(0.99), "p99.9": micros(0.999), "p99.99": micros(0.9999)}, nil
}

// A histogram counts durations in steps of 10 ns. Those above 5 ms count as 5 ms.
type histogram []uint32

const step = 10 * time.Nanosecond

func newHistogram() histogram { return make(histogram, 5*time.Millisecond/step+1) }

func (h histogram) add(d time.Duration) { h[min(int(d/step), len(h)-1)]++ }

// quantile returns the least duration that the share q of those counted do not exceed.
func (h histogram) quantile(q float64) time.Duration {
	var total float64
	for _, n := range h {
		total += float64(n)
	}
	i := 0
	for seen := float64(h[0]); seen < q*total; seen += float64(h[i]) {
		i++
	}
	return time.Duration(i) * step
}
