package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// MaxCalls bounds the calls that wait inside the client, so that a burst queues here, where the
	// wait does not count toward the timeout.
	MaxCalls = 64
	// MaxBatch is the most commands given to the client at once. Each timeoutShare of them adds a Timeout.
	MaxBatch     = 1024
	timeoutShare = 256
)

// A Link is the state of the way to the server. After a failure it refuses calls until it is repaired.
type Link struct {
	Calls chan struct{} // holds an element for each call under way
	Broke func()        // asks for a repair

	member *Member
	series chan struct{} // holds an element for each use of inOneTurn, so that those leave turns for the rest

	// outage is nil while the server answers.
	outage atomic.Pointer[outage]
	// doubt is set by a call that ran out of time before it could prove an outage.
	doubt atomic.Pointer[probe]
	// silentSince is when such a call began, or nil once a later one has run its course.
	silentSince atomic.Pointer[time.Time]
}

// An outage lasts from a failed call until the nodes that it went to answer again.
type outage struct {
	cause error
	probe probe
}

// A probe sends a harmless command to each node that a call went to.
type probe func(ctx context.Context) error

func (l *Link) init(m *Member) {
	l.member, l.Broke = m, m.AskRepair
	l.Calls = make(chan struct{}, MaxCalls)
	l.series = make(chan struct{}, MaxCalls/2)
}

// A Driver sends commands of type C through a client, and gets replies of type R.
type Driver[C, R any] interface {
	// Exchange runs the commands, in no order. It may outlast ctx.
	Exchange(ctx context.Context, batch []C) ([]R, error)
	// ProbeFor returns a command that goes to the same node, and changes nothing.
	ProbeFor(command C) C
	// IsFull reports whether the server refused a command for lack of memory.
	IsFull(err error) bool
}

// A Conn makes a driver's calls over a link, and bounds every wait.
type Conn[C, R any] struct {
	Link   *Link
	Driver Driver[C, R]
}

// Call runs the commands, in no order, and returns their replies.
func (c Conn[C, R]) Call(ctx context.Context, commands ...C) ([]R, error) {
	l := c.Link
	if len(commands) == 0 {
		return nil, nil
	}
	if ctx.Value(insistKey{l}) != nil {
		return c.send(ctx, commands)
	}
	if ctx.Value(turnKey{l}) == nil {
		if err := take(ctx, l.Calls); err != nil {
			return nil, err
		}
		defer func() { <-l.Calls }()
	}
	if patience, ok := ctx.Value(patienceKey{}).(time.Duration); ok {
		// Or each call in the queue would find that out for itself, one turn after another.
		if since := l.silentSince.Load(); since != nil && time.Since(*since) >= patience {
			return nil, context.DeadlineExceeded
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	if o := l.outage.Load(); o != nil {
		return nil, fmt.Errorf("no connection to %s: %v", l.member.Config.Server, o.cause) //nolint:errorlint // the cause is another call's
	}
	return c.send(ctx, commands)
}

func (c Conn[C, R]) send(ctx context.Context, commands []C) ([]R, error) {
	l := c.Link
	var replies []R
	for batch := range slices.Chunk(commands, MaxBatch) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		began := time.Now()
		got, err := c.bounded(ctx, batch)
		if ended := ctx.Err(); ended != nil {
			if errors.Is(ended, context.DeadlineExceeded) {
				l.silentSince.CompareAndSwap(nil, new(began))
				l.doubt.Store(new(c.probeFor(batch)))
				l.Broke()
			}
			return nil, ended
		}
		l.silentSince.Store(nil)
		if err != nil {
			l.member.CountError(err)
			// A full server still answers at once, and can still be read.
			if !c.Driver.IsFull(err) {
				l.outage.CompareAndSwap(nil, &outage{err, c.probeFor(batch)})
				l.Broke()
			}
			return nil, err
		}
		replies = append(replies, got...)
	}
	return replies, nil
}

// bounded waits on another goroutine, because neither client lets a context end a read.
func (c Conn[C, R]) bounded(ctx context.Context, batch []C) ([]R, error) {
	cfg := &c.Link.member.Config
	limit := cfg.Timeout * time.Duration(1+len(batch)/timeoutShare)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	var replies []R
	done := make(chan error, 1)
	go func() {
		var err error
		replies, err = c.Driver.Exchange(ctx, batch)
		done <- err
	}()
	select {
	case err := <-done:
		if !errors.Is(err, context.DeadlineExceeded) {
			return replies, err
		}
	case <-ctx.Done():
	}
	return nil, fmt.Errorf("no answer from %s in %v", cfg.Server, limit)
}

func (c Conn[C, R]) probeFor(batch []C) probe {
	probes := make([]C, len(batch))
	for i, command := range batch {
		probes[i] = c.Driver.ProbeFor(command)
	}
	return func(ctx context.Context) error {
		_, err := c.send(ctx, probes)
		return err
	}
}
