package fleettest

import (
	"context"
	"runtime/pprof"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/tier"
)

// API tests what the methods accept and refuse.
func API(t *testing.T, newFleet Maker) {
	run(t, newFleet,
		badArguments,
		anyBytesWorkAsKeyTagAndNamespace,
		namespacesStayApart,
		batchOfManyCalls,
		localCacheTakesOneTier,
		notFoundOfSeveralKeysIsNoAbsence,
		warmingIsShared,
		rewriteReachesTheFleetAndKeepsItsTags,
		rewriteDuringAnOutageIsPending,
		failedRewrites,
	)
}

func badArguments(t *testing.T, newFleet Maker) {
	a := newFleet(t).Join()
	for i, err := range a.calls(strings.Repeat("n", fleet.MaxName+1)) {
		require.ErrorContains(t, err, "the limit is 65536", i)
	}
	_, e1 := a.GetOrLoad(bg, "k", nil)
	_, e2 := a.GetOrLoadWith(bg, "k", nil)
	_, e3 := a.GetOrLoadMany(bg, nil, nil)
	_, e4 := a.GetOrLoadManyWith(bg, nil, nil)
	_, e5 := a.Refresh(bg, "k", nil)
	for _, err := range []error{e1, e2, e3, e4, e5, a.Warm(bg, nil, nil, defter.WarmConfig{})} {
		require.ErrorContains(t, err, "the loader is nil")
	}

	trips := a.CountTrips()
	got, err := a.GetOrLoadManyWith(bg, nil, InBulk(a.Fleet.DB.Load))
	require.NoError(t, err)
	require.Empty(t, got)
	require.NoError(t, a.InvalidateTag(bg))
	require.Zero(t, trips.Load())
}

func anyBytesWorkAsKeyTagAndNamespace(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.Config.Namespace = "{}\r\n*\xff{" + f.Config.Namespace
	a, b := f.Join(), f.Join()
	for _, name := range AwkwardNames {
		require.NoError(t, a.Set(bg, name, "of "+name, defter.Options{Tags: []string{name}}))
	}
	f.Settle()
	for i, name := range AwkwardNames {
		require.Equal(t, "of "+name, b.Get(name))
		if i%2 == 0 {
			require.NoError(t, a.Delete(bg, name))
		} else {
			require.NoError(t, a.InvalidateTag(bg, name))
		}
		f.Agrees(name)
	}
}

func namespacesStayApart(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	other := NewFleet(t, f.Backend, f.Config.ErrPending)
	a, b := f.Join(), other.Join()
	other.DB.Put("k", "theirs")
	b.Get("k")
	for _, write := range Writes {
		require.NoError(t, write(bg, a, "k"))
	}
	require.NoError(t, b.Delete(bg, "announced after those"))
	other.Settle()
	require.True(t, b.Holds("k"))
	other.Agrees("k")
	require.EqualValues(t, 1, other.DB.Queries.Load())
}

func batchOfManyCalls(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.LoadTimeout = time.Hour // miniredis under the race detector can take most of the default
	a, b := f.Join(), f.Join()
	keys := make([]string, fleet.MaxBatch+1)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	echo := func(_ context.Context, key string) (string, defter.Options, error) { return key, defter.Options{}, nil }
	for _, in := range f.Members {
		got, err := in.GetOrLoadManyWith(bg, keys, InBulk(echo))
		require.NoError(t, err)
		for _, key := range keys {
			require.Equal(t, key, got[key].Value)
		}
	}
	require.Equal(t, tier.Stats{SharedHits: uint64(len(keys))}, b.Stats())

	require.NoError(t, a.Core.Invalidate(bg, fleet.Invalidation{Kind: fleet.OfKeys, Names: keys}))
	f.Settle()
	require.Zero(t, b.Local.Len())
}

// calls returns the error of each method that takes a key or a tag.
func (in *Instance) calls(name string) []error {
	_, one := in.GetOrLoad(bg, name, Plain(in.Fleet.DB.Load))
	_, many := in.GetOrLoadManyWith(bg, []string{name}, InBulk(in.Fleet.DB.Load))
	_, tag := in.GetOrLoadWith(bg, "other", Returning("value", defter.Options{Tags: []string{name}}, nil))
	_, refresh := in.RefreshWith(bg, name, in.Fleet.DB.Load)
	return []error{
		one, many, tag, refresh,
		in.WriteThrough(bg, name, "value", func(context.Context, string, string) error { return nil }),
		in.Set(bg, name, "value", defter.Options{}),
		in.Set(bg, "other", "value", defter.Options{Tags: []string{name}}),
		in.Delete(bg, name),
		in.InvalidateTag(bg, name),
	}
}

// AwkwardNames could be mistaken for syntax, or for one another.
var AwkwardNames = []string{
	"", " ", "a", "a:", ":a", "a:b", "{", "}", "{}", "{a}", "}{a}", "*", "\x00", "\xff\xfe", "\r\nDEL a\r\n", "'); return 1 --",
	"a b", "ünï", "\r\nflush_all\r\n", strings.Repeat("n", 250), strings.Repeat("n", 251),
	"guard", "journal", "record:a", "lease:a", "tag:a", "a:record:", "1:a", strings.Repeat("n", fleet.MaxName-len(TagOf(""))),
}

// Alone tests what depends on the whole process, so newFleet must not make its test parallel.
func Alone(t *testing.T, newFleet Maker) {
	runInTurn(t, newFleet, closeEndsEverything, l1HitAllocatesNothing, panicInOnRemoveStopsNoInvalidation)
}

func closeEndsEverything(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a := f.Join()
	f.DB.Put("k", "value")
	a.Get("k")
	require.NoError(t, a.Close())
	require.NoError(t, a.Close())
	for i, err := range append(a.calls("k"), a.Clear(bg)) {
		require.ErrorIs(t, err, defter.ErrClosed, i)
	}
	require.NoError(t, a.Local.Set("k", "still open"))
	require.Equal(t, "error: "+defter.ErrClosed.Error(), a.Get("k"))
	f.Until("its goroutines have ended", func() bool {
		var stacks strings.Builder
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		return !strings.Contains(stacks.String(), "fleet.(*Member)") && !strings.Contains(stacks.String(), "tier.(*store)")
	})
}

func l1HitAllocatesNothing(t *testing.T, newFleet Maker) {
	a := newFleet(t).Join()
	with := Returning("value", defter.Options{}, nil)
	load := Plain(with)
	require.Zero(t, testing.AllocsPerRun(10_000, func() {
		_, _ = a.GetOrLoad(bg, "k", load)
		_, _ = a.GetOrLoadWith(bg, "k", with)
	}))
	require.EqualValues(t, 2*10_000+1, a.Local.Stats().Hits)
}
