package redistier

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// These test R5: promotion keeps the deadline and the tags.

// promotions are the ways to bring a key from Redis into L1.
var promotions = map[string]func(in *instance, key string){
	"GetOrLoad":     func(in *instance, key string) { _, _ = in.GetOrLoad(bg, key, plain(in.fleet.db.load)) },
	"GetOrLoadWith": func(in *instance, key string) { in.get(key) },
	"GetOrLoadMany": func(in *instance, key string) {
		_, _ = in.GetOrLoadMany(bg, []string{key}, func(context.Context, []string) (map[string]string, error) { return nil, errSource })
	},
}

func TestR5PromotionKeepsTheDeadline(t *testing.T) {
	t.Parallel()
	eachRead(t, func(t *testing.T, f *fleet) {
		f.localCfg.Jitter, f.localCfg.Sliding, f.localCfg.TTL, f.localCfg.StaleIfError = 1, true, 24*time.Hour, time.Hour
		a, b := f.join(), f.join()
		for key, promote := range promotions {
			require.NoError(t, a.Set(bg, key, "value", defter.Options{}))
			f.settle()
			earliest := time.Now().Add(10*time.Minute - time.Second)
			require.NoError(t, f.redis.PExpire(bg, f.keys.record(key), f.localCfg.StaleIfError+10*time.Minute).Err())
			latest := time.Now().Add(10*time.Minute + time.Second)

			promote(b, key)
			b.get(key) // a hit, which must not slide
			e, _ := b.local.Peek(key)
			require.WithinRange(t, e.ExpiresAt, earliest.Add(-time.Minute), latest, key)
		}
	})
}

func TestR5PromotionKeepsTagsAndPin(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	f.localCfg.MaxEntries = 1
	b := f.join()
	for key, promote := range promotions {
		require.NoError(t, a.Set(bg, key, "value", defter.Options{Pinned: true, Tags: []string{"x", "y", "x"}}))
		f.settle()
		promote(b, key)
		require.ErrorIs(t, b.local.Set("other", ""), defter.ErrFull, key)
		b.local.InvalidateTag("y")
		require.Zero(t, b.local.Len(), key)
	}
}

func TestPromotionKeepsTheTagsAndDeadlineOfNotFound(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	for key, promote := range promotions {
		a.get(key)
		promote(b, key)
		require.Equal(t, 1, b.local.Stats().Negatives, key)
		b.local.InvalidateTag(tagOf(key))
		require.Zero(t, b.local.Stats().Negatives, key)

		require.NoError(t, f.redis.PExpire(bg, f.keys.record(key), 50*time.Millisecond).Err())
		f.db.put(key, "value")
		promote(b, key)
		f.until("it expires from L1", func() bool { return b.get(key) == "value" })
	}
}

func TestLifeInRedis(t *testing.T) {
	f := newFleet(t)
	f.cfg.NegativeTTL = 20 * time.Minute
	a := f.join()
	for key, c := range map[string]struct {
		opts defter.Options
		err  error
		want time.Duration
	}{
		"default":           {want: time.Hour},
		"TTL":               {opts: defter.Options{TTL: 5 * time.Hour}, want: 5 * time.Hour},
		"ExpiresAt":         {opts: defter.Options{TTL: time.Hour, ExpiresAt: time.Now().Add(3 * time.Hour)}, want: 3 * time.Hour},
		"Forever":           {opts: defter.Options{TTL: defter.Forever}, want: maxLife},
		"year 9999":         {opts: defter.Options{ExpiresAt: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}, want: maxLife},
		"absent":            {err: defter.ErrNotFound, want: 20 * time.Minute},
		"absent, shortened": {opts: defter.Options{TTL: 10 * time.Minute}, err: defter.ErrNotFound, want: 10 * time.Minute},
		"absent, no longer": {opts: defter.Options{TTL: time.Hour}, err: defter.ErrNotFound, want: 20 * time.Minute},
	} {
		a.getWith(key, returning("value", c.opts, c.err))
		require.InDelta(t, c.want.Minutes(), f.ttl(f.keys.record(key)).Minutes(), 1, key)
	}
	for _, opts := range []defter.Options{{TTL: -1}, {ExpiresAt: time.Unix(1, 0)}} {
		require.NoError(t, a.Set(bg, "default", "expired", opts))
		require.Equal(t, "loaded", a.getWith("default", returning("loaded", defter.Options{}, nil)))
	}
}

func TestJitterSpreadsLivesInRedis(t *testing.T) {
	f := newFleet(t)
	f.localCfg.Jitter = 1
	a := f.join()
	shortest, longest := maxLife, time.Duration(0)
	for i := range 50 {
		key := strconv.Itoa(i)
		a.getWith(key, returning("value", defter.Options{}, nil))
		ttl := f.ttl(f.keys.record(key))
		shortest, longest = min(shortest, ttl), max(longest, ttl)
	}
	require.InDelta(t, 75, shortest.Minutes(), 16)
	require.InDelta(t, 105, longest.Minutes(), 16)
}

