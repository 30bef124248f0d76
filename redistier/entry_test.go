package redistier

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
)

func TestR5PromotionKeepsTheDeadline(t *testing.T) {
	t.Parallel()
	eachRead(t, func(t *testing.T, f *rig) {
		f.LocalConfig.Jitter, f.LocalConfig.Sliding, f.LocalConfig.TTL, f.LocalConfig.StaleIfError = 1, true, 24*time.Hour, time.Hour
		a, b := f.join(), f.join()
		for key, promote := range fleettest.Promotions {
			require.NoError(t, a.Set(bg, key, "value", defter.Options{}))
			f.Settle()
			earliest := time.Now().Add(10*time.Minute - time.Second)
			require.NoError(t, f.redis.PExpire(bg, f.keys.record(key), f.LocalConfig.StaleIfError+10*time.Minute).Err())
			latest := time.Now().Add(10*time.Minute + time.Second)

			promote(b.Instance, key)
			b.Get(key) // a hit, which must not slide
			e, _ := b.Local.Peek(key)
			require.WithinRange(t, e.ExpiresAt, earliest.Add(-time.Minute), latest, key)
		}
	})
}

func TestPromotionKeepsTheTagsAndDeadlineOfNotFound(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	for key, promote := range fleettest.Promotions {
		a.Get(key)
		promote(b.Instance, key)
		require.Equal(t, 1, b.Local.Stats().Negatives, key)
		b.Local.InvalidateTag(fleettest.TagOf(key))
		require.Zero(t, b.Local.Stats().Negatives, key)

		require.NoError(t, f.redis.PExpire(bg, f.keys.record(key), 50*time.Millisecond).Err())
		f.DB.Put(key, "value")
		promote(b.Instance, key)
		f.Until("it expires from L1", func() bool { return b.Get(key) == "value" })
	}
}

func TestLifeInRedis(t *testing.T) {
	f := newFleet(t)
	f.Config.NegativeTTL = 20 * time.Minute
	a := f.join()
	for key, c := range map[string]struct {
		opts defter.Options
		err  error
		want time.Duration
	}{
		"default":           {want: time.Hour},
		"TTL":               {opts: defter.Options{TTL: 5 * time.Hour}, want: 5 * time.Hour},
		"ExpiresAt":         {opts: defter.Options{TTL: time.Hour, ExpiresAt: time.Now().Add(3 * time.Hour)}, want: 3 * time.Hour},
		"Forever":           {opts: defter.Options{TTL: defter.Forever}, want: fleet.MaxLife},
		"year 9999":         {opts: defter.Options{ExpiresAt: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}, want: fleet.MaxLife},
		"absent":            {err: defter.ErrNotFound, want: 20 * time.Minute},
		"absent, shortened": {opts: defter.Options{TTL: 10 * time.Minute}, err: defter.ErrNotFound, want: 10 * time.Minute},
		"absent, no longer": {opts: defter.Options{TTL: time.Hour}, err: defter.ErrNotFound, want: 20 * time.Minute},
	} {
		a.GetWith(key, fleettest.Returning("value", c.opts, c.err))
		require.InDelta(t, c.want.Minutes(), f.ttl(f.keys.record(key)).Minutes(), 1, key)
	}
	for _, opts := range []defter.Options{{TTL: -1}, {ExpiresAt: time.Unix(1, 0)}} {
		require.NoError(t, a.Set(bg, "default", "expired", opts))
		require.Equal(t, "loaded", a.GetWith("default", fleettest.Returning("loaded", defter.Options{}, nil)))
	}
}

func TestJitterSpreadsLivesInRedis(t *testing.T) {
	f := newFleet(t)
	f.LocalConfig.Jitter = 1
	a := f.join()
	shortest, longest := fleet.MaxLife, time.Duration(0)
	for i := range 50 {
		key := strconv.Itoa(i)
		a.GetWith(key, fleettest.Returning("value", defter.Options{}, nil))
		ttl := f.ttl(f.keys.record(key))
		shortest, longest = min(shortest, ttl), max(longest, ttl)
	}
	require.InDelta(t, 75, shortest.Minutes(), 16)
	require.InDelta(t, 105, longest.Minutes(), 16)
}

func TestTokensOutliveTheirRecords(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	for _, hours := range []time.Duration{2, 5, 1} {
		require.NoError(t, a.Set(bg, "k", "value", defter.Options{TTL: hours * time.Hour, Tags: []string{"tag"}}))
	}
	require.Greater(t, f.ttl(f.keys.tag("tag")), 5*time.Hour)
	require.Greater(t, f.ttl(f.keys.guard(bucketOf("k"))), 5*time.Hour)
}

func TestEvictionRevivesNothing(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	for name, token := range map[string]string{"InvalidateTag": f.keys.tag(fleettest.TagOf("k")), "Clear": f.keys.guard(bucketOf("k"))} {
		f.DB.Put("k", "old")
		require.NoError(t, a.Set(bg, "k", "old", fleettest.Tagged("k")))
		f.DB.Put("k", "new")
		require.NoError(t, fleettest.Writes[name](bg, a.Instance, "k"))

		// The token is made again for another key, evicted, and made once more.
		sibling := "0"
		for i := 1; bucketOf(sibling) != bucketOf("k"); i++ {
			sibling = strconv.Itoa(i)
		}
		for range 2 {
			require.NoError(t, f.redis.Del(bg, token).Err())
			require.NoError(t, a.Set(bg, sibling, "value", fleettest.Tagged("k")))
		}
		require.NoError(t, f.redis.Get(bg, f.keys.record("k")).Err(), "the old record is still there")
		f.Agrees("k")

		// A member whose token was evicted can no longer be reached by it, and so is a miss.
		require.NoError(t, f.redis.Del(bg, token).Err())
		f.DB.Put("k", "newer")
		a.Local.Delete("k")
		require.Equal(t, "newer", a.Get("k"), name)
	}
}
