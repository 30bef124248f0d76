package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/defter/defter/bench/internal/contender"
)

// A report gathers one section of the page. Its headings and tables also go to the terminal as they
// come. The exported fields are kept in a comment on the page, so that a later run can keep the section.
type report struct {
	Section string
	Sitting sitting
	Took    time.Duration
	Targets []target
	Lost    []loss

	terminal io.Writer
	body     string
	charts   []chart
}

func (r *report) heading(title string) { r.show("\n## " + title + "\n") }
func (r *report) table(t table)        { r.show("\n" + t.String()) }

func (r *report) show(text string) {
	r.body += text
	_, _ = io.WriteString(r.terminal, text) // the verdicts are written last, and their error is reported
}

func (r *report) paragraph(format string, args ...any) {
	r.body += "\n" + fmt.Sprintf(format, args...) + "\n"
}

func (r *report) chart(c chart) {
	r.charts = append(r.charts, c)
	r.paragraph("![%s](%s)", c.title, c.path())
}

// A target is a bound that defter aims to keep, and the figure that it reached.
type target struct {
	What, Goal, Measured string
	Met                  bool
}

func (r *report) atLeast(what, verb string, measured, bound float64) {
	r.judge(what, "at least", verb, measured, bound, measured >= bound)
}

func (r *report) atMost(what, verb string, measured, bound float64) {
	r.judge(what, "at most", verb, measured, bound, measured <= bound)
}

// judge leaves out a target whose contenders were not selected.
func (r *report) judge(what, relation, verb string, measured, bound float64, met bool) {
	if !math.IsNaN(measured) {
		r.Targets = append(r.Targets, target{what, relation + " " + number(verb, bound), number(verb, measured), met})
	}
}

// A loss is a figure in which another cache did better than defter, whether or not it has a target.
type loss struct{ What, Ours, Winner, Theirs string }

// contest records a loss to the best of the rivals and plain LRUs, if there is one.
func (r *report) contest(rs results, better order, col column) {
	best := rs.best(col.figure, better, func(r result) bool { return r.Class == contender.Rival || r.Class == contender.PlainLRU })
	ours, theirs := number(col.verb, rs.ours(col.figure)), number(col.verb, best.median(col.figure))
	if better(best.median(col.figure), rs.ours(col.figure)) && ours != theirs {
		r.Lost = append(r.Lost, loss{col.title, ours, best.Name, theirs})
	}
}

// compete shows the table of some columns, and contests each under the name of the measurement.
func (r *report) compete(name string, rs results, better order, columns ...column) {
	r.table(rs.table(columns...))
	for _, col := range columns {
		r.contest(rs, better, column{name + ": " + col.title, col.figure, col.verb})
	}
}

// A table is rows of cells, the first of them its header.
type table [][]string

// String returns Markdown, padded to be read in a terminal too.
func (t table) String() string {
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var b strings.Builder
	for n, row := range t {
		fmt.Fprintf(&b, "| %-*s |", widths[0], row[0])
		for i := 1; i < len(row); i++ {
			fmt.Fprintf(&b, " %*s |", widths[i], row[i])
		}
		if n == 0 {
			b.WriteString("\n|" + strings.Repeat("-", widths[0]+2) + "|")
			for _, width := range widths[1:] {
				b.WriteString(strings.Repeat("-", width+1) + ":|")
			}
		}
		b.WriteString("\n")
	}
	return b.String()
}
