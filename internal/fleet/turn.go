package fleet

import (
	"context"
	"time"
)

// take waits for a turn. That is no fault of the server, so it counts toward neither Timeout nor patience.
func take(ctx context.Context, turns chan<- struct{}) error {
	select {
	case turns <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// turnKey marks a context whose calls have their turn already.
type turnKey struct{ link *Link }

// inOneTurn queues once for all the calls of steps.
func (l *Link) inOneTurn(ctx context.Context, steps func(context.Context) error) error {
	for _, turns := range [...]chan struct{}{l.series, l.Calls} {
		if err := take(ctx, turns); err != nil {
			return err
		}
		defer func() { <-turns }()
	}
	return steps(context.WithValue(ctx, turnKey{l}, true))
}

type insistKey struct{ link *Link }

// Insist returns a context for background work. Its calls do not queue, and try even during an outage.
func (l *Link) Insist(ctx context.Context) context.Context {
	return context.WithValue(ctx, insistKey{l}, true)
}

// patienceKey marks a context with how long each of its calls may take, once it has its turn. That
// leaves a load time to answer when the server stalls.
type patienceKey struct{}

// halfOfRest ends when half of the load's remaining time has passed, in the queue or not.
func (t *Tier[V]) halfOfRest(ctx context.Context) (context.Context, context.CancelFunc) {
	rest := t.localCfg.LoadTimeout
	if deadline, ok := ctx.Deadline(); ok { // an inline load may have none
		rest = min(rest, time.Until(deadline))
	}
	return context.WithTimeout(ctx, rest/2)
}
