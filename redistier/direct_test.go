package redistier

import (
	"context"
	"errors"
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
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
)

// share puts the keys in Redis, each with the value "shared" and no tags.
func (f *rig) share(keys ...string) {
	writer := f.join()
	for _, key := range keys {
		require.NoError(f, writer.Set(bg, key, "shared", defter.Options{}))
	}
	f.Settle()
}

// readsDirectly reports how the instance brings a shared key into L1.
func (in *instance) readsDirectly(ctx context.Context, key string) bool {
	in.rig.Helper()
	var directly atomic.Bool
	in.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		directly.CompareAndSwap(false, isDirect(trip))
		return nil
	})
	defer in.tap.clear()
	in.Local.Delete(key)
	e, err := in.GetOrLoadWith(ctx, key, in.rig.DB.Load)
	require.NoError(in.rig, err)
	require.Equal(in.rig, "shared", e.Value)
	return directly.Load()
}

func TestWhenAReadIsDirect(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	a := f.join()
	require.True(t, a.readsDirectly(bg, "k"))

	for left, want := range map[time.Duration]bool{5 * f.directTimeout: true, 4 * f.directTimeout: false} {
		ctx, cancel := context.WithTimeout(bg, left)
		defer cancel()
		require.Equal(t, want, a.readsDirectly(ctx, "k"), "with %v left", left)
	}

	a.store.direct.observe(f.directTimeout / 10)
	require.False(t, a.readsDirectly(bg, "k"), "Redis is far")
	require.True(t, a.readsDirectly(bg, "k"), "the last read found it near")

	f.directTimeout = -1
	require.False(t, f.join().readsDirectly(bg, "k"), "it is turned off")
}

func TestDirectTimeoutDefault(t *testing.T) {
	f := newFleet(t)
	for timeout, want := range map[time.Duration]time.Duration{0: 20 * time.Millisecond, time.Millisecond: time.Millisecond} {
		f.Config.Timeout, f.directTimeout = timeout, 0
		require.Equal(t, want, f.instances[f.Start(fleettest.Cut)].store.direct.timeout)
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
	_, err := a.GetOrLoad(context.WithValue(bg, callerKey{}, "caller"), "k", fleettest.Plain(f.DB.Load))
	require.NoError(t, err)
	require.Equal(t, "caller", seen)
}

// Only the direct read's own limits can end these stalls, since the client's and Timeout are an hour.
func TestStalledDirectReadIsMadeAgainAndIsNoOutage(t *testing.T) {
	for name, poolSize := range map[string]int{"in the read": 100, "in the wait for a connection": 1} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.share("k")
			f.Config.Timeout, f.directTimeout = time.Hour, 20*time.Millisecond
			tune := f.tune
			f.tune = func(opts *redis.UniversalOptions) {
				tune(opts)
				opts.ReadTimeout, opts.PoolSize, opts.PipelinePoolSize = time.Hour, poolSize, -1
			}
			a := f.join()
			a.store.direct.observe(0)
			a.Wire.Set(fleettest.Stall)
			primary := a.store.direct.primaryOf(bg, f.keys.record("k"))
			if poolSize == 1 {
				go primary.Ping(bg)
				f.Until("the connection is taken", func() bool { return primary.PoolStats().IdleConns == 0 })
			}

			ctx, cancel := context.WithCancel(bg)
			a.tap.set(func(context.Context, []redis.Cmder) error {
				cancel()
				return nil
			})
			_, err := a.GetOrLoadWith(ctx, "k", f.DB.Load)
			require.ErrorIs(t, err, context.Canceled)
			require.True(t, a.store.direct.paused.Load())

			a.Wire.Set(fleettest.None)
			require.Equal(t, "shared", a.Get("k"))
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
	a, g := f.join(), fleettest.NewGate()
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if isDirect(trip) {
			g.Reached <- struct{}{}
			<-g.Opened
		}
		return nil
	})
	var readers sync.WaitGroup
	for _, key := range keys[1:] {
		readers.Go(func() { assert.Equal(t, "shared", a.Get(key)) })
		<-g.Reached
	}
	require.False(t, a.readsDirectly(bg, keys[0]))
	g.Open()
	readers.Wait()
	require.True(t, a.readsDirectly(bg, keys[0]))
}

