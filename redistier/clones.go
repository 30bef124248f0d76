package redistier

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// A clone of a client is dear, but lacks any hook that was added since.
const cloneLife = time.Second

// clones are the copies of the user's clients that direct reads go through. go-redis has no other way
// to give one read a timeout.
type clones struct {
	since time.Time
	of    sync.Map // from a *redis.Client to what pipesOf made of it
}

// pipesTo returns pipelines to the key's primary that have the short timeout, or nil if it cannot.
func (d *direct) pipesTo(ctx context.Context, key string, now time.Time) *sync.Pool {
	primary := d.primaryOf(ctx, key)
	if primary == nil {
		return nil
	}
	known := d.clones.Load()
	if known == nil || now.Sub(known.since) > cloneLife {
		known = &clones{since: now}
		d.clones.Store(known)
	}
	pipes, ok := known.of.Load(primary)
	if !ok {
		pipes = pipesOf(primary, d.timeout)
		known.of.Store(primary, pipes)
	}
	return pipes.(*sync.Pool)
}

func (d *direct) primaryOf(ctx context.Context, key string) *redis.Client {
	primary, _ := d.client.(*redis.Client)
	if cluster, ok := d.client.(*redis.ClusterClient); ok {
		primary, _ = cluster.MasterForKey(ctx, key)
	}
	return primary
}

// pipesOf returns pipelines that share the client's connections and hooks, or nil if they cannot have
// a timeout of their own.
func pipesOf(client *redis.Client, timeout time.Duration) *sync.Pool {
	switch opts := client.Options(); {
	case opts.ReadTimeout < 0, opts.WriteTimeout < 0:
		return nil // it sets no deadlines, so ours would stay on the connection and fail its commands
	case opts.Limiter != nil:
		return nil // a short pause would trip its circuit breaker
	case opts.OnConnect != nil, opts.CredentialsProvider != nil, opts.CredentialsProviderContext != nil, opts.StreamingCredentialsProvider != nil:
		return nil // a new connection would hold the caller for as long as these take
	}
	// A server that announces its maintenance makes the client stretch every timeout. The client turns
	// that mode off once it finds that the server does not, and only a clone reads it safely.
	clone := client.WithTimeout(timeout)
	opts := clone.Options()
	if cfg := opts.MaintNotificationsConfig; opts.Protocol == 3 && cfg != nil && cfg.Mode != maintnotifications.ModeDisabled {
		return nil
	}
	return &sync.Pool{New: func() any { return clone.Pipeline() }}
}
