package fleet

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

const lag = 10 * time.Second

// follow returns a cache of load times whose lag is bounded.
func follow(t *testing.T, cfg defter.Config[int, time.Time]) (*defter.Cache[int, time.Time], *Follower) {
	cfg.MaxEntries = 10_000
	local, err := defter.New(cfg)
	require.NoError(t, err)
	f := new(Follower)
	require.NoError(t, f.Init("test", local))
	f.Workers.Go(func() { f.BoundLag(lag) })
	t.Cleanup(func() {
		f.Stop()
		f.Workers.Wait()
		_ = local.Close()
	})
	return local, f
}

func loadNow(context.Context, int) (time.Time, error) { return time.Now(), nil }

func TestOutageBoundsEveryAgeAndSpreadsTheReloads(t *testing.T) {
	for name, cfg := range map[string]defter.Config[int, time.Time]{
		"plain":         {},
		"stale windows": {TTL: time.Hour, StaleWhileRevalidate: time.Minute, StaleIfError: time.Hour},
		"sliding":       {TTL: time.Hour, Sliding: true, Policy: defter.VolatileTTL},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const keys, step = 200, lag / 40
				local, _ := follow(t, cfg)
				for round := range 4 * int(lag/step) {
					before := local.Stats().Misses
					for key := range keys {
						loaded, err := local.GetOrLoad(t.Context(), key, loadNow)
						require.NoError(t, err)
						require.Less(t, time.Since(loaded), lag)
					}
					if round > 0 {
						require.Less(t, local.Stats().Misses-before, uint64(keys/8))
					}
					time.Sleep(step)
				}
			})
		})
	}
}

func TestOutageLeavesStaleIfErrorAndEndsAbsences(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local, _ := follow(t, defter.Config[int, time.Time]{TTL: time.Hour, StaleIfError: time.Minute, NegativeTTL: time.Hour})
		failWith := func(key int, cause error) (time.Time, error) {
			return local.GetOrLoad(t.Context(), key, func(context.Context, int) (time.Time, error) { return time.Time{}, cause })
		}
		stored, down := time.Now(), errors.New("the source is down")
		require.NoError(t, local.Set(1, stored))
		_, _ = failWith(2, defter.ErrNotFound)

		time.Sleep(3 * lag)
		got, err := failWith(1, down)
		require.NoError(t, err)
		require.Equal(t, stored, got)
		_, err = failWith(2, down)
		require.ErrorIs(t, err, down)

		time.Sleep(time.Minute)
		_, err = failWith(1, down)
		require.ErrorIs(t, err, down, "no sweep has begun its window anew")
	})
}

func TestVouchingKeepsL1AndEndsASweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local, f := follow(t, defter.Config[int, time.Time]{})
		for key := range 100 {
			require.NoError(t, local.Set(key, time.Now()))
		}
		vouch := func() {
			for range 10 {
				time.Sleep(lag / 3)
				f.Vouch(time.Now())
			}
		}
		vouch()
		require.Equal(t, 100, local.Len())
		time.Sleep(lag / 3)
		vouch()
		require.InDelta(t, 52, local.Len(), 3)
	})
}

// A follower that is far behind, as with a slow OnRemove, vouches often but for a time long past.
func TestLateVouchingSparesNoValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local, f := follow(t, defter.Config[int, time.Time]{})
		began := time.Now()
		for round := range 80 {
			for key := range 100 {
				loaded, err := local.GetOrLoad(t.Context(), key, loadNow)
				require.NoError(t, err)
				require.Less(t, time.Since(loaded), lag)
			}
			time.Sleep(lag / 20)
			f.Vouch(began.Add(time.Duration(round)))
		}
	})
}
