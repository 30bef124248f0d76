package redistier

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// A direct read that runs out of time costs the client a connection. These keep a server that
	// pauses from being met by a wave of new ones.
	maxDirect   = 8
	directPause = time.Second
	// A clone of a client is dear, but lacks any hook that was added since.
	cloneLife = time.Second
)

// errIndirect passes a load on to the link. It never reaches a caller.
var errIndirect = errors.New("redistier: no direct answer")

// A direct reads single records on the caller's goroutine. When Redis is near, the link's hand-overs
// between goroutines cost more than the round trip.
//
// go-redis cannot interrupt a read, so the caller is held until it ends. A direct read therefore has
// a short timeout, and is tried only while Redis answers far sooner. Its failure proves nothing: the
// link reads again, and only the link declares an outage.
type direct struct {
	client  redis.UniversalClient
	timeout time.Duration // negative if there are to be no direct reads

	near    atomic.Bool // the link's last call was fast
	paused  atomic.Bool
	reading atomic.Int32
	limit   atomic.Pointer[limit]
	clones  atomic.Pointer[clones]
}

// observe takes the time of one of the link's calls. A new connection's handshake must fit in the
// timeout too, hence the margin.
func (d *direct) observe(took time.Duration) { d.near.Store(took < d.timeout/10) }

// suits reports whether a caller with this context should try a direct read. The client times each
// step of a read by itself, so a stalled one can take up to twice the timeout.
func (d *direct) suits(ctx context.Context, now time.Time) bool {
	deadline, ok := ctx.Deadline()
	return d.near.Load() && !d.paused.Load() && (!ok || deadline.Sub(now) > 2*d.timeout)
}

// read is readScript in plain commands, which cost the server much less.
func (d *direct) read(ctx context.Context, record, guard string) (found reading, ok bool) {
	defer d.reading.Add(-1)
	asked := time.Now()
	if d.reading.Add(1) > maxDirect || !d.suits(ctx, asked) {
		return found, false
	}
	t := &trip{ctx: limited{d.limitAt(asked), ctx}, mget: [...]any{"mget", record, guard}}
	ctx, t.pttl = &t.ctx, [...]any{"pttl", t.mget[1]}
	pipes := d.pipesTo(ctx, record, asked)
	if pipes == nil {
		return found, d.pause()
	}
	pipe := pipes.Get().(redis.Pipeliner)
	defer pipes.Put(pipe)

	// A pipeline is not atomic. Should the record be replaced halfway, the lesser life is safe for both.
	t.before = *redis.NewIntCmd(ctx, t.pttl[:]...)
	t.values = *redis.NewSliceCmd(ctx, t.mget[:]...)
	t.after = *redis.NewIntCmd(ctx, t.pttl[:]...)
	_ = pipe.BatchProcess(ctx, &t.before, &t.values, &t.after) // it only queues them
	if _, err := pipe.Exec(ctx); err != nil {
		return found, d.pause()
	}
	got := t.values.Val()
	return reading{asked, min(t.before.Val(), t.after.Val()), field[string](got, 0), field[string](got, 1)}, true
}

// A trip is all that one read gives the client, in one allocation.
type trip struct {
	ctx           limited
	pttl          [2]any
	mget          [3]any
	before, after redis.IntCmd
	values        redis.SliceCmd
}

func (d *direct) pause() bool {
	if !d.paused.Swap(true) {
		time.AfterFunc(directPause, func() { d.paused.Store(false) })
	}
	return false
}

// A limit is the deadline of the reads that begin close together. It ends their dials, retries and
// waits for a connection. A timer for each would cost a tenth of a near round trip.
type limit struct {
	context.Context
	cancel context.CancelFunc // left to the timer, as nobody knows which read is the last
	since  time.Time
}

func (d *direct) limitAt(now time.Time) *limit {
	l := d.limit.Load()
	if l == nil || now.Sub(l.since) > d.timeout/4 {
		l = &limit{since: now}
		l.Context, l.cancel = context.WithTimeout(context.Background(), d.timeout)
		d.limit.Store(l)
	}
	return l
}

// limited is a limit with the caller's values, for the client's hooks.
type limited struct {
	*limit
	values context.Context
}

func (l limited) Value(key any) any { return l.values.Value(key) }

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
	if opts := client.Options(); opts.ReadTimeout < 0 || opts.WriteTimeout < 0 {
		return nil // it sets no deadlines, so ours would stay on the connection and fail its commands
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
