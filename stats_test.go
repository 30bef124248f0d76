package defter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestL6HitRatioFallsInAnOutage(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour, ErrorBackoff: time.Hour})
		for key, err := range []error{nil, ErrNotFound} {
			for range 5 {
				_, _ = get(c, t.Context(), key, (&database{err: err}).load)
			}
		}
		assert.InDelta(t, 0.8, c.Stats().HitRatio(), 1e-9)
		for range 10 {
			_, err := get(c, t.Context(), 2, (&database{err: errDown}).load)
			require.ErrorIs(t, err, errDown)
		}
		s := c.Stats()
		assert.Equal(t, Stats{Hits: 4, Misses: 3, NegativeHits: 13, ErrorHits: 9, Loads: 3, LoadErrors: 1, Entries: 1, Negatives: 2}, s)
		assert.InDelta(t, 0.4, s.HitRatio(), 1e-9)
	})
}

func TestL6StatsShowTheLoadsUnderWay(t *testing.T) {
	type loads struct {
		loading, queued int
		oldest          time.Duration
	}
	bothModes(t, func(t *testing.T) {
		eachLoad(t, func(t *testing.T, get way) {
			c := mustNew(t, Config[int, int]{MaxEntries: 100, Shards: 4, MaxLoads: 2, DisableStats: true})
			db := &database{delay: 10 * time.Second}
			for key := range 3 {
				ask(func() (int, error) { return get(c, t.Context(), key, db.load) })
				time.Sleep(time.Second)
			}
			// They run from 0 to 10 s, from 1 to 11 s, and from 10 to 20 s.
			for _, want := range []loads{{2, 1, 3 * time.Second}, {2, 0, 9 * time.Second}, {1, 0, 7 * time.Second}, {}} {
				s := c.Stats()
				assert.Equal(t, want, loads{s.Loading, s.Queued, s.OldestLoad})
				pass(7 * time.Second)
			}
		})
	})
}
