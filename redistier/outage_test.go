package redistier

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
)

func TestR4OnlyTheFirstFailureWaitsForRedis(t *testing.T) {
	f := newFleet(t)
	f.Config.Timeout, f.directTimeout = 200*time.Millisecond, 0
	tune := f.tune
	f.tune = func(opts *redis.UniversalOptions) { tune(opts); opts.ReadTimeout = -1 } // the client would wait for ever
	a := f.join()
	a.Wire.Set(fleettest.Stall)
	require.Empty(t, a.Get("first"))

	type callerKey struct{}
	ctx := context.WithValue(bg, callerKey{}, true)
	var trips atomic.Int64
	a.tap.set(func(ctx context.Context, _ []redis.Cmder) error {
		if ctx.Value(callerKey{}) != nil {
			trips.Add(1)
		}
		return nil
	})
	for name, write := range fleettest.Writes {
		f.DB.Put(name, "value")
		got, err := a.GetOrLoad(ctx, name, fleettest.Plain(f.DB.Load))
		require.NoError(t, err)
		require.Equal(t, "value", got)
		require.True(t, a.Holds(name))
		require.ErrorIs(t, write(ctx, a.Instance, name), ErrPending)
	}
	require.Zero(t, trips.Load())
}

// A cancelled write is pending while Redis is healthy and holds the outdated record.
func TestPendingWriteHidesTheOutdatedRecord(t *testing.T) {
	for name, write := range fleettest.Writes {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a, b := f.join(), f.join()
			f.DB.Put("k", "old")
			f.Agrees("k")
			retry := make(chan struct{})
			a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
				if trip[0].Name() == "del" {
					<-retry
				}
				return nil
			})

			ctx, cancel := context.WithCancel(bg)
			cancel()
			f.DB.Put("k", "new")
			err := write(ctx, a.Instance, "k")
			require.ErrorIs(t, err, ErrPending)
			require.ErrorIs(t, err, context.Canceled)
			require.Equal(t, "new", a.Get("k"))
			require.Equal(t, "old", b.Get("k"))
			stats := a.Stats()
			require.True(t, stats.Degraded)
			require.Positive(t, stats.Pending)
			require.Zero(t, stats.Errors, "it was no fault of Redis")

			close(retry)
			f.Agrees("k")
		})
	}
}

// stallFrom holds up the instance's round trips from the nth on, until the test ends.
func (in *instance) stallFrom(n int64) (trips *atomic.Int64) {
	trips = new(atomic.Int64)
	in.tap.set(func(context.Context, []redis.Cmder) error {
		if trips.Add(1) >= n {
			<-in.rig.Context().Done()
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
	}{"read": {1, nil}, "claim": {2, nil}, "commit": {3, nil}, "release": {3, fleettest.ErrSource}} {
		t.Run(step, func(t *testing.T) {
			f := newFleet(t)
			f.LocalConfig.LoadTimeout, f.directTimeout = time.Second, -1
			f.Until("a load answers", func() bool { // a busy machine may spoil a try
				a := f.join()
				trips := a.stallFrom(c.trip)
				_, err := a.GetOrLoadWith(bg, fleet.Nonce(), fleettest.Returning("value", defter.Options{}, c.err))
				return errors.Is(err, c.err) && trips.Load() >= c.trip
			})
		})
	}
}

func TestStallLeavesEveryCallerTimeForItsLoader(t *testing.T) {
	t.Parallel()
	for step, trip := range map[string]int64{"read": 1, "claim": 2, "commit": 3} {
		t.Run(step, func(t *testing.T) {
			f := newFleet(t)
			f.directTimeout = -1
			callers := 1
			if trip == 1 {
				callers = 5 * fleet.MaxCalls // most of whom queue
			}
			f.Until("every caller has its answer", func() bool { // a busy machine may spoil a try
				a := f.join()
				a.stallFrom(trip)
				var failed atomic.Bool
				var all sync.WaitGroup
				for range callers {
					all.Go(func() {
						ctx, cancel := context.WithTimeout(bg, 600*time.Millisecond)
						defer cancel()
						_, err := a.GetOrLoadWith(ctx, fleet.Nonce(), fleettest.Returning("value", defter.Options{}, nil))
						failed.CompareAndSwap(false, err != nil)
					})
				}
				all.Wait()
				require.False(t, a.Stats().Degraded, "that is no outage")
				return !failed.Load()
			})
		})
	}
}

func TestR4OutageLagEndsOldValues(t *testing.T) {
	f := newFleet(t)
	f.outageLag, f.LocalConfig.StaleIfError = 400*time.Millisecond, time.Hour
	a := f.join()
	f.DB.Put("k", "old")
	f.Until("a healthy instance keeps L1", func() bool {
		a.Get("k")
		time.Sleep(2 * f.outageLag)
		return a.Holds("k")
	})

	a.Wire.Set(fleettest.Cut)
	f.Until("the value has expired", func() bool { return !a.Holds("k") })
	require.Equal(t, "old", a.GetWith("k", fleettest.Returning("", defter.Options{}, fleettest.ErrSource)))
	f.DB.Put("k", "new")
	f.Until("it is reloaded", func() bool { return a.Get("k") == "new" })
	a.Wire.Set(fleettest.None)
	f.Settle()
}

func TestQueueIsNoStall(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	f.LocalConfig.LoadTimeout, f.directTimeout = 100*time.Millisecond, -1
	a := f.join()
	for range fleet.MaxCalls {
		a.Core.Link.Calls <- struct{}{}
	}
	_, err := a.GetOrLoadWith(bg, "k", f.DB.Load)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Zero(t, f.DB.Queries.Load())
}

func TestFlushKeepsItsProgress(t *testing.T) {
	for name, padding := range map[string]int{"many keys": 0, "long keys": fleet.MaxName / 2} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a := f.join()
			count := 2 * min(fleet.MaxBatch, fleet.FlushBytes/(padding+1))
			for i := range count {
				a.Core.Backlog.Add(fleet.Invalidation{Kind: fleet.OfKeys, Names: []string{strconv.Itoa(i) + strings.Repeat("x", padding)}})
			}
			a.Core.Link.Broke = func() {} // the repairer is not told
			a.FailTrip(3)
			require.Error(t, a.Core.Flush(bg))
			require.Positive(t, a.Core.Backlog.Len())
			require.Less(t, a.Core.Backlog.Len(), count)
			require.NoError(t, a.Core.Flush(bg))
			require.Zero(t, a.Core.Backlog.Len())
		})
	}
}
