package fleettest

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/tier"
)

// R1 tests that a key is loaded once across the fleet.
func R1(t *testing.T, newFleet Maker) {
	run(t, newFleet,
		coldKeyIsLoadedOnce,
		anotherTakesOverFromADeadHolder,
		loadThatComesToNothingFreesItsLease,
		lateHolderLeavesItsSuccessorsLease,
		overlappingBatchesLoadEachKeyOnce,
		batchKeepsWhatItHasWhenTheLoaderFails,
		callerLeavesWhileItWaitsForAnotherInstance,
	)
}

func coldKeyIsLoadedOnce(t *testing.T, newFleet Maker) {
	for name, row := range map[string]string{"found": "value", "not found": ""} {
		t.Run(name, func(t *testing.T) {
			const instances, callers = 8, 1000
			f := newFleet(t)
			f.DB.Put("k", row)
			for range instances {
				f.Join()
			}
			g := NewGate()
			var wg sync.WaitGroup
			for _, in := range f.Members {
				for range callers {
					wg.Go(func() { assert.Equal(t, row, in.GetWith("k", g.After(f.DB.Load))) })
				}
			}
			f.Until("every instance waits or loads", func() bool {
				var busy uint64
				for _, in := range f.Members {
					busy += in.Stats().LeaseWaits + in.Stats().Loads
				}
				return busy >= instances
			})
			g.Open()
			wg.Wait()

			late := f.Join()
			require.Equal(t, row, late.Get("k"))
			require.EqualValues(t, 1, f.DB.Queries.Load())
			require.Equal(t, tier.Stats{SharedHits: 1}, late.Stats())
		})
	}
}

func anotherTakesOverFromADeadHolder(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	b := f.Join()
	f.Config.Lease = 100 * time.Millisecond
	a := f.Join()
	f.DB.Put("k", "old")
	finish := a.SlowGet("k")
	a.Wire.Set(Cut)

	f.DB.Put("k", "new")
	require.Equal(t, "new", b.Get("k"))

	// It was only cut off, and what it loaded stays out.
	a.Wire.Set(None)
	f.Settle()
	require.Equal(t, "old", finish())
	f.Agrees("k")
}

func loadThatComesToNothingFreesItsLease(t *testing.T, newFleet Maker) {
	endings := map[string]func(a *Instance){
		"error": func(*Instance) {},
		"panic": func(*Instance) { panic("in the loader") },
		"hang":  func(a *Instance) { _ = a.Local.Close(); <-a.Fleet.Context().Done() },
		"Close": func(a *Instance) { _ = a.Close(); <-a.Fleet.Context().Done() },
	}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a, b := f.Join(), f.Join()
			f.DB.Put("k", "value")
			g := NewGate()
			go a.GetWith("k", func(ctx context.Context, key string) (string, defter.Options, error) {
				value, opts, err := g.After(Returning("", defter.Options{}, ErrSource))(ctx, key)
				end(a)
				return value, opts, err
			})
			<-g.Reached
			waiter := Async(func() string { return b.Get("k") })
			f.Until("b waits", func() bool { return b.Stats().LeaseWaits == 1 })
			g.Open()
			require.Equal(t, "value", <-waiter)
		})
	}
}

func lateHolderLeavesItsSuccessorsLease(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a, b := f.Join(), f.Join()
	f.DB.Put("k", "old")
	finishA := a.SlowGet("k")
	f.DB.Put("k", "new")
	require.NoError(t, b.Delete(bg, "k"))
	finishB := b.SlowGet("k")
	finishA()
	finishB()
	require.Equal(t, "new", f.Join().Get("k"))
	require.EqualValues(t, 2, f.DB.Queries.Load())
}

func overlappingBatchesLoadEachKeyOnce(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	const instances, batch, shift = 4, 20, 5
	var keys []string
	for i := range batch + shift*(instances-1) {
		if keys = append(keys, strconv.Itoa(i)); i%4 != 0 {
			f.DB.Put(keys[i], "row "+keys[i])
		}
	}
	for range instances {
		f.Join()
	}
	var wg sync.WaitGroup
	for i, in := range f.Members {
		wg.Go(func() {
			mine := keys[i*shift:][:batch]
			got, err := in.GetOrLoadManyWith(bg, append(mine[:1:1], mine...), InBulk(f.DB.Load))
			assert.NoError(t, err)
			assert.Len(t, got, batch*3/4)
			for _, key := range mine {
				assert.Equal(t, f.DB.Row(key), got[key].Value)
			}
		})
	}
	wg.Wait()
	require.EqualValues(t, len(keys), f.DB.Queries.Load())
}

func batchKeepsWhatItHasWhenTheLoaderFails(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.ErrorBackoff = time.Hour
	a, b := f.Join(), f.Join()
	f.DB.Put("shared", "from the server")
	f.DB.Put("failed", "later")
	a.Get("shared")
	a.Get("absent")

	got, err := b.GetOrLoadMany(bg, []string{"absent", "shared", "loaded", "failed"}, func(_ context.Context, keys []string) (map[string]string, error) {
		assert.ElementsMatch(t, []string{"loaded", "failed"}, keys)
		return map[string]string{"loaded": "from the loader", "unasked": "ignored"}, ErrSource
	})
	require.ErrorIs(t, err, ErrSource)
	require.Equal(t, map[string]string{"shared": "from the server", "loaded": "from the loader"}, got)
	require.Equal(t, "from the loader", a.Get("loaded"))
	require.Equal(t, "later", a.Get("failed"))
	require.Equal(t, fmt.Sprint("error: ", ErrSource), b.Get("failed"))
	require.Empty(t, b.Get("absent"))
}

func callerLeavesWhileItWaitsForAnotherInstance(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a, b := f.Join(), f.Join()
	f.DB.Put("k", "value")
	finish := a.SlowGet("k")
	ctx, cancel := context.WithTimeout(bg, 10*time.Millisecond)
	defer cancel()
	_, err := b.GetOrLoadWith(ctx, "k", Returning("never", defter.Options{}, nil))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	finish()
	require.Equal(t, "value", b.Get("k"))
	require.False(t, b.Stats().Degraded)
}
