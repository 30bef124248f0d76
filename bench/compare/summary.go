package main

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/cpuid/v2"
)

// A sitting is one run of the command.
type sitting struct {
	Began time.Time
	Setup string
}

func newSitting(rounds int, turn time.Duration) sitting {
	return sitting{time.Now().UTC(), fmt.Sprintf("%d cores (%s), %s/%s, %s, with %d rounds of %s",
		runtime.GOMAXPROCS(0), cpuid.CPU.BrandName, runtime.GOOS, runtime.GOARCH, runtime.Version(), rounds, turn)}
}

// Sittings describes each run that the page has sections from.
func (p page) Sittings() []string {
	var lines []string
	for rest := slices.Clone(p); len(rest) > 0; {
		this := rest[0].Sitting
		var names []string
		var took time.Duration
		rest = slices.DeleteFunc(rest, func(r report) bool {
			same := r.Sitting.Began.Equal(this.Began)
			if same {
				names, took = append(names, r.Section), took+r.Took
			}
			return same
		})
		line := fmt.Sprintf("%s on %s", took.Round(time.Second), this.Setup)
		if len(names) < len(p) {
			line += ": " + strings.Join(names, ", ")
		}
		lines = append(lines, line+".")
	}
	return lines
}

// Missing lists the sections that the page lacks.
func (p page) Missing() string {
	var names []string
	for _, s := range sections {
		if p.index(s.name) < 0 {
			names = append(names, s.name)
		}
	}
	return strings.Join(names, ", ")
}

// Losses lists the figures in which another cache did better.
func (p page) Losses() string {
	const heading = "## Where another cache is ahead\n\n"
	t := table{{"Measure", "defter", "Best", "Its figure"}}
	for _, r := range p {
		for _, l := range r.Lost {
			t = append(t, []string{l.What, l.Ours, l.Winner, l.Theirs})
		}
	}
	if len(t) == 1 {
		return heading + "No rival or plain LRU was ahead in the figures compared.\n"
	}
	return heading + "xsync, singleflight and handoff are not caches, and do not count. M/s is million requests a second.\n\n" + t.String()
}
