package defter

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestS5EveryLoadedValueIsReportedOnce(t *testing.T) {
	type cache = *Cache[int, int]
	for name, tc := range map[string]struct {
		cfg       Config[int, int]
		meanwhile func(cache)
		want      Cause
	}{
		"kept":        {want: Deleted}, // by Close
		"set":         {meanwhile: func(c cache) { _ = c.Set(1, 0) }, want: Replaced},
		"deleted":     {meanwhile: func(c cache) { c.Delete(1) }, want: Deleted},
		"cleared":     {meanwhile: cache.Clear, want: Deleted},
		"closed":      {meanwhile: func(c cache) { _ = c.Close() }, want: Deleted},
		"timed out":   {cfg: Config[int, int]{LoadTimeout: time.Millisecond}, want: Deleted},
		"just late":   {cfg: Config[int, int]{LoadTimeout: time.Second}, want: Deleted},
		"too large":   {cfg: Config[int, int]{MaxWeight: 1, Size: func(int, int) int64 { return 2 }}, want: Deleted},
		"Size panics": {cfg: Config[int, int]{MaxWeight: 1, Size: func(int, int) int64 { panic("no") }}, want: Deleted},
	} {
		t.Run(name, func(t *testing.T) {
			bothModes(t, func(t *testing.T) {
				eachLoad(t, func(t *testing.T, get way) {
					var mu sync.Mutex
					var causes []Cause
					cfg := tc.cfg
					cfg.MaxEntries, cfg.OnRemove = 10, func(_, value int, cause Cause) {
						mu.Lock()
						defer mu.Unlock()
						if value == 7 {
							causes = append(causes, cause)
						}
					}
					c, db := mustNew(t, cfg), &database{delay: time.Second, row: 7}
					answer := ask(func() (int, error) { return get(c, t.Context(), 1, db.load) })
					if tc.meanwhile != nil {
						tc.meanwhile(c)
					}
					pass(time.Minute)
					<-answer
					require.NoError(t, c.Close())
					assert.Equal(t, []Cause{tc.want}, causes)
				})
			})
		})
	}
}

func TestS5AValueThatWasNotAskedForIsReported(t *testing.T) {
	var removed []int
	c := mustNew(t, Config[int, int]{MaxEntries: 10, OnRemove: func(key, _ int, _ Cause) { removed = append(removed, key) }})
	values, err := c.GetOrLoadMany(t.Context(), []int{1}, func(context.Context, []int) (map[int]int, error) { return map[int]int{1: 1, 2: 2}, nil })
	require.NoError(t, err)
	assert.Equal(t, map[int]int{1: 1}, values)
	assert.Equal(t, []int{2}, removed)
}

func TestL5AbsentKeysUseFreeRoomAndGoFirst(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 10_000, NegativeTTL: time.Hour, InlineLoads: true})
	load := func(_ context.Context, key int) (int, error) {
		if key%2 != 0 {
			return 0, ErrNotFound
		}
		return key, nil
	}
	for n := range 3 * 8000 {
		_, _ = c.GetOrLoad(t.Context(), n%8000, load)
	}
	assert.EqualValues(t, 8000, c.Stats().Loads)

	for n := range 5000 {
		_, _ = c.GetOrLoad(t.Context(), -1-2*n, load)
	}
	fill(t, c, 10_000, 15_000, Options{})
	stats := c.Stats()
	assert.Equal(t, [...]any{9000, 1000, uint64(0), uint64(8000)}, [...]any{stats.Entries, stats.Negatives, stats.Evictions, stats.NegativeEvictions})
	fill(t, c, 15_000, 16_000, Options{})
	assert.Equal(t, 1000, c.Stats().Negatives, "they keep their tenth")
	require.NoError(t, c.checkInvariants())
}
