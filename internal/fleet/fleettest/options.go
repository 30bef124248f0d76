package fleettest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/batch"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/tier"
)

// Options tests that the local cache's ways of loading, and the options of an entry, hold across the fleet.
func Options(t *testing.T, newFleet Maker) {
	run(t, newFleet,
		sourcesOwnNotFoundIsShared,
		sourcesOwnNotFoundEndsAStaleValue,
		negativeTTLIsKeptNowhere,
		nothingReachesPastNotAfter,
		reloadKeepsNotAfter,
		notAfterOfAnyTimeWorks,
		waiterTakesOverAnInlineLoad,
		inlineLoadsThatGiveUpStillFindAStall,
		loadsMergeInABatcher,
	)
}

// Inline returns fleets whose local caches have InlineLoads.
func Inline(newFleet Maker) Maker {
	return func(t *testing.T) *Fleet {
		f := newFleet(t)
		f.LocalConfig.InlineLoads = true
		return f
	}
}

func isNoRows(err error) bool { return errors.Is(err, sql.ErrNoRows) }

func sourcesOwnNotFoundIsShared(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.NotFound = isNoRows
	a, b := f.Join(), f.Join()
	noRows := fmt.Errorf("no order: %w", sql.ErrNoRows)
	load := Returning("", defter.Options{}, noRows)
	for _, in := range f.Members {
		values, err := in.GetOrLoadMany(bg, []string{"bulk"}, func(context.Context, []string) (map[string]string, error) { return nil, noRows })
		require.NoError(t, err)
		require.Empty(t, values)
		for _, key := range []string{"single", "single", "bulk"} {
			_, err := in.GetOrLoad(bg, key, Plain(load))
			require.ErrorIs(t, err, defter.ErrNotFound, key)
			require.ErrorIs(t, err, sql.ErrNoRows, key)
		}
		require.Zero(t, in.Local.Stats().LoadErrors)
	}
	require.Equal(t, tier.Stats{Loads: 2}, a.Stats())
	require.Equal(t, tier.Stats{SharedHits: 2}, b.Stats())
}

func sourcesOwnNotFoundEndsAStaleValue(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.NotFound, f.LocalConfig.StaleIfError = isNoRows, time.Hour
	a, b := f.Join(), f.Join()
	a.GetWith("k", expired("k", "old"))
	b.GetWith("k", expired("k", "old"))
	require.Empty(t, a.GetWith("k", Returning("", defter.Options{}, sql.ErrNoRows)))
	require.Empty(t, b.GetWith("k", Returning("", defter.Options{}, ErrSource)))
}

func negativeTTLIsKeptNowhere(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.StaleWhileRevalidate, f.LocalConfig.StaleIfError = time.Hour, time.Hour
	a, b := f.Join(), f.Join()
	opts := defter.Options{TTL: -1}
	once := Returning("once", opts, nil)
	requireGone := func(key string) {
		for _, in := range f.Members {
			_, err := in.GetOrLoadWith(bg, key, Returning("", defter.Options{}, ErrSource))
			require.ErrorIs(t, err, ErrSource, key)
		}
	}

	require.NoError(t, a.Set(bg, "set", "old", defter.Options{}))
	require.NoError(t, a.Set(bg, "set", "once", opts))
	requireGone("set")

	entries, err := a.GetOrLoadManyWith(bg, []string{"bulk"}, InBulk(once))
	require.NoError(t, err)
	require.Equal(t, "once", entries["bulk"].Value)
	requireGone("bulk")

	f.Until("a waiter gets the result", func() bool { // a busy machine may spoil a try
		key, g, before := fleet.Nonce(), NewGate(), b.Stats()
		first := Async(func() string { return a.GetWith(key, g.After(once)) })
		<-g.Reached
		second := Async(func() string { return b.GetWith(key, once) })
		f.Until("b waits", func() bool { return b.Stats().LeaseWaits > before.LeaseWaits })
		g.Open()
		require.Equal(t, []string{"once", "once"}, []string{<-first, <-second})
		requireGone(key)
		return b.Stats().SharedHits > before.SharedHits
	})
}

