package redistier

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A direct read that runs out of time costs the client a connection. These keep a server that
	// pauses from being met by a wave of new ones.
	maxDirect   = 8
	directPause = time.Second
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
	limit, first := d.limitAt(asked)
	t := &trip{ctx: limited{limit, ctx}, mget: [...]any{"mget", record, guard}}
	ctx, t.pttl = &t.ctx, [...]any{"pttl", t.mget[1]}
	pipes := d.pipesTo(ctx, record, asked)
	if pipes == nil {
		return found, false
	}
	pipe := pipes.Get().(redis.Pipeliner)
	defer pipes.Put(pipe)

	if first {
		// The client leaves a demoted primary only when a write is refused, and keeps connections apart
		// for pipelines. So now and then a write leads. It changes nothing, as there is no such key.
		pipe.PExpire(ctx, guard+":none", time.Millisecond)
	}
	// A pipeline is not atomic. Should the record be replaced halfway, the lesser life is safe for both.
	t.before = *redis.NewIntCmd(ctx, t.pttl[:]...)
	t.values = *redis.NewSliceCmd(ctx, t.mget[:]...)
	t.after = *redis.NewIntCmd(ctx, t.pttl[:]...)
	_ = pipe.BatchProcess(ctx, &t.before, &t.values, &t.after) // it only queues them
	if _, err := pipe.Exec(ctx); err != nil {
		d.pause()
		return found, false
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

func (d *direct) pause() {
	if !d.paused.Swap(true) {
		time.AfterFunc(directPause, func() { d.paused.Store(false) })
	}
}

// A limit is the deadline of the reads that begin close together. It ends their dials, retries and
// waits for a connection. A timer for each would cost a tenth of a near round trip.
type limit struct {
	context.Context
	cancel context.CancelFunc // left to the timer, as nobody knows which read is the last
	since  time.Time
}

// limitAt also reports whether the read is the first under its limit.
func (d *direct) limitAt(now time.Time) (l *limit, first bool) {
	l = d.limit.Load()
	if first = l == nil || now.Sub(l.since) > d.timeout/4; first {
		l = &limit{since: now}
		l.Context, l.cancel = context.WithTimeout(context.Background(), d.timeout)
		d.limit.Store(l)
	}
	return l, first
}

// limited is a limit with the caller's values, for the client's hooks.
type limited struct {
	*limit
	values context.Context
}

func (l limited) Value(key any) any { return l.values.Value(key) }
