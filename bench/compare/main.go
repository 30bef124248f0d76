// Compare measures defter beside its peers, and says which of its targets it meets.
//
//	go run ./bench/compare -sections throughput -workloads read-ttl -contenders defter,otter
//	go run ./bench/compare -traces FOLDER -write docs
//
// The second form writes docs/benchmarks.md and its charts.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

// A section takes some measurements and adds them to the report.
type section struct {
	name string
	run  func(*comparison) error
}

var sections = []section{
	{"throughput", (*comparison).throughput},
	{"latency", (*comparison).latency},
	{"traces", (*comparison).hitRatios},
	{"patterns", (*comparison).patterns},
	{"memory", (*comparison).memory},
	{"cap", (*comparison).byteCap},
	{"growth", (*comparison).growth},
	{"loading", (*comparison).loading},
}

// A comparison is one run of the command.
type comparison struct {
	sections, workloads, contenders selection
	duration                        time.Duration
	rounds                          int
	traces, docs                    string

	progress io.Writer
	report
}

func main() {
	var err error
	if turn, ok := os.LookupEnv(turnVariable); ok {
		err = takeTurn(turn, os.Stdout)
	} else {
		err = run(os.Args[1:], os.Stdout, os.Stderr)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func run(args []string, stdout, stderr io.Writer) error {
	c := comparison{progress: stderr, report: report{terminal: stdout}}
	if err := c.parse(args); err != nil {
		return err
	}
	start := time.Now()
	for _, s := range sections {
		if !c.sections.has(s.name) {
			continue
		}
		_, _ = fmt.Fprintf(c.progress, "[%s] measuring %s\n", time.Since(start).Round(time.Second), s.name)
		if err := s.run(&c); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	if _, err := fmt.Fprintf(stdout, "\n%s", c.verdicts()); err != nil || c.docs == "" {
		return err
	}
	return c.writePage(time.Since(start))
}

func (c *comparison) parse(args []string) error {
	for _, s := range sections {
		c.sections.known = append(c.sections.known, s.name)
	}
	for _, w := range workload.All {
		c.workloads.known = append(c.workloads.known, w.Name)
	}
	c.contenders.known = libraries(slices.Concat(workload.ReadTTL.Contenders(), workload.Loaders))

	flags := flag.NewFlagSet("compare", flag.ExitOnError)
	flags.Var(&c.sections, "sections", c.sections.usage())
	flags.Var(&c.workloads, "workloads", c.workloads.usage())
	flags.Var(&c.contenders, "contenders", c.contenders.usage())
	flags.DurationVar(&c.duration, "duration", 300*time.Millisecond, "the length of a timed turn")
	flags.IntVar(&c.rounds, "rounds", 5, "the timed turns that each contender takes")
	flags.StringVar(&c.traces, "traces", "", "a `folder` of traces with a baseline.tsv; without it, none is replayed")
	flags.StringVar(&c.docs, "write", "", "write benchmarks.md and its charts to this `folder`")
	if err := flags.Parse(args); err != nil {
		return err
	}

	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case c.rounds < 1 || c.duration <= 0:
		return errors.New("-rounds and -duration must be positive")
	case c.docs != "" && len(c.sections.chosen)+len(c.workloads.chosen)+len(c.contenders.chosen) > 0:
		return errors.New("-write needs the whole comparison: leave out -sections, -workloads and -contenders")
	}
	return nil
}

// entrants returns the contenders that the flags select.
func (c *comparison) entrants(all []contender.Contender) []contender.Contender {
	return slices.DeleteFunc(slices.Clone(all), func(who contender.Contender) bool { return !c.contenders.has(who.Library) })
}

func libraries(contenders []contender.Contender) []string {
	var names []string
	for _, who := range contenders {
		if !slices.Contains(names, who.Library) {
			names = append(names, who.Library)
		}
	}
	return names
}

// A selection is a flag that lists names. Without it, all are selected.
type selection struct{ known, chosen []string }

func (s *selection) has(name string) bool { return s.chosen == nil || slices.Contains(s.chosen, name) }
func (s *selection) usage() string        { return "a `list` from " + strings.Join(s.known, ",") }
func (s *selection) String() string       { return strings.Join(s.chosen, ",") }

func (s *selection) Set(list string) error {
	for name := range strings.SplitSeq(list, ",") {
		if !slices.Contains(s.known, name) {
			return fmt.Errorf("%q is not one of %s", name, strings.Join(s.known, ", "))
		}
		s.chosen = append(s.chosen, name)
	}
	return nil
}
