package fleettest

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/fleet"
)

// R4 tests that the server going down does not take the service with it.
func R4(t *testing.T, newFleet Maker) {
	run(t, newFleet,
		startWhileTheServerIsOutOfReach,
		failureAtEveryStepOfAWrite,
		backlogOverflowClearsTheNamespace,
		closeSendsOrReportsWhatIsPending,
		serverRestart,
		reloadDuringAnOutageStaysWithinReachOfItsTag,
		loadPastARecordStaysWithinReachOfItsTag,
		failureAtEveryStepOfALoad,
		stallIsAnOutageEvenIfNoCallerWaitsItOut,
	)
}

func startWhileTheServerIsOutOfReach(t *testing.T, newFleet Maker) {
	for name, fault := range map[string]Fault{"cut": Cut, "stalled": Stall} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.Config.Timeout = 200 * time.Millisecond
			a := f.Start(fault)
			f.DB.Put("k", "value")
			require.Equal(t, "value", a.Get("k"))
			stats := a.Stats()
			require.True(t, stats.Degraded)
			require.NotZero(t, stats.Errors)
			require.Error(t, stats.LastError)

			a.Wire.Set(None)
			f.Agrees("k")
		})
	}
}

// No instance misses an announcement, so nothing but the retry can repair these.
func failureAtEveryStepOfAWrite(t *testing.T, newFleet Maker) {
	EachWrite(t, func(t *testing.T, write func(*Instance, string, string) error) {
		f := newFleet(t)
		a, _ := f.Join(), f.Join()
		for n, more := int64(1), true; more; n++ {
			key := strconv.FormatInt(n, 10)
			f.DB.Put(key, "old")
			f.Agrees(key)
			trips := a.FailTrip(n)
			err := write(a, key, "new")
			more = trips.Load() >= n
			if more {
				require.ErrorIs(t, err, f.Config.ErrPending)
			}
			a.Tap(nil)
			require.Equal(t, "new", a.Get(key))
			f.Agrees(key)
		}
	})
}

func backlogOverflowClearsTheNamespace(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.Config.MaxPending = 3
	a, _ := f.Join(), f.Join()
	keys := []string{"a", "b", "c", "d", "e", "f"}
	for _, key := range keys {
		f.DB.Put(key, "old")
	}
	f.Agrees(keys...)

	a.Wire.Set(Cut)
	for _, key := range keys {
		f.DB.Put(key, "new")
		require.ErrorIs(t, a.Delete(bg, key), f.Config.ErrPending)
		require.LessOrEqual(t, a.Stats().Pending, f.Config.MaxPending)
	}
	a.Wire.Set(None)
	f.Agrees(keys...)
}

func closeSendsOrReportsWhatIsPending(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a, b, c := f.Join(), f.Join(), f.Join()
	f.DB.Put("k", "old")
	f.Agrees("k")
	f.DB.Put("k", "new")
	f.Members = f.Members[2:]

	a.Wire.Set(Cut)
	require.ErrorIs(t, a.Delete(bg, "k"), f.Config.ErrPending)
	require.ErrorContains(t, a.Close(), "1 invalidations unsent")
	require.Equal(t, "old", c.Get("k"))

	b.Core.Backlog.Add(fleet.Invalidation{Kind: fleet.OfKeys, Names: []string{"k"}}) // the repairer is not told
	require.NoError(t, b.Close())
	f.Agrees("k")
}

func serverRestart(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	if !f.Backend.CanRestart() {
		t.Skip("other tests share the servers")
	}
	a, b := f.Join(), f.Join()
	f.DB.Put("k", "old")
	f.Agrees("k")

	f.Backend.Kill()
	f.DB.Put("k", "new")
	require.ErrorIs(t, a.Delete(bg, "k"), f.Config.ErrPending)
	require.Equal(t, "new", a.Get("k"))
	require.Equal(t, "old", b.Get("k"))

	f.Backend.Restart()
	f.Agrees("k")
	queries := f.DB.Queries.Load()
	require.Equal(t, "new", f.Join().Get("k"))
	require.Equal(t, queries, f.DB.Queries.Load())
}

func reloadDuringAnOutageStaysWithinReachOfItsTag(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.StaleWhileRevalidate = time.Hour
	a := f.Join()
	a.GetWith("k", expired("k", "old"))
	a.Wire.Set(Cut)
	f.DB.Put("k", "reloaded")
	_, err := a.GetOrLoad(bg, "k", Plain(f.DB.Load))
	require.NoError(t, err)
	f.Until("it is reloaded", func() bool {
		e, _ := a.Local.Peek("k")
		return e.Value == "reloaded"
	})
	require.ErrorIs(t, a.InvalidateTag(bg, TagOf("k")), f.Config.ErrPending)
	require.False(t, a.Holds("k"))
}

func loadPastARecordStaysWithinReachOfItsTag(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a, b := f.Join(), f.Join()
	f.DB.Put("k", "old")
	f.Agrees("k")
	b.Local.Delete("k")
	b.Core.Backlog.Add(fleet.Invalidation{Kind: fleet.OfKeys, Names: []string{"other"}}) // so it reads no record, yet still follows
	_, err := b.GetOrLoad(bg, "k", Plain(f.DB.Load))
	require.NoError(t, err)
	b.Core.AskRepair()

	f.DB.Put("k", "new")
	require.NoError(t, a.InvalidateTag(bg, TagOf("k")))
	f.Agrees("k")
}

func failureAtEveryStepOfALoad(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	for n, more := int64(1), true; more; n++ {
		a := f.Join()
		key := strconv.FormatInt(n, 10)
		f.DB.Put(key, "value")
		trips := a.FailTrip(n)
		require.Equal(t, "value", a.Get(key))
		require.True(t, a.Holds(key))
		more = trips.Load() >= n
		a.Tap(nil)
		f.Settle()
	}
}

func stallIsAnOutageEvenIfNoCallerWaitsItOut(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.LoadTimeout, f.Config.Timeout = 100*time.Millisecond, 500*time.Millisecond
	a := f.Join()
	a.Wire.Set(Stall)
	f.Until("it is degraded", func() bool {
		ctx, cancel := context.WithTimeout(bg, 10*time.Millisecond)
		defer cancel()
		_, _ = a.GetOrLoadWith(ctx, fleet.Nonce(), f.DB.Load)
		return a.Stats().Degraded
	})
}
