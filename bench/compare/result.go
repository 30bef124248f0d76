package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/defter/defter/bench/internal/contender"
)

// A sample holds a figure from each round.
type sample []float64

// median is NaN for a figure that was not measured, and so is all that is computed from it.
func (s sample) median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[len(s)/2] + sorted[(len(s)-1)/2]) / 2
}

// format gives the median and half the range, as a share of it. A spread is left out if it or the median shows as zero.
func (s sample) format(verb string) string {
	text := number(verb, s.median())
	if len(s) < 2 || text == number(verb, 0) {
		return text
	}
	if spread := math.Round(50 * (slices.Max(s) - slices.Min(s)) / s.median()); spread != 0 {
		text += fmt.Sprintf(" ±%.0f%%", spread)
	}
	return text
}

func number(verb string, x float64) string {
	if math.IsNaN(x) {
		return "-"
	}
	return fmt.Sprintf(verb, x)
}

// A result is all that one contender scored in a measurement.
type result struct {
	contender.Contender
	samples map[string]sample
}

func (r result) median(figure string) float64 { return r.samples[figure].median() }

type results []result

// An order tells whether the first of two figures is the better.
type order func(a, b float64) bool

func highest(a, b float64) bool { return a > b }
func lowest(a, b float64) bool  { return a < b }

// library returns the best result of a library's configurations, which is empty if none ran.
func (rs results) library(name, figure string, better order) result {
	return rs.best(figure, better, func(r result) bool { return r.Library == name })
}

// class returns the best result in a class, which is empty if none ran.
func (rs results) class(class contender.Class, figure string, better order) result {
	return rs.best(figure, better, func(r result) bool { return r.Class == class })
}

// of returns the result of one contender, which is empty if it did not run.
func (rs results) of(who contender.Contender) result {
	return rs.best("", highest, func(r result) bool { return r.Contender == who })
}

// ours returns defter's median.
func (rs results) ours(figure string) float64 {
	return rs.of(contender.Defter).median(figure)
}

func (rs results) best(figure string, better order, among func(result) bool) result {
	var best result
	for _, r := range rs {
		if among(r) && (best.samples == nil || better(r.median(figure), best.median(figure))) {
			best = r
		}
	}
	return best
}

// A column shows a figure in a table.
type column struct{ title, figure, verb string }

// table has a row for each contender.
func (rs results) table(columns ...column) table {
	t := table{{""}}
	for _, col := range columns {
		t[0] = append(t[0], col.title)
	}
	for _, r := range rs {
		row := []string{r.Name}
		for _, col := range columns {
			row = append(row, r.samples[col.figure].format(col.verb))
		}
		t = append(t, row)
	}
	return t
}

// bars has a series for each library, with its best median of each figure.
func (rs results) bars(better order, figures ...string) []series {
	var all []series
	for _, r := range rs {
		if slices.ContainsFunc(all, func(s series) bool { return s.name == r.Library }) {
			continue
		}
		s := series{name: r.Library}
		for _, figure := range figures {
			s.values = append(s.values, rs.library(r.Library, figure, better).median(figure))
		}
		all = append(all, s)
	}
	return all
}
