package redistier

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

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

// ProbeFor and the next two methods make a store the driver of its own calls.
func (*store) ProbeFor(c command) command {
	return command{script: probeScript, keys: c.keys[len(c.keys)-1:]}
}

func (*store) IsFull(err error) bool { return redis.IsOOMError(err) }

// Exchange sends scripts by their hash, then sends the source of those that a node did not know. A
// pipeline does not do that by itself, and any node may have restarted.
func (s *store) Exchange(ctx context.Context, batch []command) ([]any, error) {
	began := time.Now()
	sent := make([]redis.Cmder, len(batch))
	for _, withSource := range [...]bool{false, true} {
		var to redis.Cmdable = s.client
		var pipe redis.Pipeliner
		if len(batch) > 1 {
			pipe = s.client.Pipeline()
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
	s.direct.observe(time.Since(began))
	return replies, nil
}

// field returns part i of a script's reply, or zero if it has no such part.
func field[T any](reply any, i int) (part T) {
	if parts, _ := reply.([]any); i < len(parts) {
		part, _ = parts[i].(T)
	}
	return part
}

// texts reads replies that are strings.
func texts(replies []any) []string {
	all := make([]string, len(replies))
	for i, reply := range replies {
		all[i], _ = reply.(string)
	}
	return all
}
