package redistier

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier/internal/redistest"
)

// share puts the keys in Redis, each with the value "shared" and no tags.
func (f *fleet) share(keys ...string) {
	writer := f.join()
	for _, key := range keys {
		require.NoError(f, writer.Set(bg, key, "shared", defter.Options{}))
	}
	f.settle()
}

// readsDirectly reports how the instance brings a shared key into L1.
func (in *instance) readsDirectly(ctx context.Context, key string) bool {
	in.fleet.Helper()
	var directly atomic.Bool
	in.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		directly.CompareAndSwap(false, isDirect(trip))
		return nil
	})
	defer in.tap.clear()
	in.local.Delete(key)
	e, err := in.GetOrLoadWith(ctx, key, in.fleet.db.load)
	require.NoError(in.fleet, err)
	require.Equal(in.fleet, "shared", e.Value)
	return directly.Load()
}

func TestWhenAReadIsDirect(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	a := f.join()
	require.True(t, a.readsDirectly(bg, "k"))

	for left, want := range map[time.Duration]bool{3 * f.cfg.DirectTimeout: true, 2 * f.cfg.DirectTimeout: false} {
		ctx, cancel := context.WithTimeout(bg, left)
		defer cancel()
		require.Equal(t, want, a.readsDirectly(ctx, "k"), "with %v left", left)
	}

	a.link.direct.observe(f.cfg.DirectTimeout / 10)
	require.False(t, a.readsDirectly(bg, "k"), "Redis is far")
	require.True(t, a.readsDirectly(bg, "k"), "the last read found it near")

	f.cfg.DirectTimeout = -1
	require.False(t, f.join().readsDirectly(bg, "k"), "it is turned off")
}

func TestDirectTimeoutDefault(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{0: 20 * time.Millisecond, time.Millisecond: time.Millisecond} {
		require.Equal(t, want, withDefaults(Config{Timeout: timeout}, defter.Config[string, int]{}).DirectTimeout)
	}
}

func TestDirectReadGivesHooksTheCallersValues(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	a := f.join()
	type callerKey struct{}
	var seen any
	a.tap.set(func(ctx context.Context, trip []redis.Cmder) error {
		if isDirect(trip) {
			seen = ctx.Value(callerKey{})
		}
		return nil
	})
	_, err := a.GetOrLoad(context.WithValue(bg, callerKey{}, "caller"), "k", plain(f.db.load))
	require.NoError(t, err)
	require.Equal(t, "caller", seen)
}

// Only the direct read's own limits can end these stalls, since the client's and Timeout are an hour.
func TestStalledDirectReadIsMadeAgainAndIsNoOutage(t *testing.T) {
	for name, poolSize := range map[string]int{"in the read": 100, "in the wait for a connection": 1} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.share("k")
			f.cfg.Timeout, f.cfg.DirectTimeout = time.Hour, 20*time.Millisecond
			tune := f.tune
			f.tune = func(opts *redis.UniversalOptions) {
				tune(opts)
				opts.ReadTimeout, opts.PoolSize, opts.PipelinePoolSize = time.Hour, poolSize, -1
			}
			a := f.join()
			a.link.direct.observe(0)
			a.wire.Set(redistest.Stall)
			primary := a.link.direct.primaryOf(bg, f.keys.record("k"))
			if poolSize == 1 {
				go primary.Ping(bg)
				f.until("the connection is taken", func() bool { return primary.PoolStats().IdleConns == 0 })
			}

			ctx, cancel := context.WithCancel(bg)
			a.tap.set(func(context.Context, []redis.Cmder) error {
				cancel()
				return nil
			})
			_, err := a.GetOrLoadWith(ctx, "k", f.db.load)
			require.ErrorIs(t, err, context.Canceled)
			require.True(t, a.link.direct.paused.Load())

			a.wire.Set(redistest.None)
			require.Equal(t, "shared", a.get("k"))
			require.Zero(t, a.Stats().Errors)
		})
	}
}

func TestDirectReadsPauseAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := direct{timeout: time.Second}
		d.observe(0)
		d.paused.raise()
		time.Sleep(spellLength - 1)
		require.False(t, d.suits(bg, time.Now()))
		time.Sleep(2 * time.Nanosecond)
		require.True(t, d.suits(bg, time.Now()))
	})
}

func TestSharedLimitLeavesEachReadMostOfItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := direct{timeout: time.Second}
		for range 30 {
			limit, _ := d.limitAt(time.Now())
			deadline, _ := limit.Deadline()
			require.WithinRange(t, deadline, time.Now().Add(d.timeout*3/4), time.Now().Add(d.timeout))
			time.Sleep(d.timeout / 10)
		}
	})
}

func TestFewReadsAreDirectAtOnce(t *testing.T) {
	f := newFleet(t)
	var keys []string
	for i := range maxDirect + 1 {
		keys = append(keys, strconv.Itoa(i))
	}
	f.share(keys...)
	a, g := f.join(), newGate()
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if isDirect(trip) {
			g.reached <- struct{}{}
			<-g.opened
		}
		return nil
	})
	var readers sync.WaitGroup
	for _, key := range keys[1:] {
		readers.Go(func() { assert.Equal(t, "shared", a.get(key)) })
		<-g.reached
	}
	require.False(t, a.readsDirectly(bg, keys[0]))
	g.open()
	readers.Wait()
	require.True(t, a.readsDirectly(bg, keys[0]))
}

// misread makes some PTTLs of each direct read, counted from 0, find another life, as if another record
// had been there at the moment.
func (in *instance) misread(key string, life time.Duration, which ...int) {
	f := in.fleet
	other := f.keys.record(key) + ", replaced"
	require.NoError(f, f.redis.Set(bg, other, "", life).Err())
	in.tap.set(func(ctx context.Context, trip []redis.Cmder) error {
		lives := slices.DeleteFunc(slices.Clone(trip), func(cmd redis.Cmder) bool { return cmd.Name() != "pttl" })
		for i, cmd := range lives {
			if slices.Contains(which, i) {
				*cmd.(*redis.IntCmd) = *redis.NewIntCmd(ctx, "pttl", other)
			}
		}
		return nil
	})
}

// unstate gives a record an id with no life in it, as earlier releases write.
func (f *fleet) unstate(key string) {
	data, err := f.redis.Get(bg, f.keys.record(key)).Bytes()
	require.NoError(f, err)
	r, err := decodeRecord(data)
	require.NoError(f, err)
	copy(r.id[:], nonce())
	require.NoError(f, f.redis.Set(bg, f.keys.record(key), r.encode(), f.cfg.TTL).Err())
}

func TestRecordReplacedDuringADirectReadGetsTheLesserLife(t *testing.T) {
	f := newFleet(t)
	f.share("stated", "unstated")
	f.unstate("unstated")
	a := f.join()
	read := func(key string, misread ...int) {
		a.misread(key, 100*f.cfg.TTL, misread...)
		a.local.Delete(key)
		e, err := a.GetOrLoadWith(bg, key, f.db.load)
		require.NoError(t, err)
		require.WithinDuration(t, time.Now().Add(f.cfg.TTL), e.ExpiresAt, f.cfg.TTL/10, "%s, %v", key, misread)
	}
	read("stated", 0)
	read("unstated", 0) // which makes the rest ask twice
	read("unstated", 0)
	read("unstated", 1)
	read("stated", 0, 1)
}

func TestRecordReloadedDuringADirectReadIsNotLoadedAgain(t *testing.T) {
	f := newFleet(t)
	f.localCfg.StaleIfError = time.Hour
	f.share("k")
	a := f.join()
	a.misread("k", time.Minute, 0) // the old record was in its grace
	require.Equal(t, "shared", a.get("k"))
	require.Zero(t, f.db.queries.Load())
}

func TestRecordDeletedDuringADirectReadIsAPlainMiss(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	a.misread("k", time.Hour, 0)
	f.db.put("k", "loaded")
	require.Equal(t, "loaded", a.get("k"))
	require.Zero(t, a.Stats().Unreadable)
}

