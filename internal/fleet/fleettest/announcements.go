package fleettest

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
)

// R3 tests that a missed invalidation cannot leave an L1 stale.
func R3(t *testing.T, newFleet Maker) {
	run(t, newFleet,
		instanceThatWasCutOffCatchesUp,
		newEmptiesL1EvenWhileTheServerIsDown,
	)
}

func panicInOnRemoveStopsNoInvalidation(t *testing.T, newFleet Maker) {
	defer slog.SetLogLoggerLevel(slog.SetLogLoggerLevel(slog.LevelError + 1))
	f := newFleet(t)
	a := f.Join()
	f.LocalConfig.OnRemove = func(_, value string, _ defter.Cause) {
		if value == "old" {
			panic("in OnRemove")
		}
	}
	b := f.Join()
	keys := []string{"x", "y", "z"}
	for _, key := range keys {
		f.DB.Put(key, "old")
		b.Get(key)
		f.DB.Put(key, "new")
	}
	require.NoError(t, a.Core.Invalidate(bg, fleet.Invalidation{Kind: fleet.OfKeys, Names: keys}))
	f.Agrees(keys...)
}

func instanceThatWasCutOffCatchesUp(t *testing.T, newFleet Maker) {
	EachWrite(t, func(t *testing.T, write func(*Instance, string, string) error) {
		f := newFleet(t)
		a, b := f.Join(), f.Join()
		f.DB.Put("k", "old")
		f.DB.Put("loading", "old")
		f.Agrees("k")

		b.Wire.Set(Cut)
		finish := b.SlowGet("loading")
		require.NoError(t, write(a, "k", "new"))
		require.NoError(t, write(a, "loading", "new"))
		require.Equal(t, "old", b.Get("k"), "until then it serves from L1")

		b.Wire.Set(None)
		f.Settle()
		finish()
		f.Agrees("k", "loading")
	})
}

func newEmptiesL1EvenWhileTheServerIsDown(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.DB.Put("k", "today's")
	in := f.newInstance(Cut)
	require.NoError(t, in.Local.Set("k", "restored from yesterday"))
	f.Backend.Connect(in)
	require.Equal(t, "today's", in.Get("k"))
}
