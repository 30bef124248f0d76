package defter

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestF6TheNewCachesTTLLimitsAnEntryWithNoneOfItsOwn(t *testing.T) {
	const day = 24 * time.Hour
	for name, tc := range map[string]struct {
		ttl     time.Duration // of the old cache
		opts    Options
		expires bool // in a day
		want    time.Duration
	}{
		"no deadline":               {want: time.Minute},
		"pinned":                    {opts: Options{Pinned: true}, want: time.Minute},
		"a longer TTL":              {ttl: day, want: time.Minute},
		"a shorter TTL":             {ttl: time.Second, want: time.Second},
		"sliding":                   {ttl: day, opts: Options{Sliding: true}, want: time.Minute},
		"its own TTL":               {opts: Options{TTL: day}, want: day},
		"its own TTL, like the old": {ttl: day, opts: Options{TTL: day}, want: day},
		"its own period":            {ttl: day, opts: Options{TTL: day, Sliding: true}, want: day},
		"its own Forever":           {opts: Options{TTL: Forever}, want: Forever},
		"its own deadline":          {ttl: time.Minute, expires: true, want: day},
	} {
		inBubble(t, name, func(t *testing.T) {
			if tc.expires {
				tc.opts.ExpiresAt = time.Now().Add(day)
			}
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: tc.ttl})
			fill(t, c, 0, 1, tc.opts)
			for range 2 { // a second restart must know as much as the first
				data := saved(t, c)
				c = mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute})
				require.NoError(t, c.Restore(data))
				assert.Equal(t, tc.want, timeLeft(t, c))
				c.Get(0)
				assert.Equal(t, tc.want, timeLeft(t, c), "after a hit")
			}
		})
	}
}

func TestF6ARestoreJittersOnlyWhatItShortens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := Config[int, int]{MaxEntries: 100, TTL: time.Minute, Jitter: 1}
		first, second := mustNew(t, cfg), mustNew(t, cfg)
		require.NoError(t, first.Restore(snapshotOf(t, 100, Options{})))
		require.NoError(t, second.Restore(saved(t, first)))
		lives := map[time.Duration]bool{}
		for key := range 100 {
			want, _ := first.Peek(key)
			got, _ := second.Peek(key)
			require.WithinRange(t, want.ExpiresAt, time.Now().Add(time.Minute), time.Now().Add(2*time.Minute))
			require.WithinDuration(t, want.ExpiresAt, got.ExpiresAt, 0)
			lives[time.Until(want.ExpiresAt)] = true
		}
		assert.Greater(t, len(lives), 50)
	})
}

func TestF6ARestoreLeavesAStaleValueAlone(t *testing.T) {
	for name, savedBytes := range map[string]int64{"with room": 0, "with none": 600 << 10} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxBytes: 1 << 20, StaleIfError: time.Hour, Size: func(_, value int) int64 {
				return map[int]int64{0: savedBytes, 1: 600 << 10}[value]
			}})
			fill(t, c, 1, 2, Options{Pinned: true})
			require.NoError(t, c.SetWith(0, 7, Options{ExpiresAt: time.Now()}))
			assert.NoError(t, c.Restore(snapshotOf(t, 1, Options{Pinned: true})))
			value, err := c.GetOrLoad(t.Context(), 0, (&database{err: errDown}).load)
			assert.Equal(t, reply{value: 7}, reply{value, err})
		})
	}
}
