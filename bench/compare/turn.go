package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

// turnVariable holds the turn that a child process is to take.
const turnVariable = "DEFTER_COMPARE_TURN"

// A turn is one measurement of one contender. Each has a process to itself: some peers start
// goroutines that cannot be stopped, and a heap that one leaves would pace the next one's collector.
type turn struct {
	Measure   string // a key of measures
	Contender contender.Contender

	// A measure reads those that it needs.
	Workload workload.Workload
	Duration time.Duration
	Traces   string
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
	"stalls":     measureStalls,
	"loading":    measureLoading,
}

// takeTurn is the child's side of play.
func takeTurn(encoded string, out io.Writer) error {
	var t turn
	if err := json.Unmarshal([]byte(encoded), &t); err != nil {
		return err
	}
	result, err := measures[t.Measure](t)
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(result)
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
		for i := range all {
			r := all[(round+i)%len(all)]
			t.Contender = r.Contender
			got, err := c.play(t)
			if err != nil {
				return nil, err
			}
			for name, value := range got {
				r.samples[name] = append(r.samples[name], value)
			}
		}
	}
	return all, nil
}