// misread makes the PTTL of each direct read find another life, as if another record
// had been there at the moment.
func (in *instance) misread(key string, life time.Duration) {
	f := in.rig
	other := f.keys.record(key) + ", replaced"
	require.NoError(f, f.redis.Set(bg, other, "", life).Err())
	in.tap.set(func(ctx context.Context, trip []redis.Cmder) error {
		for _, cmd := range trip {
			if cmd.Name() == "pttl" {
				*cmd.(*redis.IntCmd) = *redis.NewIntCmd(ctx, "pttl", other)
			}
		}
		return nil
	})
}

// unstate gives a record an id with no life in it, as earlier releases write.
func (f *rig) unstate(key string) {
	data, err := f.redis.Get(bg, f.keys.record(key)).Bytes()
	require.NoError(f, err)
	r, err := fleet.DecodeRecord(data)
	require.NoError(f, err)
	copy(r.ID[:], fleet.Nonce())
	require.NoError(f, f.redis.Set(bg, f.keys.record(key), r.Encode(), f.Config.TTL).Err())
}

func TestRecordReplacedDuringADirectReadGetsTheLesserLife(t *testing.T) {
	f := newFleet(t)
	f.share("stated", "unstated")
	f.unstate("unstated")
	a := f.join()
	read := func(key string) {
		a.misread(key, 100*f.Config.TTL)
		a.Local.Delete(key)
		e, err := a.GetOrLoadWith(bg, key, f.DB.Load)
		require.NoError(t, err)
		require.WithinDuration(t, time.Now().Add(f.Config.TTL), e.ExpiresAt, f.Config.TTL/10, key)
	}
	read("stated")
	read("unstated")
}

func TestRecordReloadedDuringADirectReadIsNotLoadedAgain(t *testing.T) {
	f := newFleet(t)
	f.LocalConfig.StaleIfError = time.Hour
	f.share("k")
	a := f.join()
	a.misread("k", time.Minute) // the old record was in its grace
	require.Equal(t, "shared", a.Get("k"))
	require.Zero(t, f.DB.Queries.Load())
}

func TestRecordDeletedDuringADirectReadIsAPlainMiss(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	a.misread("k", time.Hour)
	f.DB.Put("k", "loaded")
	require.Equal(t, "loaded", a.Get("k"))
	require.Zero(t, a.Stats().Unreadable)
}

func TestDirectReadsFindAHookThatWasAddedLater(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	a, later := f.join(), new(tap)
	require.True(t, a.readsDirectly(bg, "k"))
	a.store.direct.primaryOf(bg, f.keys.record("k")).AddHook(later)
	trips := later.count()
	a.store.direct.pipesTo(bg, f.keys.record("k"), time.Now().Add(2*cloneLife))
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
	f.DB.Put("k", "new")
	a.Core.Backlog.Add(fleet.Invalidation{Kind: fleet.OfKeys, Names: []string{"k"}}) // the repairer is not told
	require.Equal(t, "new", a.Get("k"))
}

func TestLoadThatQueuedReadsAgain(t *testing.T) {
	f := newFleet(t)
	f.LocalConfig.MaxLoads, f.directTimeout = 1, 100*time.Millisecond
	a := f.join()
	finish := a.SlowGet("other")
	a.store.direct.observe(0)
	a.store.direct.paused.Store(false)
	misses := a.Local.Stats().Misses
	got := fleettest.Async(func() string { return a.Get("k") })
	f.Until("it has queued", func() bool { return a.Local.Stats().Misses > misses })
	queued := time.Now()
	f.Until("its read is old", func() bool { return time.Since(queued) > f.directTimeout })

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
	f.DB.Put("k", "value")
	f.join().Get("k")
	a := f.join()
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if runs(trip, tokenScript) {
			return errors.New("lost")
		}
		return nil
	})
	_, err := a.GetOrLoad(bg, "k", fleettest.Plain(f.DB.Load))
	require.NoError(t, err)
	require.EqualValues(t, 2, f.DB.Queries.Load())
	require.True(t, a.Holds("k"))
	a.Local.InvalidateTag(fleettest.TagOf("k"))
	require.False(t, a.Holds("k"))
}
