package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

// turnVariable holds the turn that a child process is to take.
const turnVariable = "DEFTER_COMPARE_TURN"

// A turn is one measurement of one contender. Each has a process to itself: some peers start
// goroutines that cannot be stopped, and a heap that one leaves would pace the next one's collector.
type turn struct {
	Measure   string // a key of measures, or the name of an upheaval
	Contender contender.Contender
	Untimed   bool // it only weighs the heap, so several contenders may take it at once

	// A measure reads those that it needs.
	Workload workload.Workload
	Duration time.Duration
	Alone    bool // time one goroutine too
	Traces   string
	Entries  int
	MaxBytes int
	Procs    int // GOMAXPROCS; 0 leaves it alone
}

// figures are the results of a turn, by name.
type figures map[string]float64

var measures = map[string]func(turn) (figures, error){
	"throughput": measureThroughput,
	"latency":    measureLatency,
	"traces":     measureTraces,
	"patterns":   measurePatterns,
	"pairs":      measurePairs,
	"cap":        measureByteCap,
	"growth":     measureGrowth,
	"resizing":   measureResizing,
	"collection": measureCollection,
	"loading":    measureLoading,
	"stampede":   measureStampede,
	"build":      measureBuild,

	"byte-speed":  measureByteSpeed,
	"byte-traces": measureByteTraces,
	"byte-memory": measureByteMemory,
}

// takeTurn is the child's side of play.
func takeTurn(encoded string, out io.Writer) error {
	var t turn
	if err := json.Unmarshal([]byte(encoded), &t); err != nil {
		return err
	}
	result, err := t.measure()
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(result)
}

func (t turn) measure() (figures, error) {
	for _, u := range upheavals {
		if u.name == t.Measure {
			return u.measure(t.Entries)
		}
	}
	return measures[t.Measure](t)
}

// play takes the turn in a child process.
func (c *comparison) play(t turn) (figures, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	child := exec.Command(self)
	child.Env = append(os.Environ(), turnVariable+"="+string(encoded))
	if t.Procs > 0 {
		child.Env = append(child.Env, fmt.Sprint("GOMAXPROCS=", t.Procs))
	}
	child.Stderr = c.progress
	out, err := child.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.Contender.Name, err)
	}
	var result figures
	err = json.Unmarshal(out, &result)
	return result, err
}

// interleave gives each selected contender the turn once a round. Each round starts one contender
// later, so that a drift in the machine's speed falls on all alike.
func (c *comparison) interleave(t turn, contenders []contender.Contender, rounds int) (results, error) {
	contenders = c.entrants(contenders)
	all := make(results, len(contenders))
	for i, who := range contenders {
		all[i] = result{who, map[string]sample{}}
	}
	for round := range rounds {
		var group errgroup.Group
		group.SetLimit(1)
		if t.Untimed {
			group.SetLimit(runtime.GOMAXPROCS(0))
		}
		for i := range all {
			r := all[(round+i)%len(all)]
			own := t
			own.Contender = r.Contender
			group.Go(func() error {
				got, err := c.play(own)
				for name, value := range got {
					r.samples[name] = append(r.samples[name], value)
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return all, nil
}