func nothingReachesPastNotAfter(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.Jitter, f.LocalConfig.Sliding = 1, true
	f.LocalConfig.StaleIfError, f.LocalConfig.StaleWhileRevalidate = time.Hour, time.Hour
	a, b, late := f.Join(), f.Join(), f.Join()
	keys := []string{"set", "loaded", "absent"}
	var end time.Time
	f.Until("the entries are read in time", func() bool { // a busy machine may spoil a try
		require.NoError(t, a.Clear(bg))
		f.Settle()
		end = time.Now().Add(time.Second)
		opts := defter.Options{NotAfter: end}
		require.NoError(t, a.Set(bg, "set", "value", opts))
		a.GetWith("loaded", Returning("value", opts, nil))
		a.GetWith("absent", Returning("", opts, defter.ErrNotFound))
		f.Settle()
		hits := b.Stats().SharedHits
		for _, key := range keys {
			b.GetWith(key, Returning("value", opts, nil))
		}
		return b.Stats().SharedHits == hits+3
	})
	time.Sleep(time.Until(end) + time.Millisecond)
	for _, in := range []*Instance{a, b, late} {
		for _, key := range keys {
			_, err := in.GetOrLoadWith(bg, key, Returning("", defter.Options{}, ErrSource))
			require.ErrorIs(t, err, ErrSource, key)
		}
	}
}

func reloadKeepsNotAfter(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.StaleIfError = time.Hour
	a, b := f.Join(), f.Join()
	end := time.Now().Add(10 * time.Minute)
	a.GetWith("k", Returning("old", defter.Options{ExpiresAt: time.Now(), NotAfter: end}, nil))
	f.DB.Put("k", "new")
	for _, in := range []*Instance{b, a} {
		got, err := in.GetOrLoad(bg, "k", Plain(f.DB.Load))
		require.NoError(t, err)
		require.Equal(t, "new", got)
		e, _ := in.Local.Peek("k")
		require.WithinRange(t, e.ExpiresAt, end.Add(-time.Minute), end.Add(time.Millisecond))
	}
}

func notAfterOfAnyTimeWorks(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a, b := f.Join(), f.Join()
	for end, want := range map[time.Time]string{
		time.Unix(-1<<50, 0): "", time.Unix(1, 0): "", time.Now().AddDate(100, 0, 0): "value", time.Unix(1<<50, 0): "value",
	} {
		key := end.String()
		require.NoError(t, a.Set(bg, key, "value", defter.Options{NotAfter: end}))
		require.Equal(t, []string{want, want}, []string{b.Get(key), a.Get(key)}, key)
	}
}

func waiterTakesOverAnInlineLoad(t *testing.T, newFleet Maker) {
	f := Inline(newFleet)(t)
	a, b := f.Join(), f.Join()
	f.DB.Put("k", "value")
	ctx, cancel := context.WithCancel(bg)
	loading := make(chan struct{})
	first := Async(func() error {
		_, err := a.GetOrLoad(ctx, "k", func(ctx context.Context, _ string) (string, error) {
			close(loading)
			<-ctx.Done()
			return "", ctx.Err()
		})
		return err
	})
	<-loading
	here, there := Async(func() string { return a.Get("k") }), Async(func() string { return b.Get("k") })
	f.Until("both wait", func() bool { return a.Local.Stats().Coalesced == 1 && b.Stats().LeaseWaits == 1 })
	cancel()
	require.ErrorIs(t, <-first, context.Canceled)
	require.Equal(t, []string{"value", "value"}, []string{<-here, <-there})
	require.EqualValues(t, 1, f.DB.Queries.Load())
}

func inlineLoadsThatGiveUpStillFindAStall(t *testing.T, newFleet Maker) {
	f := Inline(newFleet)(t)
	f.Config.Timeout = 500 * time.Millisecond
	a := f.Join()
	a.Wire.Set(Stall)
	f.Until("a load answers", func() bool {
		ctx, cancel := context.WithTimeout(bg, 20*time.Millisecond)
		defer cancel()
		_, err := a.GetOrLoadWith(ctx, fleet.Nonce(), Returning("value", defter.Options{}, nil))
		return err == nil
	})
}

func loadsMergeInABatcher(t *testing.T, newFleet Maker) {
	const keys = 100
	f := newFleet(t)
	a, b := f.Join(), f.Join()
	// The first query lasts until every key has its lease, and so has joined the next one or is about to.
	var queries atomic.Int64
	rows, err := batch.New(func(_ context.Context, asked []string) (map[string]string, error) {
		queries.Add(1)
		f.Until("every key is loading", func() bool { return a.Stats().Loads == keys })
		found := make(map[string]string)
		for _, key := range asked {
			found[key] = "row " + key
		}
		return found, nil
	}, batch.Config{MaxWait: time.Minute})
	require.NoError(t, err)

	for _, in := range f.Members {
		var callers sync.WaitGroup
		for i := range keys {
			callers.Go(func() {
				got, err := in.GetOrLoad(bg, strconv.Itoa(i), rows.Load)
				assert.NoError(t, err)
				assert.Equal(t, "row "+strconv.Itoa(i), got)
			})
		}
		callers.Wait()
	}
	require.Less(t, queries.Load(), int64(keys/10))
	require.Equal(t, tier.Stats{SharedHits: keys}, b.Stats())
}
