package redistier

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/fleet/fleettest"
)

func TestWriteAtEveryStepOfASet(t *testing.T) {
	fleettest.EachWrite(t, func(t *testing.T, write func(*fleettest.Instance, string, string) error) {
		f := newFleet(t)
		a, b := f.join(), f.join()
		// A write before the first round trip would simply be the earlier of the two.
		for n, more := int64(2), true; more; n++ {
			key := strconv.FormatInt(n, 10)
			f.DB.Put(key, "old")
			more = fleettest.Interleave(b.Instance, n,
				func() { assert.NoError(t, b.Set(bg, key, "old", fleettest.Tagged(key))) },
				func() { assert.NoError(t, write(a.Instance, key, "new")) })
			f.Agrees(key)
		}
	})
}

// A client resends a command whose reply was lost, and a stalled connection delivers at any time.
func TestCommandsThatArriveAgainUndoNothing(t *testing.T) {
	fleettest.EachWrite(t, func(t *testing.T, write func(*fleettest.Instance, string, string) error) {
		f := newFleet(t)
		f.Config.Lease = time.Second // a claim that arrives again holds the key this long
		a, b := f.join(), f.join()
		var sent [][]any
		var mu sync.Mutex
		b.tap.set(func(_ context.Context, trip []redis.Cmder) error {
			mu.Lock()
			defer mu.Unlock()
			for _, cmd := range trip {
				sent = append(sent, slices.Clone(cmd.Args()))
			}
			return nil
		})
		f.DB.Put("k", "old")
		b.Get("k")
		require.NoError(t, b.Set(bg, "k", "old", fleettest.Tagged("k")))
		b.tap.clear()
		require.NoError(t, write(a.Instance, "k", "new"))

		mu.Lock()
		defer mu.Unlock()
		for _, args := range sent {
			require.NoError(t, f.redis.Do(bg, args...).Err())
		}
		require.NoError(t, f.redis.Del(bg, f.keys.lease("k")).Err())
		f.Agrees("k")
	})
}

func TestLoadFailsItsTagCheckWhenTheJournalIsLost(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	f.DB.Put("k", "old")
	finish := b.SlowGet("k")
	f.DB.Put("k", "new")
	require.NoError(t, a.InvalidateTag(bg, fleettest.TagOf("k")))
	require.NoError(t, f.redis.Del(bg, f.keys.journal).Err())
	finish()
	require.Equal(t, "new", a.Get("k"))
}
