package defter

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestF1PeekStaleSeesTheLongerWindow(t *testing.T) {
	for _, windows := range [][2]time.Duration{{time.Hour, time.Minute}, {time.Minute, time.Hour}} {
		synctest.Test(t, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, StaleWhileRevalidate: windows[0], StaleIfError: windows[1]})
			deadline := time.Now().Add(time.Second)
			fill(t, c, 7, 8, Options{TTL: time.Second, Sliding: true})
			for i, wait := range []time.Duration{time.Second - 1, 1, time.Hour - 1} {
				time.Sleep(wait)
				e, ok := c.PeekStale(7)
				require.True(t, ok)
				assert.True(t, deadline.Equal(e.ExpiresAt), "it does not slide")
				assert.Equal(t, Entry[int, int]{Key: 7, Value: 7, ExpiresAt: e.ExpiresAt, Stale: i > 0}, e)
			}
			assert.Equal(t, Stats{Entries: 1}, c.Stats())
			time.Sleep(time.Nanosecond)
			_, ok := c.PeekStale(7)
			assert.False(t, ok)
		})
	}
}

func TestF1ALoaderRevalidatesWithPeekStale(t *testing.T) {
	bothModes(t, func(t *testing.T) {
		eachLoad(t, func(t *testing.T, get way) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleIfError: time.Hour})
			revalidate := func(_ context.Context, key int) (int, error) {
				if old, ok := c.PeekStale(key); ok {
					return old.Value, nil
				}
				return -1, nil
			}
			fill(t, c, 1, 3, Options{})
			time.Sleep(2 * time.Minute)
			c.Delete(2)
			for key, want := range map[int]int{1: 1, 2: -1} {
				_, err := get(c, t.Context(), key, revalidate)
				require.NoError(t, err)
				assert.Equal(t, want, valueOf(c, key))
			}
		})
	})
}