func TestShorterLocalTTLAsksRedisAgain(t *testing.T) {
	f := newFleet(t)
	f.localCfg.TTL = time.Millisecond
	a := f.join()
	f.db.put("k", "value")
	f.until("it asks Redis", func() bool { return a.get("k") == "value" && a.Stats().SharedHits > 0 })
	require.EqualValues(t, 1, f.db.queries.Load())
}

func TestStaleWindows(t *testing.T) {
	f := newFleet(t)
	f.localCfg.StaleIfError = time.Hour
	ifError := f.join()
	f.localCfg.StaleWhileRevalidate = time.Hour
	revalidating := f.join()
	expired := returning("old", defter.Options{TTL: -1}, nil)

	ifError.getWith("x", expired)
	e, err := ifError.GetOrLoadWith(bg, "x", returning("", defter.Options{}, errSource))
	require.NoError(t, err)
	require.True(t, e.Stale && e.Value == "old")

	revalidating.getWith("y", expired)
	f.db.put("y", "new")
	e, err = revalidating.GetOrLoadWith(bg, "y", f.db.load)
	require.NoError(t, err)
	require.True(t, e.Stale && e.Value == "old")
	f.until("it is reloaded", func() bool { return revalidating.holds("y") })
	require.Equal(t, "new", ifError.get("y"))
	require.EqualValues(t, 1, f.db.queries.Load())

	require.NoError(t, revalidating.Delete(bg, "x"))
	f.settle()
	_, err = ifError.GetOrLoadWith(bg, "x", returning("", defter.Options{}, errSource))
	require.ErrorIs(t, err, errSource, "nothing invalidated is served as stale")
}

func TestOneRefreshServesTheFleet(t *testing.T) {
	f := newFleet(t)
	f.localCfg.RefreshBefore = 30 * time.Minute
	a, b := f.join(), f.join()
	soon := returning("old", defter.Options{TTL: 10 * time.Minute, Tags: []string{"kept"}}, nil)
	require.Equal(t, []string{"old", "old"}, []string{a.getWith("k", soon), b.get("k")})

	f.db.put("k", "new")
	f.until("it is refreshed", func() bool {
		got, _ := a.GetOrLoad(bg, "k", plain(f.db.load))
		return got == "new"
	})
	f.until("the other instance has taken that over", func() bool { return b.get("k") == "new" })
	require.EqualValues(t, 1, f.db.queries.Load())

	f.db.put("k", "newer")
	require.NoError(t, a.InvalidateTag(bg, "kept"))
	f.agrees("k")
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
	for name, token := range map[string]string{"InvalidateTag": f.keys.tag(tagOf("k")), "Clear": f.keys.guard(bucketOf("k"))} {
		f.db.put("k", "old")
		require.NoError(t, a.Set(bg, "k", "old", tagged("k")))
		f.db.put("k", "new")
		require.NoError(t, writes[name](bg, a, "k"))

		// The token is made again for another key, evicted, and made once more.
		sibling := "0"
		for i := 1; bucketOf(sibling) != bucketOf("k"); i++ {
			sibling = strconv.Itoa(i)
		}
		for range 2 {
			require.NoError(t, f.redis.Del(bg, token).Err())
			require.NoError(t, a.Set(bg, sibling, "value", tagged("k")))
		}
		require.NoError(t, f.redis.Get(bg, f.keys.record("k")).Err(), "the old record is still there")
		f.agrees("k")

		// A member whose token was evicted can no longer be reached by it, and so is a miss.
		require.NoError(t, f.redis.Del(bg, token).Err())
		f.db.put("k", "newer")
		a.local.Delete("k")
		require.Equal(t, "newer", a.get("k"), name)
	}
}

func TestRecordOverTheLimit(t *testing.T) {
	f := newFleet(t)
	f.cfg.MaxRecordBytes = 1000
	a, b := f.join(), f.join()
	fits, large := strings.Repeat("x", 900), strings.Repeat("x", 1000)
	require.NoError(t, a.Set(bg, "k", fits, defter.Options{}))
	require.Equal(t, fits, b.get("k"))

	f.db.put("k", large)
	require.ErrorIs(t, a.Set(bg, "k", large, defter.Options{}), defter.ErrTooLarge)
	f.agrees("k") // each loads for itself, and waits for no lease
	require.True(t, b.holds("k"))
	require.EqualValues(t, 2, b.Stats().Unshared)
	require.ErrorIs(t, b.Stats().LastError, defter.ErrTooLarge)
}
