package fleettest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
)

// R5 tests that an entry keeps its deadline, tags and pin on its way from the server into L1.
func R5(t *testing.T, newFleet Maker) {
	run(t, newFleet,
		promotionKeepsTagsAndPin,
		shorterLocalTTLAsksTheServerAgain,
		staleWindows,
		oneRefreshServesTheFleet,
		promotionKeepsAnyLife,
		shortLifeEndsOnTime,
		refreshByAgeIsOneLoadForTheFleet,
		missOnAnAgedRecordStartsItsRefresh,
		shortLocalTTLMakesNoReaderWaitForARefresh,
		plainRefreshKeepsTTLAndWeight,
		reloadKeepsItsOptionsIfTheRecordIsLost,
	)
}

func promotionKeepsTagsAndPin(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a := f.Join()
	f.LocalConfig.MaxEntries = 1
	b := f.Join()
	for key, promote := range Promotions {
		require.NoError(t, a.Set(bg, key, "value", defter.Options{Pinned: true, Tags: []string{"x", "y", "x"}}))
		f.Settle()
		promote(b, key)
		require.ErrorIs(t, b.Local.Set("other", ""), defter.ErrFull, key)
		b.Local.InvalidateTag("y")
		require.Zero(t, b.Local.Len(), key)
	}
}

func shorterLocalTTLAsksTheServerAgain(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.TTL = time.Millisecond
	a := f.Join()
	f.DB.Put("k", "value")
	f.Until("it asks the server", func() bool { return a.Get("k") == "value" && a.Stats().SharedHits > 0 })
	require.EqualValues(t, 1, f.DB.Queries.Load())
}

func staleWindows(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.StaleIfError = time.Hour
	ifError := f.Join()
	f.LocalConfig.StaleWhileRevalidate = time.Hour
	revalidating := f.Join()

	ifError.GetWith("x", expired("x", "old"))
	e, err := ifError.GetOrLoadWith(bg, "x", Returning("", defter.Options{}, ErrSource))
	require.NoError(t, err)
	require.True(t, e.Stale && e.Value == "old")

	revalidating.GetWith("y", expired("y", "old"))
	f.DB.Put("y", "new")
	e, err = revalidating.GetOrLoadWith(bg, "y", f.DB.Load)
	require.NoError(t, err)
	require.True(t, e.Stale && e.Value == "old")
	f.Until("it is reloaded", func() bool { return revalidating.Holds("y") })
	require.Equal(t, "new", ifError.Get("y"))
	require.EqualValues(t, 1, f.DB.Queries.Load())

	require.NoError(t, revalidating.Delete(bg, "x"))
	f.Settle()
	_, err = ifError.GetOrLoadWith(bg, "x", Returning("", defter.Options{}, ErrSource))
	require.ErrorIs(t, err, ErrSource, "nothing invalidated is served as stale")
}

func oneRefreshServesTheFleet(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.RefreshBefore, f.LocalConfig.StaleWhileRevalidate = 30*time.Minute, time.Hour
	a, b := f.Join(), f.Join()
	soon := Returning("old", defter.Options{ExpiresAt: time.Now().Add(2 * time.Second), Tags: []string{"kept"}}, nil)
	a.GetWith("k", soon)
	b.GetWith("k", soon)

	f.DB.Put("k", "new")
	f.Until("it is refreshed", func() bool {
		got, _ := a.GetOrLoad(bg, "k", Plain(f.DB.Load))
		return got == "new"
	})
	f.Until("the other instance has taken that over", func() bool { return b.Get("k") == "new" })
	require.EqualValues(t, 1, f.DB.Queries.Load())

	f.DB.Put("k", "newer")
	require.NoError(t, a.InvalidateTag(bg, "kept"))
	f.Agrees("k")
}

// Promotions are the ways to bring a key from the server into L1.
var Promotions = map[string]func(in *Instance, key string){
	"GetOrLoad":     func(in *Instance, key string) { _, _ = in.GetOrLoad(bg, key, Plain(in.Fleet.DB.Load)) },
	"GetOrLoadWith": func(in *Instance, key string) { in.Get(key) },
	"GetOrLoadMany": func(in *Instance, key string) {
		_, _ = in.GetOrLoadMany(bg, []string{key}, func(context.Context, []string) (map[string]string, error) { return nil, ErrSource })
	},
}

func promotionKeepsAnyLife(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.Sliding, f.LocalConfig.StaleIfError = true, time.Hour
	a, b := f.Join(), f.Join()
	for _, life := range []time.Duration{10 * time.Minute, 30 * 24 * time.Hour, 40 * 24 * time.Hour, fleet.MaxLife} {
		for key, promote := range Promotions {
			require.NoError(t, a.Set(bg, key, "value", defter.Options{TTL: life, Tags: []string{"tag"}}))
			f.Settle()
			promote(b, key)
			b.Get(key) // a hit, which must not slide
			e, _ := b.Local.Peek(key)
			require.WithinDuration(t, time.Now().Add(life), e.ExpiresAt, time.Minute, key)
		}
	}
}

func shortLifeEndsOnTime(t *testing.T, newFleet Maker) {
	const life = 300 * time.Millisecond
	f := newFleet(t)
	f.Config.TTL = life
	a, b := f.Join(), f.Join()
	f.Until("a record is read in time", func() bool { // a busy machine may spoil a try
		key := fleet.Nonce()
		began := time.Now()
		a.GetWith(key, Returning("short", defter.Options{}, nil))
		stored := time.Now()
		if b.Get(key) != "short" {
			return false
		}
		e, held := b.Local.Peek(key)
		if !held {
			return false
		}
		require.WithinRange(t, e.ExpiresAt, began, stored.Add(life+stored.Sub(began)+2*time.Millisecond))
		time.Sleep(time.Until(e.ExpiresAt) + stored.Sub(began) + life/3)
		require.Equal(t, "next", a.GetWith(key, Returning("next", defter.Options{}, nil)))
		return true
	})
}
