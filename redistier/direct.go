package redistier

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/defter/defter/internal/fleet"
)

// A direct read that runs out of time costs the client a connection. This, and a pause after a failure,
// keep a server that stalls from being met by a wave of new ones.
const maxDirect = 8

// A direct reads single records on the caller's goroutine. When Redis is near, the link's hand-overs
// between goroutines cost more than the round trip.
//
// go-redis cannot interrupt a read, so the caller is held until it ends. A direct read therefore has
// a short timeout, and is tried only while Redis answers far sooner. Its failure proves nothing: the
// link reads again, and only the link declares an outage.
type direct struct {
	client  redis.UniversalClient
	timeout time.Duration // negative if there are to be no direct reads

	near      atomic.Bool // the link's last call was fast
	anonymous atomic.Bool // the primary does not tell its identity
	paused    spell
	reading   atomic.Int32
	limit     atomic.Pointer[limit]
	clones    atomic.Pointer[clones]
}

// observe takes the time of one of the link's calls. A new connection's handshake must fit in the
// timeout too, hence the margin.
func (d *direct) observe(took time.Duration) { d.near.Store(took < d.timeout/10) }

// suits reports whether a caller with this context should try a direct read. The client times each
// step of a read by itself, so a stalled one can take up to twice the timeout. The loader needs the rest.
func (d *direct) suits(ctx context.Context, now time.Time) bool {
	deadline, ok := ctx.Deadline()
	return d.near.Load() && !d.paused.Load() && (!ok || deadline.Sub(now) > 4*d.timeout)
}

// readDirect is the store's fleet.DirectReader.
func (s *store) readDirect(ctx context.Context, key string) (fleet.Reading, bool) {
	record, guard, adopter := s.keys.forRead(key)
	return s.direct.read(ctx, record, guard, adopter)
}

// read is readScript in plain commands, which cost the server much less.
func (d *direct) read(ctx context.Context, record, guard, adopter string) (found fleet.Reading, ok bool) {
	defer d.reading.Add(-1)
	asked := time.Now()
	reading := d.reading.Add(1)
	if reading > maxDirect || !d.suits(ctx, asked) {
		return found, false
	}
	limit, first := d.limitAt(asked)
	t := &trip{ctx: limited{limit, ctx}, mget: [...]any{"mget", record, guard, adopter}, info: [...]any{"info", "replication"}}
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
	return d.exchange(t, pipe, asked)
}

// exchange sends the trip.
//
// A pipeline is not atomic, so the life that it reads first may be that of a record which has been
// replaced. But then the new record was stored after it was asked for, and had its whole life left. So
// the lesser of the two is safe. A record that does not state its whole life, or whose guard is not
// known to be trusted, is left to the script.
func (d *direct) exchange(t *trip, pipe redis.Pipeliner, asked time.Time) (found fleet.Reading, ok bool) {
	ctx := &t.ctx
	t.life = *redis.NewIntCmd(ctx, t.pttl[:]...)
	t.values = *redis.NewStringSliceCmd(ctx, t.mget[:]...)
	t.primary = *redis.NewStringCmd(ctx, t.info[:]...)
	t.cmds = [...]redis.Cmder{&t.life, &t.values, &t.primary}
	cmds, anonymous := t.cmds[:], d.anonymous.Load()
	if anonymous {
		cmds = cmds[:2]
	}
	_ = pipe.BatchProcess(ctx, cmds...) // it only queues them
	_, err := pipe.Exec(ctx)
	values := t.values.Val()
	if err != nil || len(values) != 3 {
		d.paused.raise()
		return found, false
	}

	found = fleet.Reading{Asked: asked, Life: t.life.Val(), Data: values[0], Guard: values[1]}
	switch whole, stated := fleet.WholeLifeOf(found.Data); {
	case found.Life == fleet.Missing:
	case stated && (anonymous || trusts(identityIn(t.primary.Val()), found.Guard, values[2])):
		found.Life = min(found.Life, whole)
	default:
		return found, false
	}
	return found, true
}

// A trip is all that one read gives the client, in one allocation.
type trip struct {
	ctx     limited
	pttl    [2]any
	mget    [4]any
	info    [2]any
	cmds    [3]redis.Cmder
	life    redis.IntCmd
	values  redis.StringSliceCmd
	primary redis.StringCmd
}

// A spell is a flag that stays up for spellLength.
type spell struct{ atomic.Bool }

const spellLength = time.Second

func (s *spell) raise() {
	if !s.Swap(true) {
		time.AfterFunc(spellLength, func() { s.Store(false) })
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
	first = l == nil || now.Sub(l.since) > d.timeout/4
	if first {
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
