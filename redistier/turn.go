package redistier

import (
	"context"
	"errors"
	"time"
)

// take waits for a turn. That is no fault of Redis, so it counts toward neither Timeout nor patience.
func take(ctx context.Context, tokens chan<- struct{}) error {
	select {
	case tokens <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// turnKey marks a context whose calls have their turn already.
type turnKey struct{ link *link }

// inOneTurn queues once for all the calls of steps.
func (l *link) inOneTurn(ctx context.Context, steps func(context.Context) error) error {
	for _, tokens := range [...]chan struct{}{l.series, l.calls} {
		if err := take(ctx, tokens); err != nil {
			return err
		}
		defer func() { <-tokens }()
	}
	return steps(context.WithValue(ctx, turnKey{l}, true))
}

// errImpatient is the cause of a context that ends early, so that a stall leaves a load time to answer.
var errImpatient = errors.New("the load could wait no longer")

// patienceKey marks a context with how long each of its calls may take, once it has its turn.
type patienceKey struct{}

// halfOfRest ends when half of the load's remaining time has passed, in the queue or not.
func halfOfRest(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, _ := ctx.Deadline() // every load has one
	return context.WithTimeoutCause(ctx, time.Until(deadline)/2, errImpatient)
}
