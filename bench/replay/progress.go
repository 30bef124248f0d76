package main

import (
	"fmt"
	"io"
	"sync"
	"time"
)

const progressEvery = 2 * time.Second

// progress says what the program is doing, now and then. A short run shows nothing.
type progress struct {
	stop func() // returns when nothing more will be written

	mu          sync.Mutex // guards the rest
	task        string
	done, total int64
}

func showProgress(out io.Writer) *progress {
	stopped := make(chan struct{})
	p := &progress{stop: func() { stopped <- struct{}{} }}
	go func() {
		for ticks := time.Tick(progressEvery); ; {
			select {
			case <-ticks:
				_, _ = fmt.Fprintln(out, p)
			case <-stopped:
				return
			}
		}
	}()
	return p
}

// begin starts a task of total requests, or of unknown length if that is 0.
func (p *progress) begin(task string, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.task, p.done, p.total = task, 0, total
}

func (p *progress) advance(requests int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += int64(requests)
}

func (p *progress) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.total == 0 {
		return p.task
	}
	return fmt.Sprintf("%s: %d%%", p.task, 100*p.done/p.total)
}
