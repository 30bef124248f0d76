package redistier

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier/internal/redistest"
)

// These test R4: Redis going down does not take the service with it.

func TestStartWhileRedisIsOutOfReach(t *testing.T) {
	for name, fault := range map[string]redistest.Fault{"cut": redistest.Cut, "stalled": redistest.Stall} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.cfg.Timeout, f.cfg.DirectTimeout = 200*time.Millisecond, 0
			a := f.start(fault)
			f.db.put("k", "value")
			require.Equal(t, "value", a.get("k"))
			stats := a.Stats()
			require.True(t, stats.Degraded)
			require.NotZero(t, stats.Errors)
			require.Error(t, stats.LastError)

			a.wire.Set(redistest.None)
			f.agrees("k")
		})
	}
}

func TestR4OnlyTheFirstFailureWaitsForRedis(t *testing.T) {
	f := newFleet(t)
	f.cfg.Timeout, f.cfg.DirectTimeout = 200*time.Millisecond, 0
	tune := f.tune
	f.tune = func(opts *redis.UniversalOptions) { tune(opts); opts.ReadTimeout = -1 } // the client would wait for ever
	a := f.join()
	a.wire.Set(redistest.Stall)
	require.Empty(t, a.get("first"))

	type callerKey struct{}
	ctx := context.WithValue(bg, callerKey{}, true)
	var trips atomic.Int64
	a.tap.set(func(ctx context.Context, _ []redis.Cmder) error {
		if ctx.Value(callerKey{}) != nil {
			trips.Add(1)
		}
		return nil
	})
	for name, write := range writes {
		f.db.put(name, "value")
		got, err := a.GetOrLoad(ctx, name, plain(f.db.load))
		require.NoError(t, err)
		require.Equal(t, "value", got)
		require.True(t, a.holds(name))
		require.ErrorIs(t, write(ctx, a, name), ErrPending)
	}
	require.Zero(t, trips.Load())
}

func TestFailureAtEveryStepOfALoad(t *testing.T) {
	t.Parallel()
	eachRead(t, func(t *testing.T, f *fleet) {
		a := f.join()
		for n, more := int64(1), true; more; n++ {
			key := strconv.FormatInt(n, 10)
			f.db.put(key, "value")
			a.link.direct.paused.Store(false)
			trips := a.failTrip(n)
			require.Equal(t, "value", a.get(key))
			require.True(t, a.holds(key))
			more = trips.Load() >= n
			a.tap.clear()
			f.settle()
		}
	})
}

// failTrip makes the instance's nth round trip from now fail.
func (in *instance) failTrip(n int64) (trips *atomic.Int64) {
	trips = new(atomic.Int64)
	in.tap.set(func(context.Context, []redis.Cmder) error {
		if trips.Add(1) == n {
			return errors.New("lost")
		}
		return nil
	})
	return trips
}

// The subscriptions stay up, so nothing but the retry can repair these.
func TestFailureAtEveryStepOfAWrite(t *testing.T) {
	eachWrite(t, func(t *testing.T, write func(*instance, string, string) error) {
		f := newFleet(t)
		a, _ := f.join(), f.join()
		for n, more := int64(1), true; more; n++ {
			key := strconv.FormatInt(n, 10)
			f.db.put(key, "old")
			f.agrees(key)
			trips := a.failTrip(n)
			err := write(a, key, "new")
			if more = trips.Load() >= n; more {
				require.ErrorIs(t, err, ErrPending)
			}
			a.tap.clear()
			require.Equal(t, "new", a.get(key))
			f.agrees(key)
		}
	})
}

