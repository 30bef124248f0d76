package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/trace"
)

// manyProcs gives defter the shards that it would have on a large machine.
const manyProcs = 64

// checkTraces finds a wrong folder before the sections that precede this one have taken minutes.
func checkTraces(folder string) error {
	baseline, err := trace.ReadBaseline(folder)
	if err != nil {
		return err
	}
	if len(baseline.Peers) == 0 {
		return errors.New(trace.BaselineFile + " has no peer's hit ratios to compare with")
	}
	_, err = baseline.Files(folder)
	return err
}

func (c *comparison) hitRatios() error {
	baseline, err := trace.ReadBaseline(c.traces)
	if err != nil {
		return err
	}
	t := turn{Measure: "traces", Contender: contender.Defter, Traces: c.traces}
	here, err := c.play(t)
	if err != nil {
		return err
	}
	t.Procs = manyProcs
	many, err := c.play(t)
	if err != nil {
		return err
	}

	// Each point has a ratio for each name: defter's two, then the peers', then the bound.
	names := slices.Concat([]string{"defter", fmt.Sprintf("defter, %d procs", manyProcs)}, baseline.Peers, []string{"optimal"})
	var points []ratios
	for _, p := range baseline.Points {
		id := pointID(p)
		points = append(points, ratios{p, slices.Concat([]float64{here[id], many[id]}, p.Peers, []float64{here["optimal "+id]})})
	}

	c.heading("Hit ratio on recorded traffic")
	c.paragraph(`Hits in per cent when one goroutine gets each key of [a trace](replay.md) and sets it on a miss, as a mean over the capacities.
The second column has the shards of GOMAXPROCS=%d. The peers' columns are read from the traces' baseline.tsv. Optimal is
Belady's bound, and Lead is over the best peer.`, manyProcs)
	c.chart(traceChart(names, points))
	c.table(traceTable(names, points))
	behind := slices.DeleteFunc(slices.Clone(points), func(p ratios) bool { return p.lead() >= 0 })
	if len(behind) > 0 {
		worst := slices.MinFunc(behind, func(a, b ratios) int { return cmp.Compare(a.lead(), b.lead()) })
		best := slices.Max(worst.Peers)
		c.Lost = append(c.Lost, loss{
			fmt.Sprintf("Hits at %d of the %d points, worst on %s, %%", len(behind), len(points), pointID(worst.Point)),
			number("%.2f", worst.all[0]), baseline.Peers[slices.Index(worst.Peers, best)], number("%.2f", best),
		})
	}
	return nil
}

// ratios are all the hit ratios at a point.
type ratios struct {
	trace.Point
	all []float64
}

func (r ratios) lead() float64 { return r.all[0] - slices.Max(r.Peers) }

func means(points []ratios) []float64 {
	mean := make([]float64, len(points[0].all))
	for _, p := range points {
		for i, ratio := range p.all {
			mean[i] += ratio / float64(len(points))
		}
	}
	return mean
}

func traceTable(names []string, points []ratios) table {
	cells := func(ratios []float64) (row []string) {
		for _, ratio := range ratios {
			row = append(row, number("%.2f", ratio))
		}
		return row
	}
	t := table{slices.Concat([]string{"Trace", "Capacities"}, names, []string{"Lead"})}
	for _, group := range byTrace(points) {
		var capacities []string
		for _, p := range group {
			capacities = append(capacities, strconv.Itoa(p.Capacity))
		}
		mean := means(group)
		lead := mean[0] - slices.Max(mean[2:len(mean)-1])
		t = append(t, slices.Concat([]string{group[0].Trace, strings.Join(capacities, ", ")}, cells(mean), []string{number("%+.2f", lead)}))
	}
	return append(t, slices.Concat([]string{"Mean", ""}, cells(means(points)), []string{""}))
}

// byTrace groups the points, in the order in which their traces first come.
func byTrace(points []ratios) (groups [][]ratios) {
	for _, p := range points {
		if i := slices.IndexFunc(groups, func(g []ratios) bool { return g[0].Trace == p.Trace }); i >= 0 {
			groups[i] = append(groups[i], p)
		} else {
			groups = append(groups, []ratios{p})
		}
	}
	return groups
}

func traceChart(names []string, points []ratios) chart {
	c := chart{file: "hit-ratio", title: "Mean hit ratio over each trace's capacities (higher is better)", unit: "% hits"}
	for _, name := range names {
		c.series = append(c.series, series{name: name})
	}
	for _, group := range byTrace(points) {
		c.groups = append(c.groups, group[0].Trace)
		for i, mean := range means(group) {
			c.series[i].values = append(c.series[i].values, mean)
		}
	}
	c.series = slices.Delete(c.series, 1, 2) // one bar for defter is enough
	return c
}

func pointID(p trace.Point) string { return fmt.Sprintf("%s at %d", p.Trace, p.Capacity) }

func measureTraces(t turn) (figures, error) {
	baseline, err := trace.ReadBaseline(t.Traces)
	if err != nil {
		return nil, err
	}
	files, err := baseline.Files(t.Traces)
	if err != nil {
		return nil, err
	}
	result := figures{}
	for _, file := range files {
		recorded, err := trace.Read(file)
		if err != nil {
			return nil, err
		}
		points := baseline.Of(trace.Name(file))
		reached, optimal := make([]float64, len(points)), make([]float64, len(points))
		var group errgroup.Group
		for i, p := range points {
			group.Go(func() (err error) {
				optimal[i] = recorded.Optimal(p.Capacity)
				reached[i], err = recorded.HitRatio(trace.Player{Who: t.Contender}, p.Capacity, func(int) {})
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		for i, p := range points {
			result[pointID(p)], result["optimal "+pointID(p)] = reached[i], optimal[i]
		}
	}
	return result, nil
}
