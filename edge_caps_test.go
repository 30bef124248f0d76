package defter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// raceFor calls each function over and over on a goroutine of its own, until the time is up or one
// returns an error. It takes the real clock, since the faults that it looks for need a thread to be
// stopped in the middle of a call.
func raceFor(t *testing.T, d time.Duration, racers ...func(round int) error) {
	end := time.Now().Add(d)
	var failed atomic.Bool
	together(len(racers), func(i int) {
		for round := 0; !failed.Load() && time.Now().Before(end); round++ {
			if err := racers[i](round); err != nil && !failed.Swap(true) {
				t.Errorf("in round %d: %v", round, err)
			}
		}
	})
}

func TestS2TheLastPlaceIsFreeWhileOthersOverwrite(t *testing.T) {
	const places = 4096
	oversubscribe(t)
	for name, tc := range map[string]struct {
		policy Policy
		opts   Options
	}{
		"NoEviction":  {NoEviction, Options{TTL: time.Hour, Sliding: true}},
		"tagged":      {NoEviction, Options{Tags: []string{"t"}}},
		"pinned":      {Adaptive, Options{Pinned: true}},
		"VolatileLRU": {VolatileLRU, Options{}},
	} {
		t.Run(name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: places, Policy: tc.policy, Shards: 8})
			fill(t, c, 0, places-1, tc.opts)
			overwrite := func(round int) error { return c.SetWith(round%(places-1), round, tc.opts) }
			update := func(round int) error {
				_, err := c.Update(round%(places-1), func(old int, _ bool) (int, bool) { return old + 1, true })
				return err
			}
			raceFor(t, 150*time.Millisecond, overwrite, update, func(round int) error {
				defer c.Delete(places + round)
				return c.SetWith(places+round, round, tc.opts)
			})
			require.NoError(t, c.checkInvariants())
		})
	}
}

// weightIsValue is a Size by which each value is its own weight.
func weightIsValue(_, value int) int64 { return int64(value) }

func TestS2ALargeValueFitsWhileOthersWrite(t *testing.T) {
	const maxBytes = 2 << 20
	oversubscribe(t)
	eachPolicy(t, func(t *testing.T, policy Policy) {
		c := mustNew(t, Config[int, int]{MaxBytes: maxBytes, Size: weightIsValue, Policy: policy, Shards: 4, TTL: time.Hour})
		small := func(int) error { return c.Set(rand.IntN(1<<30), 0) }
		// A large value has to evict a cache of small ones, whose tables then shrink, beside the others.
		large := func(round int) error {
			if c.Stats().Entries < maxBytes/400 {
				runtime.Gosched()
				return nil
			}
			return c.Set(-1-round%8, maxBytes*(97-round%8)/100)
		}
		raceFor(t, 600*time.Millisecond, slices.Repeat([]func(int) error{small, small, small, large}, 8)...)
		require.NoError(t, c.checkInvariants())
	})
}

func manyTags(prefix string) (tags []string) {
	for i := range 100 {
		tags = append(tags, prefix+strconv.Itoa(i))
	}
	return tags
}

// Whatever the cache's overhead is, some of these sizes fall on either side of what it can hold.
func TestS4ARefusalNearTheCapEvictsNothing(t *testing.T) {
	const maxBytes, others = 1 << 20, 2000
	for name, tc := range map[string]struct{ others, old, next Options }{
		"over an entry with tags": {old: Options{Tags: manyTags("a")}},
		"over a pin with tags":    {old: Options{Tags: manyTags("a"), Pinned: true}},
		"with the same tags":      {old: Options{Tags: manyTags("a")}, next: Options{Tags: manyTags("a")}},
		"with other tags":         {old: Options{Tags: manyTags("a")}, next: Options{Tags: manyTags("b")}},
		"with the others' tag":    {others: Options{Tags: []string{"a"}}, next: Options{Tags: []string{"a"}}},
		"with no tags":            {},
	} {
		for _, shards := range []int{1, 4} {
			t.Run(fmt.Sprint(name, "/shards=", shards), func(t *testing.T) {
				c := mustNew(t, Config[int, int]{MaxBytes: maxBytes, Size: weightIsValue, Shards: shards})
				for key := range others {
					require.NoError(t, c.SetWith(key, 0, tc.others))
				}
				// Each refusal leaves the others as they were, for a smaller size to try.
				for size := maxBytes; ; size -= 16 + (maxBytes-size)/16 {
					require.Greater(t, size, maxBytes*9/10, "nothing fits")
					require.NoError(t, c.SetWith(-1, 0, tc.old))
					err := c.SetWith(-1, size, tc.next)
					if err == nil {
						break
					}
					require.True(t, errors.Is(err, ErrTooLarge) || errors.Is(err, ErrFull), err)
					require.Zero(t, c.Stats().Evictions, "evicted for %d bytes under the cap, and then: %v", maxBytes-size, err)
				}
				require.NoError(t, c.checkInvariants())
			})
		}
	}
}