// A cancelled write is pending while Redis is healthy and holds the outdated record.
func TestPendingWriteHidesTheOutdatedRecord(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a, b := f.join(), f.join()
			f.db.put("k", "old")
			f.agrees("k")
			retry := make(chan struct{})
			a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
				if trip[0].Name() == "del" {
					<-retry
				}
				return nil
			})

			ctx, cancel := context.WithCancel(bg)
			cancel()
			f.db.put("k", "new")
			err := write(ctx, a, "k")
			require.ErrorIs(t, err, ErrPending)
			require.ErrorIs(t, err, context.Canceled)
			require.Equal(t, "new", a.get("k"))
			require.Equal(t, "old", b.get("k"))
			stats := a.Stats()
			require.True(t, stats.Degraded)
			require.Positive(t, stats.Pending)
			require.Zero(t, stats.Errors, "it was no fault of Redis")

			close(retry)
			f.agrees("k")
		})
	}
}

func TestBacklogOverflowClearsTheNamespace(t *testing.T) {
	f := newFleet(t)
	f.cfg.MaxPending = 3
	a, _ := f.join(), f.join()
	keys := []string{"a", "b", "c", "d", "e", "f"}
	for _, key := range keys {
		f.db.put(key, "old")
	}
	f.agrees(keys...)

	a.wire.Set(redistest.Cut)
	for _, key := range keys {
		f.db.put(key, "new")
		require.ErrorIs(t, a.Delete(bg, key), ErrPending)
		require.LessOrEqual(t, a.Stats().Pending, f.cfg.MaxPending)
	}
	a.wire.Set(redistest.None)
	f.agrees(keys...)
}

func TestKeyAddedAgainDuringAFlushStaysPending(t *testing.T) {
	b := backlog{limit: 10}
	b.add(invalidation{ofKeys, []string{"once", "twice"}})
	sent := b.snapshot()
	b.add(invalidation{ofKeys, []string{"twice"}})
	b.remove(ofKeys, sent[ofKeys])
	require.Equal(t, 1, b.len())
	require.Contains(t, b.snapshot()[ofKeys], "twice")
}

func TestCloseSendsOrReportsWhatIsPending(t *testing.T) {
	f := newFleet(t)
	a, b, c := f.join(), f.join(), f.join()
	f.db.put("k", "old")
	f.agrees("k")
	f.db.put("k", "new")
	f.members = f.members[2:]

	a.wire.Set(redistest.Cut)
	require.ErrorIs(t, a.Delete(bg, "k"), ErrPending)
	require.ErrorContains(t, a.Close(), "1 invalidations unsent")
	require.Equal(t, "old", c.get("k"))

	b.backlog.add(invalidation{ofKeys, []string{"k"}}) // the repairer is not told
	require.NoError(t, b.Close())
	f.agrees("k")
}

func TestR4ServerRestart(t *testing.T) {
	t.Parallel()
	f := fleetOn(t, deploy(t, "single"))
	a, b := f.join(), f.join()
	f.db.put("k", "old")
	f.agrees("k")

	f.Primaries[0].Kill()
	f.db.put("k", "new")
	require.ErrorIs(t, a.Delete(bg, "k"), ErrPending)
	require.Equal(t, "new", a.get("k"))
	require.Equal(t, "old", b.get("k"))

	require.NoError(t, f.Primaries[0].Start()) // with no keys and no scripts
	f.agrees("k")
	queries := f.db.queries.Load()
	require.Equal(t, "new", f.join().get("k"))
	require.Equal(t, queries, f.db.queries.Load())
}

func TestReloadDuringAnOutageStaysWithinReachOfItsTag(t *testing.T) {
	f := newFleet(t)
	f.localCfg.RefreshBefore = 2 * f.cfg.TTL
	a := f.join()
	f.db.put("k", "old")
	a.get("k")
	a.wire.Set(redistest.Cut)
	f.db.put("k", "reloaded")
	_, err := a.GetOrLoad(bg, "k", plain(f.db.load))
	require.NoError(t, err)
	f.until("it is reloaded", func() bool {
		e, _ := a.local.Peek("k")
		return e.Value == "reloaded"
	})
	require.ErrorIs(t, a.InvalidateTag(bg, tagOf("k")), ErrPending)
	require.False(t, a.holds("k"))
}

