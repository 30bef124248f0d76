package flight

import (
	"context"
	"time"

	"github.com/defter/defter/internal/erased"
)

// Running yields the key of each flight whose call is under way, with how long that has run. It holds no lock meanwhile.
func (g *Group) Running(yield func(erased.Ptr, time.Duration) bool) {
	type running struct {
		flights *Flight
		began   int64
	}
	for i := range g.lanes {
		var calls []running
		l := &g.lanes[i]
		l.mu.Lock()
		for c := range l.timed.All {
			calls = append(calls, running{c.flights, c.began})
		}
		l.mu.Unlock()

		now := g.clock.Now()
		for _, c := range calls {
			for f := c.flights; f != nil; f = f.sibling {
				if !yield(f.Key.Ptr, time.Duration(now-c.began)) {
					return
				}
			}
		}
	}
}

// WaitBriefly is Wait for any caller, for no longer than the time. It leaves the call to go on as it would.
func (c *Call) WaitBriefly(ctx context.Context, longest time.Duration) {
	if c.Finished() || longest <= 0 {
		return
	}
	timer := time.NewTimer(longest)
	defer timer.Stop()
	select {
	case <-c.doneChannel():
	case <-ctx.Done():
	case <-timer.C:
	}
}
