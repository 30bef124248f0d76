package fleettest

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/batch"
	"github.com/defter/defter/internal/fleet"
)

// rewrites are the ways to change a key's row to "new" and give that to the fleet. They call during once the
// source has been read or written, and fail with its error.
var rewrites = map[string]func(in *Instance, key string, during func() error) error{
	"Refresh": func(in *Instance, key string, during func() error) error {
		in.Fleet.DB.Put(key, "new")
		_, err := in.Refresh(bg, key, func(context.Context, string) (string, error) { return "new", during() })
		return err
	},
	"WriteThrough": func(in *Instance, key string, during func() error) error {
		return in.WriteThrough(bg, key, "new", func(_ context.Context, key, value string) error {
			in.Fleet.DB.Put(key, value)
			return during()
		})
	},
}

func nothing() error { return nil }

// eachRewrite starts from two instances that hold "old" for the key "k".
func eachRewrite(t *testing.T, newFleet Maker, test func(f *Fleet, a, b *Instance, rewrite func(during func() error) error)) {
	for name, rewrite := range rewrites {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a, b := f.Join(), f.Join()
			f.DB.Put("k", "old")
			f.Agrees("k")
			test(f, a, b, func(during func() error) error { return rewrite(a, "k", during) })
		})
	}
}

func rewriteReachesTheFleetAndKeepsItsTags(t *testing.T, newFleet Maker) {
	eachRewrite(t, newFleet, func(f *Fleet, a, b *Instance, rewrite func(func() error) error) {
		a.Local.Delete("k") // so that only the record has the tags
		require.NoError(f, rewrite(func() error {
			if got := b.Get("k"); got != "old" {
				return errors.New("meanwhile a reader got " + got)
			}
			return nil
		}))
		require.True(f, a.Holds("k"))
		f.Agrees("k")
		require.EqualValues(f, 1, f.DB.Queries.Load())

		f.DB.Put("k", "newer")
		require.NoError(f, b.InvalidateTag(bg, TagOf("k")))
		f.Agrees("k")
	})
}

func rewriteSupersedesAnEarlierLoad(t *testing.T, newFleet Maker) {
	eachRewrite(t, newFleet, func(f *Fleet, _, b *Instance, rewrite func(func() error) error) {
		require.NoError(f, b.Delete(bg, "k"))
		f.Settle()
		finish := b.SlowGet("k")
		require.NoError(f, rewrite(nothing))
		finish()
		f.Agrees("k")
	})
}

func rewriteUndoesNoLaterWrite(t *testing.T, newFleet Maker) {
	for name, write := range Writes {
		t.Run(name, func(t *testing.T) {
			eachRewrite(t, newFleet, func(f *Fleet, _, b *Instance, rewrite func(func() error) error) {
				require.NoError(f, rewrite(func() error {
					f.DB.Put("k", "newer")
					return write(bg, b, "k")
				}))
				f.Agrees("k")
			})
		})
	}
}

// The one that began first reaches the source last.
func overlappingWriteThroughsLeaveNoOldValue(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a, b := f.Join(), f.Join()
	require.NoError(t, a.WriteThrough(bg, "k", "last", func(_ context.Context, key, value string) error {
		defer f.DB.Put(key, value)
		return rewrites["WriteThrough"](b, key, nothing)
	}))
	f.Agrees("k")
}

func rewriteDuringAnOutageIsPending(t *testing.T, newFleet Maker) {
	eachRewrite(t, newFleet, func(f *Fleet, a, _ *Instance, rewrite func(func() error) error) {
		a.Wire.Set(Cut)
		require.ErrorIs(f, rewrite(nothing), f.Config.ErrPending)
		require.True(f, a.Holds("k"))
		a.Wire.Set(None)
		f.Agrees("k")
	})
}

func failedRewrites(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a, b := f.Join(), f.Join()
	f.DB.Put("k", "old")
	f.Agrees("k")
	fail := func() error { return ErrSource }

	require.ErrorIs(t, rewrites["Refresh"](a, "k", fail), ErrSource)
	f.Settle()
	require.Equal(t, []string{"old", "old"}, []string{a.Get("k"), b.Get("k")})

	require.ErrorIs(t, rewrites["WriteThrough"](a, "k", fail), ErrSource)
	f.Agrees("k")

	f.DB.Put("k", "")
	_, err := a.RefreshWith(bg, "k", f.DB.Load)
	require.ErrorIs(t, err, defter.ErrNotFound)
	f.Agrees("k")

	require.Panics(t, func() { _ = rewrites["WriteThrough"](a, "k", func() error { panic("in save") }) })
	f.Agrees("k")
}

func warmingIsShared(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	keys := []string{"x", "y", "z"}
	for _, key := range keys {
		f.DB.Put(key, "value")
	}
	for _, in := range []*Instance{f.Join(), f.Join()} {
		require.NoError(t, in.WarmWith(bg, slices.Values(keys), InBulk(f.DB.Load), defter.WarmConfig{BatchSize: 2}))
		require.Equal(t, len(keys), in.Local.Len())
	}
	require.EqualValues(t, len(keys), f.DB.Queries.Load())
}

func reloadKeepsItsOptionsIfTheRecordIsLost(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.StaleWhileRevalidate = time.Hour
	a, b := f.Join(), f.Join()
	end := time.Now().Add(10 * time.Minute)
	a.GetWith("k", Returning("old", defter.Options{ExpiresAt: time.Now(), NotAfter: end, Tags: []string{"tag"}}, nil))
	f.Backend.Overwrite("k", []byte("lost"))
	f.DB.Put("k", "reloaded")
	f.Until("it is reloaded", func() bool {
		got, _ := a.GetOrLoad(bg, "k", Plain(f.DB.Load))
		return got == "reloaded"
	})
	e, err := b.GetOrLoadWith(bg, "k", f.DB.Load)
	require.NoError(t, err)
	require.WithinDuration(t, end, e.ExpiresAt, time.Minute)

	f.DB.Put("k", "new")
	require.NoError(t, b.InvalidateTag(bg, "tag"))
	f.Agrees("k")
}

func notFoundOfSeveralKeysIsNoAbsence(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a, _ := f.Join(), f.Join()
	keys := []string{"bulk", "bulk too", "batched"}
	for _, key := range keys {
		f.DB.Put(key, "value")
	}
	load := func(context.Context, []string) (map[string]string, error) { return nil, defter.ErrNotFound }
	_, bulkErr := a.GetOrLoadMany(bg, keys[:2], load)

	batcher, err := batch.New(load, batch.Config{})
	require.NoError(t, err)
	_, batchedErr := a.GetOrLoad(bg, keys[2], func(ctx context.Context, key string) (string, error) {
		values, err := batcher.LoadMany(ctx, []string{key, "another"})
		return values[key], err
	})
	for _, err := range []error{bulkErr, batchedErr} {
		require.Error(t, err)
		require.NotErrorIs(t, err, defter.ErrNotFound)
	}
	f.Agrees(keys...)
}

func localCacheTakesOneTier(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a := f.Join()
	_, err := fleet.New(a.Local, f.Config)
	require.ErrorContains(t, err, "already in use")
	require.NoError(t, a.Close())
	f.Backend.Connect(a)
}