func TestLoadPastARecordStaysWithinReachOfItsTag(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	f.db.put("k", "old")
	f.agrees("k")
	b.local.Delete("k")
	b.backlog.add(invalidation{ofKeys, []string{"other"}}) // so it reads no record, yet stays subscribed
	_, err := b.GetOrLoad(bg, "k", plain(f.db.load))
	require.NoError(t, err)
	b.askRepair()

	f.db.put("k", "new")
	require.NoError(t, a.InvalidateTag(bg, tagOf("k")))
	f.agrees("k")
}

// stallFrom holds up the instance's round trips from the nth on, until the test ends.
func (in *instance) stallFrom(n int64) (trips *atomic.Int64) {
	trips = new(atomic.Int64)
	in.tap.set(func(context.Context, []redis.Cmder) error {
		if trips.Add(1) >= n {
			<-in.fleet.Context().Done()
		}
		return nil
	})
	return trips
}

// Timeout is longer than LoadTimeout here, as it is for any load that is near its end.
func TestStallAtAnyStepLeavesTheLoadTimeToAnswer(t *testing.T) {
	t.Parallel()
	for step, c := range map[string]struct {
		trip int64
		err  error
	}{"read": {1, nil}, "claim": {2, nil}, "commit": {3, nil}, "release": {3, errSource}} {
		t.Run(step, func(t *testing.T) {
			f := newFleet(t)
			f.localCfg.LoadTimeout, f.cfg.DirectTimeout = time.Second, -1
			f.until("a load answers", func() bool { // a busy machine may spoil a try
				a := f.join()
				trips := a.stallFrom(c.trip)
				_, err := a.GetOrLoadWith(bg, nonce(), returning("value", defter.Options{}, c.err))
				return errors.Is(err, c.err) && trips.Load() >= c.trip
			})
		})
	}
}

func TestQueueIsNoStall(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	f.localCfg.LoadTimeout, f.cfg.DirectTimeout = 100*time.Millisecond, -1
	a := f.join()
	for range maxCalls {
		a.link.calls <- struct{}{}
	}
	_, err := a.GetOrLoadWith(bg, "k", f.db.load)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Zero(t, f.db.queries.Load())
}

func TestStallIsAnOutageEvenIfNoLoadWaitsItOut(t *testing.T) {
	f := newFleet(t)
	f.localCfg.LoadTimeout, f.cfg.Timeout, f.cfg.DirectTimeout = 100*time.Millisecond, 500*time.Millisecond, -1
	a := f.join()
	a.stallFrom(1)
	f.until("it is degraded", func() bool {
		a.local.Delete("k")
		a.get("k")
		return a.Stats().Degraded
	})
}

func TestFlushKeepsItsProgress(t *testing.T) {
	for name, padding := range map[string]int{"many keys": 0, "long keys": maxName / 2} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a := f.join()
			count := 2 * min(maxPipeline, flushBytes/(padding+1))
			for i := range count {
				a.backlog.add(invalidation{ofKeys, []string{strconv.Itoa(i) + strings.Repeat("x", padding)}})
			}
			a.link.broke = func() {} // the repairer is not told
			a.failTrip(3)
			require.Error(t, a.flush(bg))
			require.Positive(t, a.backlog.len())
			require.Less(t, a.backlog.len(), count)
			require.NoError(t, a.flush(bg))
			require.Zero(t, a.backlog.len())
		})
	}
}

func TestCallerLeavesWhileItWaitsForAnotherInstance(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	f.db.put("k", "value")
	finish := a.slowGet("k")
	ctx, cancel := context.WithTimeout(bg, 10*time.Millisecond)
	defer cancel()
	_, err := b.GetOrLoadWith(ctx, "k", returning("never", defter.Options{}, nil))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	finish()
	require.Equal(t, "value", b.get("k"))
	require.False(t, b.Stats().Degraded)
}
