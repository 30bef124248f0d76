// Compare measures defter beside its peers.
//
//	go run ./bench/compare -sections throughput -workloads read-ttl -contenders defter,otter
//	go run ./bench/compare -traces FOLDER -write docs
//
// The second form writes docs/benchmarks.md, its data file and its charts. With -sections it replaces
// those sections, and keeps the others.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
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
	{"lru", (*comparison).lruPolicy},
	{"compat", (*comparison).compatLRU},
	{"traces", (*comparison).hitRatios},
	{"patterns", (*comparison).patterns},
	{"memory", (*comparison).memory},
	{"cap", (*comparison).byteCap},
	{"collection", (*comparison).collection},
	{"growth", (*comparison).growth},
	{"stalls", (*comparison).stalls},
	{"loading", (*comparison).loading},
	{"stampede", (*comparison).stampede},
	{"features", (*comparison).features},
	{"clock", (*comparison).shortTTLs},
	{"bytecache", (*comparison).byteCaches},
	{"byte-memory", (*comparison).byteMemory},
	{"build", (*comparison).buildCost},
	{"instructions", (*comparison).instructions},
}

// leastEntries leaves the probe of the section stalls a small part of the cache.
const leastEntries = 400_000

// leastMebibytes is the least cap that fastcache obeys.
const leastMebibytes = 32

// A comparison is one run of the command.
type comparison struct {
	sections, workloads, contenders selection
	duration                        time.Duration
	rounds, entries, mebibytes      int
	traces, docs                    string

	progress io.Writer
	report   // of the section under way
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
	c := comparison{progress: stderr}
	if err := c.parse(args); err != nil {
		return err
	}
	var measured, written page
	if c.docs != "" {
		var err error
		if written, err = readPage(c.docs); err != nil {
			return err
		}
	}
	this := newSitting(c.rounds, c.duration)
	for _, s := range sections {
		if !c.sections.has(s.name) {
			continue
		}
		if need := c.lacks(s.name); need != "" {
			_, _ = fmt.Fprintf(c.progress, "leaving out %s, which needs %s\n", s.name, need)
			continue
		}
		start := time.Now()
		_, _ = fmt.Fprintf(c.progress, "[%s] measuring %s\n", start.Sub(this.Began).Round(time.Second), s.name)
		c.report = report{Section: s.name, Sitting: this, terminal: stdout}
		if err := s.run(&c); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		c.Took = time.Since(start)
		measured = append(measured, c.report)
		// A failure in a later section does not lose this one.
		if c.docs != "" {
			written = written.with(c.report)
			if err := written.write(c.docs); err != nil {
				return err
			}
		}
	}
	_, err := fmt.Fprintf(stdout, "\n%s", measured.Losses())
	return err
}

// lacks names what a section needs and does not have, if there is such a thing.
func (c *comparison) lacks(section string) string {
	switch {
	case section == "traces" && c.traces == "":
		return "-traces"
	case section == "byte-memory" && runtime.GOOS != "linux":
		return "Linux"
	case section == "instructions" && !hasValgrind():
		return "valgrind"
	}
	return ""
}

func (c *comparison) parse(args []string) error {
	for _, s := range sections {
		c.sections.known = append(c.sections.known, s.name)
	}
	for _, w := range slices.Concat(workload.All, workload.OfBytes) {
		c.workloads.known = append(c.workloads.known, w.Name)
	}
	for _, u := range upheavals {
		c.workloads.known = append(c.workloads.known, u.name)
	}
	lrus := []contender.Contender{contender.DefterLRU, contender.CompatLRU}
	for _, who := range slices.Concat(workload.Read.Contenders(), workload.ChurnTTL.Contenders(), lrus, workload.Loaders,
		featureContenders, clockContenders, contender.ByteCaches) {
		if !slices.Contains(c.contenders.known, who.Name) {
			c.contenders.known = append(c.contenders.known, who.Name)
		}
	}

	flags := flag.NewFlagSet("compare", flag.ExitOnError)
	flags.Var(&c.sections, "sections", c.sections.usage())
	flags.Var(&c.workloads, "workloads", c.workloads.usage())
	flags.Var(&c.contenders, "contenders", c.contenders.usage())
	flags.DurationVar(&c.duration, "duration", 200*time.Millisecond, "the length of a timed turn")
	flags.IntVar(&c.rounds, "rounds", 5, "the timed turns that each contender takes")
	flags.IntVar(&c.entries, "entries", 4*million, "the size of the cache in growth; collection has half as many entries, and stalls a quarter")
	flags.IntVar(&c.mebibytes, "mebibytes", 128, "the cap at which bytecache's memory is measured")
	flags.StringVar(&c.traces, "traces", "", "a `folder` of traces with a baseline.tsv; without it, none is replayed")
	flags.StringVar(&c.docs, "write", "", "write the measured sections to benchmarks.md in this `folder`, and keep its others")
	if err := flags.Parse(args); err != nil {
		return err
	}

	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case c.rounds < 1 || c.duration <= 0:
		return errors.New("-rounds and -duration must be positive")
	case c.entries < leastEntries:
		return fmt.Errorf("-entries must be at least %d", leastEntries)
	case c.mebibytes < leastMebibytes:
		return fmt.Errorf("-mebibytes must be at least %d", leastMebibytes)
	case c.docs != "" && len(c.workloads.chosen)+len(c.contenders.chosen) > 0:
		return errors.New("-write needs whole sections: leave out -workloads and -contenders")
	}
	for _, section := range c.sections.chosen {
		if need := c.lacks(section); need != "" {
			return fmt.Errorf("the section %s needs %s", section, need)
		}
	}
	if c.traces != "" {
		return checkTraces(c.traces)
	}
	return nil
}

// entrants returns the contenders that the flags select, by their own name or their library's.
func (c *comparison) entrants(all []contender.Contender) []contender.Contender {
	return slices.DeleteFunc(slices.Clone(all), func(who contender.Contender) bool {
		return !c.contenders.has(who.Library) && !c.contenders.has(who.Name)
	})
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