// A taggedCall stores 7 under key 0 with the options, and calls hang in the middle.
type taggedCall func(t *testing.T, c *Cache[int, int], opts Options, hang func())

func hangingLoader(opts Options, hang func()) LoaderWith[int, int] {
	return func(context.Context, int) (int, Options, error) {
		hang()
		return 7, opts, nil
	}
}

var taggedCalls = map[string]taggedCall{
	"a loader": func(t *testing.T, c *Cache[int, int], opts Options, hang func()) {
		e, err := c.GetOrLoadWith(t.Context(), 0, hangingLoader(opts, hang))
		assert.Equal(t, reply{value: 7}, reply{e.Value, err})
	},
	"a quick loader": func(t *testing.T, c *Cache[int, int], opts Options, hang func()) {
		e, err := c.GetOrLoadVia(t.Context(), 0, hangingLoader(opts, hang), passing)
		assert.Equal(t, reply{value: 7}, reply{e.Value, err})
	},
	"a save": func(t *testing.T, c *Cache[int, int], opts Options, hang func()) {
		assert.NoError(t, c.WriteThroughWith(t.Context(), 0, 7, opts, func(context.Context, int, int) error {
			hang()
			return nil
		}))
	},
	"a Restore": func(t *testing.T, c *Cache[int, int], opts Options, hang func()) {
		donor := mustNew(t, Config[int, int]{MaxEntries: 1})
		var data bytes.Buffer
		assert.NoError(t, errors.Join(donor.SetWith(0, 7, opts), donor.Save(&data)))
		_ = c.Restore(io.MultiReader(interlude(hang), &data)) // it may give up, with an error
	},
}

// invalidateOthers names each tag once.
func invalidateOthers(c *Cache[int, int], n int) {
	for i := range n {
		c.InvalidateTag("other " + strconv.Itoa(i))
	}
}

func TestS3InvalidationsKeepLittleWhileACallHangs(t *testing.T) {
	const maxBytes = 1 << 20
	floods := map[string]func(c *Cache[int, int]){
		"many calls": func(c *Cache[int, int]) { invalidateOthers(c, 100_000) },
		"many tags in each": func(c *Cache[int, int]) {
			for i := range 2000 {
				c.InvalidateTag(manyTags(strconv.Itoa(i))...)
			}
		},
		"long tags": func(c *Cache[int, int]) {
			for i := range 200 {
				c.InvalidateTag(fmt.Sprintf("%65536d", i))
			}
		},
	}
	for name, call := range taggedCalls {
		for kind, flood := range floods {
			inBubble(t, name+"/"+kind, func(t *testing.T) {
				c := mustNew(t, Config[int, int]{MaxBytes: maxBytes})
				call(t, c, Options{Tags: []string{"t"}}, func() {
					before := liveHeap()
					flood(c)
					assert.Less(t, liveHeap()-before, int64(maxBytes))
				})
			})
		}
	}
}

func TestF3ATagReachesACallThatOutlivesTheLog(t *testing.T) {
	for name, call := range taggedCalls {
		inBubble(t, name, func(t *testing.T) {
			c, tagged := mustNew(t, Config[int, int]{MaxBytes: 1 << 20}), Options{Tags: []string{"t"}}
			call(t, c, tagged, func() {
				c.InvalidateTag("t")
				invalidateOthers(c, 100_000)
			})
			assert.False(t, has(c, 0), "the invalidation was forgotten")

			call(t, c, tagged, func() { invalidateOthers(c, 10) })
			assert.True(t, c.Delete(0), "a short call is spared")

			call(t, c, Options{}, func() { invalidateOthers(c, 100_000) })
			assert.True(t, has(c, 0) || name == "a Restore", "a result without tags is spared")
		})
	}
}