func TestOnlyRecordsOfEarlierReleasesCostASecondPTTL(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	a := f.join()
	require.Equal(t, "shared", a.get("k"))
	require.Empty(t, a.get("absent"))
	require.False(t, a.link.direct.askTwice.Load())

	f.unstate("k")
	trips := a.tap.count()
	f.until("such a record takes one round trip", func() bool {
		trips.Store(0)
		a.local.Delete("k")
		require.Equal(t, "shared", a.get("k"))
		return trips.Load() == 1
	})
}

func TestDirectReadsFindAHookThatWasAddedLater(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	a, later := f.join(), new(tap)
	require.True(t, a.readsDirectly(bg, "k"))
	a.link.direct.primaryOf(bg, f.keys.record("k")).AddHook(later)
	trips := later.count()
	a.link.direct.pipesTo(bg, f.keys.record("k"), time.Now().Add(2*cloneLife))
	require.True(t, a.readsDirectly(bg, "k"))
	require.EqualValues(t, 1, trips.Load())
}

func TestSomeClientsGetNoDirectReads(t *testing.T) {
	mode := func(mode maintnotifications.Mode) *maintnotifications.Config {
		return &maintnotifications.Config{Mode: mode}
	}
	for name, c := range map[string]struct {
		opts redis.Options
		want bool
	}{
		"plain":                      {redis.Options{MaintNotificationsConfig: mode(maintnotifications.ModeDisabled)}, true},
		"with no timeout":            {redis.Options{Protocol: 2, ReadTimeout: -1}, true},
		"that hears of maintenance":  {redis.Options{MaintNotificationsConfig: mode(maintnotifications.ModeEnabled)}, false},
		"that sets no read deadline": {redis.Options{Protocol: 2, ReadTimeout: -2, WriteTimeout: time.Second}, false},
		"nor write deadline":         {redis.Options{Protocol: 2, WriteTimeout: -2}, false},
		"with a Limiter":             {redis.Options{Protocol: 2, Limiter: struct{ redis.Limiter }{}}, false},
		"with OnConnect":             {redis.Options{Protocol: 2, OnConnect: func(context.Context, *redis.Conn) error { return nil }}, false},
		"that asks for its password": {redis.Options{Protocol: 2, CredentialsProvider: func() (_, _ string) { return }}, false},
	} {
		client := redis.NewClient(&c.opts) // it never connects
		require.Equal(t, c.want, pipesOf(client, time.Second) != nil, name)
		require.NoError(t, client.Close())
	}
}

func TestPendingWriteStopsDirectReads(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	a := f.join()
	f.db.put("k", "new")
	a.backlog.add(invalidation{ofKeys, []string{"k"}}) // the repairer is not told
	require.Equal(t, "new", a.get("k"))
}

func TestLoadThatQueuedReadsAgain(t *testing.T) {
	f := newFleet(t)
	f.localCfg.MaxLoads, f.cfg.DirectTimeout = 1, 100*time.Millisecond
	a := f.join()
	finish := a.slowGet("other")
	a.link.direct.observe(0)
	a.link.direct.paused.Store(false)
	misses := a.local.Stats().Misses
	got := async(func() string { return a.get("k") })
	f.until("it has queued", func() bool { return a.local.Stats().Misses > misses })
	queued := time.Now()
	f.until("its read is old", func() bool { return time.Since(queued) > f.cfg.DirectTimeout })

	var reread atomic.Bool
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		reread.CompareAndSwap(false, runs(trip, readScript))
		return nil
	})
	finish()
	<-got
	require.True(t, reread.Load())
}

func TestReloadKeepsItsTagsWhenTheirTokensCannotBeRead(t *testing.T) {
	f := newFleet(t)
	f.db.put("k", "value")
	f.join().get("k")
	a := f.join()
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if runs(trip, tokenScript) {
			return errors.New("lost")
		}
		return nil
	})
	_, err := a.GetOrLoad(bg, "k", plain(f.db.load))
	require.NoError(t, err)
	require.EqualValues(t, 2, f.db.queries.Load())
	require.True(t, a.holds("k"))
	a.local.InvalidateTag(tagOf("k"))
	require.False(t, a.holds("k"))
}
