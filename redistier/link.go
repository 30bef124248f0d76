package redistier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxCalls bounds the calls that wait inside the client, so that a burst queues here, where the
	// wait does not count toward the timeout.
	maxCalls = 64
	// maxPipeline is the most commands sent at once. Each timeoutShare of them adds a Timeout.
	maxPipeline  = 1024
	timeoutShare = 256
)

var errDown = errors.New("no connection to Redis")

// A command is a script or, without one, a DEL. Its keys lie in one slot.
type command struct {
	script *redis.Script
	keys   []string
	args   []any
}

func (c *command) send(ctx context.Context, to redis.Cmdable, withSource bool) redis.Cmder {
	switch {
	case c.script == nil:
		return to.Del(ctx, c.keys...)
	case withSource:
		return c.script.Eval(ctx, to, c.keys, c.args...)
	}
	return c.script.EvalSha(ctx, to, c.keys, c.args...)
}

// A link is the way to Redis. It bounds every wait, and after a failure refuses calls until it is
// repaired.
type link struct {
	client  redis.UniversalClient
	timeout time.Duration
	stats   *counters
	calls   chan struct{} // holds a token for each call under way
	series  chan struct{} // and for each use of inOneTurn, so that those leave turns for the rest
	broke   func()        // asks for a repair
	direct  direct

	// outage is nil while Redis answers.
	outage atomic.Pointer[outage]
	// doubt holds commands that a load gave up on before they could prove an outage.
	doubt atomic.Pointer[[]command]
}

// call runs the commands, in no order, and returns their replies.
func (l *link) call(ctx context.Context, commands ...command) ([]any, error) {
	if len(commands) == 0 {
		return nil, nil
	}
	if ctx.Value(turnKey{l}) == nil {
		if err := take(ctx, l.calls); err != nil {
			return nil, err
		}
		defer func() { <-l.calls }()
	}
	if patience, ok := ctx.Value(patienceKey{}).(time.Duration); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, patience, errImpatient)
		defer cancel()
	}
	if o := l.outage.Load(); o != nil {
		return nil, fmt.Errorf("%w: %v", errDown, o.cause) //nolint:errorlint // the cause is another call's
	}
	return l.insist(ctx, commands...)
}

// insist is call for background work: it does not queue, and tries even during an outage.
func (l *link) insist(ctx context.Context, commands ...command) ([]any, error) {
	var replies []any
	for batch := range slices.Chunk(commands, maxPipeline) {
		began := time.Now()
		got, err := l.bounded(ctx, batch)
		if ctx.Err() != nil {
			if errors.Is(context.Cause(ctx), errImpatient) {
				l.doubt.Store(new(batch))
				l.broke()
			}
			return nil, ctx.Err()
		}
		if err != nil {
			l.stats.fail(err)
			// A full server still answers at once, and can still be read.
			if !redis.IsOOMError(err) {
				l.outage.CompareAndSwap(nil, &outage{err, batch})
				l.broke()
			}
			return nil, err
		}
		l.direct.observe(time.Since(began))
		replies = append(replies, got...)
	}
	return replies, nil
}

// bounded waits on another goroutine, because a client with default options ignores a context's
// deadline while it reads. The deadline does stop the client's retries.
func (l *link) bounded(ctx context.Context, batch []command) ([]any, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	limit := l.timeout * time.Duration(1+len(batch)/timeoutShare)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	var replies []any
	done := make(chan error, 1)
	go func() {
		var err error
		replies, err = l.exchange(ctx, batch)
		done <- err
	}()
	select {
	case err := <-done:
		if !errors.Is(err, context.DeadlineExceeded) {
			return replies, err
		}
	case <-ctx.Done():
	}
	return nil, fmt.Errorf("no answer from Redis in %v", limit)
}

// exchange sends scripts by their hash, then sends the source of those that a node did not know. A
// pipeline does not do that by itself, and any node may have restarted.
func (l *link) exchange(ctx context.Context, batch []command) ([]any, error) {
	sent := make([]redis.Cmder, len(batch))
	for _, withSource := range [...]bool{false, true} {
		var to redis.Cmdable = l.client
		var pipe redis.Pipeliner
		if len(batch) > 1 {
			pipe = l.client.Pipeline()
			to = pipe
		}
		for i, cmd := range sent {
			if cmd == nil || redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
				sent[i] = batch[i].send(ctx, to, withSource)
			}
		}
		if pipe != nil {
			if _, err := pipe.Exec(ctx); err != nil && !redis.HasErrorPrefix(err, "NOSCRIPT") {
				return nil, err
			}
		}
	}

	replies := make([]any, len(sent))
	for i, cmd := range sent {
		if err := cmd.Err(); err != nil {
			return nil, err
		}
		if script, ok := cmd.(*redis.Cmd); ok {
			replies[i] = script.Val()
		}
	}
	return replies, nil
}

// field returns part i of a script's reply, or zero if it has no such part.
func field[T any](reply any, i int) (part T) {
	if parts, _ := reply.([]any); i < len(parts) {
		part, _ = parts[i].(T)
	}
	return part
}
