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

// leastPatience keeps a caller with hardly any time from sending a load past a healthy server.
const leastPatience = 10 * time.Millisecond

// callerTime returns one of so many parts of the time that the first caller has left. It is no limit if
// that caller has no deadline, or has missed it.
func (f *fetch) callerTime(parts time.Duration) time.Duration {
	left := time.Until(f.deadline)
	if f.deadline.IsZero() || left <= 0 {
		return MaxLife
	}
	return max(left/parts, leastPatience)
}

// hurriedInVain reports whether the calls are cut short for a caller who has missed its deadline anyway.
func (f *fetch) hurriedInVain() bool {
	return f.patience < f.localCfg.LoadTimeout/2 && time.Now().After(f.deadline)
}

// impatient gives each call the same time. A part of what is left by then would cut short the last reads of
// those who wait for another instance, and send them all to the source.
func (f *fetch) impatient(ctx context.Context) context.Context {
	return context.WithValue(ctx, patienceKey{}, f.patience)
}

// timeToShare is how long a load that has its answers waits for the server to take them.
func (f *fetch) timeToShare(ctx context.Context) time.Duration {
	rest := f.localCfg.LoadTimeout
	if deadline, ok := ctx.Deadline(); ok {
		rest = min(rest, time.Until(deadline))
	}
	return min(rest/2, f.callerTime(2))
}
