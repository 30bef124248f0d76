package fleettest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
)

func refreshByAgeIsOneLoadForTheFleet(t *testing.T, newFleet Maker) {
	for name, cause := range map[string]error{"a value": nil, "not found": defter.ErrNotFound} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a, b := f.Join(), f.Join()
			old := Returning("old", defter.Options{RefreshAfter: 200 * time.Millisecond}, cause)
			a.GetWith("k", old)
			b.GetWith("k", old)
			f.DB.Put("k", "new")
			for _, in := range []*Instance{b, a} {
				f.Until("it has the new value", func() bool { return in.Get("k") == "new" })
			}
			require.EqualValues(t, 1, f.DB.Queries.Load())
		})
	}
}

// Age counts from the load, and not from when an L1 got the value.
func missOnAnAgedRecordStartsItsRefresh(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.RefreshAfter = 100 * time.Millisecond
	a, b := f.Join(), f.Join()
	keys := []string{"one", "many"}
	for _, key := range keys {
		a.GetWith(key, Returning("old", defter.Options{}, nil))
		f.DB.Put(key, "new")
	}
	time.Sleep(2 * f.LocalConfig.RefreshAfter)
	require.Equal(t, "old", b.Get("one"))
	got, err := b.GetOrLoadManyWith(bg, keys[1:], InBulk(f.DB.Load))
	require.NoError(t, err)
	require.Equal(t, "old", got["many"].Value)
	for _, key := range keys {
		f.Until("it is refreshed with no other read", func() bool {
			e, _ := b.Local.Peek(key)
			return e.Value == "new"
		})
	}
}

func shortLocalTTLMakesNoReaderWaitForARefresh(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.TTL, f.LocalConfig.RefreshBefore, f.LocalConfig.LoadTimeout = 200*time.Millisecond, time.Hour-300*time.Millisecond, time.Hour
	a, b := f.Join(), f.Join()
	f.Until("no reader waits", func() bool { // on a busy machine the entry may expire before its refresh begins
		key, g := fleet.Nonce(), NewGate()
		defer g.Open()
		a.GetWith(key, Returning("old", defter.Options{}, nil))
		read := func() bool {
			ctx, cancel := context.WithTimeout(bg, 3*time.Second)
			defer cancel()
			_, errA := a.GetOrLoadWith(ctx, key, g.After(f.DB.Load))
			_, errB := b.GetOrLoadWith(ctx, key, g.After(f.DB.Load))
			return errA == nil && errB == nil
		}
		f.Until("a refresh has begun", func() bool { return !read() || len(g.Reached) > 0 })
		for end := time.Now().Add(3 * f.LocalConfig.TTL); time.Now().Before(end); time.Sleep(time.Millisecond) {
			if !read() {
				return false
			}
		}
		return true
	})
}

func plainRefreshKeepsTTLAndWeight(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.LocalConfig.MaxEntries, f.LocalConfig.MaxWeight = 0, 100
	a, b := f.Join(), f.Join()
	require.NoError(t, a.Set(bg, "k", "old", defter.Options{TTL: 10 * time.Minute, Weight: 7}))
	for _, rewrite := range rewrites {
		require.NoError(t, rewrite(a, "k", nothing))
		f.Settle()
		e, err := b.GetOrLoadWith(bg, "k", f.DB.Load)
		require.NoError(t, err)
		require.WithinDuration(t, time.Now().Add(10*time.Minute), e.ExpiresAt, time.Minute)
		require.EqualValues(t, 7, b.Local.Stats().Weight)
	}
}
