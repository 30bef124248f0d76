package pgnotify

import (
	"context"
	"fmt"
	"sync"

	"github.com/defter/defter"
)

// tickets numbers the calls of Sync, so that one round trip answers all that began before it.
type tickets struct {
	mu        sync.Mutex // guards all
	issued    uint64
	applied   uint64 // up to this one, they have succeeded
	failed    uint64 // up to this one, the others have failed, with cause
	cause     error
	settled   chan struct{}      // closed and replaced when applied or failed moves
	interrupt context.CancelFunc // ends the session's idle wait; nil before the first
}

func (f *follower) sync(ctx context.Context) error {
	ticket := f.tickets.issue()
	for f.Life.Err() == nil {
		pending, err := f.tickets.outcome(ticket)
		if pending == nil {
			return err
		}
		select {
		case <-pending:
		case <-f.Life.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return fmt.Errorf("pgnotify: %w", defter.ErrClosed)
}

func (t *tickets) issue() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.issued++
	if t.interrupt != nil {
		t.interrupt()
	}
	return t.issued
}

func (t *tickets) latest() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.issued
}

// interruptAfter has interrupt called as soon as there is a later ticket.
func (t *tickets) interruptAfter(ticket uint64, interrupt context.CancelFunc) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.interrupt = interrupt
	if t.issued > ticket {
		interrupt()
	}
}

// outcome returns the call's result, or else a channel to wait for before asking again.
func (t *tickets) outcome(ticket uint64) (pending <-chan struct{}, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case ticket <= t.applied:
		return nil, nil
	case ticket <= t.failed:
		return nil, t.cause
	}
	return t.settled, nil
}

// settle ends the calls up to the ticket.
func (t *tickets) settle(ticket uint64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.applied = ticket
	} else {
		t.failed, t.cause = ticket, err
	}
	close(t.settled)
	t.settled = make(chan struct{})
}
