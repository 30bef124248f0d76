package defter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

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

func TestF3ATagReachesALoadThatNamesItLater(t *testing.T) {
	single := func(c *Cache[int, int], db *database, tags []string) (int, error) {
		e, err := c.GetOrLoadWith(context.Background(), 0, giving(db.load, Options{Tags: tags}))
		return e.Value, err
	}
	bulk := func(c *Cache[int, int], db *database, tags []string) (int, error) {
		entries, err := c.GetOrLoadManyWith(context.Background(), []int{0}, func(ctx context.Context, _ []int) (map[int]Loaded[int], error) {
			if value, err := db.load(ctx, 0); err == nil {
				return map[int]Loaded[int]{0: {Value: value, Options: Options{Tags: tags}}}, nil
			}
			return nil, nil
		})
		return entries[0].Value, err
	}
	for name, c := range map[string]struct {
		tags    []string
		err     error
		reached bool
	}{
		"tagged":             {[]string{"other", "t"}, nil, true},
		"spared":             {[]string{"other"}, nil, false},
		"untagged":           {nil, nil, false},
		"tagged not found":   {[]string{"t"}, ErrNotFound, true},
		"untagged not found": {nil, ErrNotFound, true},
	} {
		inBubble(t, name, func(t *testing.T) {
			for _, get := range []func(*Cache[int, int], *database, []string) (int, error){single, bulk} {
				cache := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour})
				db := &database{row: 1, err: c.err, delay: time.Second}
				call := func() (int, error) { return get(cache, db, c.tags) }
				first, early := ask(call), ask(call)
				db.set(2, nil)
				cache.InvalidateTag("unknown", "t")
				late := ask(call)

				assert.Equal(t, <-first, <-early)
				want := map[bool]int{true: 2, false: 1}[c.reached]
				assert.Equal(t, reply{value: want}, <-late)
				assert.Equal(t, want, valueOf(cache, 0))
				assert.EqualValues(t, want, db.queries.Load())
				assert.EqualValues(t, 3, cache.Stats().Misses)
			}
		})
	}
}

func TestF3ATagReachesAReloadWhoseEntryWasEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 1})
		fill(t, c, 0, 1, Options{Tags: []string{"t"}})
		reload := ask(func() (int, error) { return c.Refresh(t.Context(), 0, (&database{delay: time.Second}).load) })
		fill(t, c, 1, 2, Options{})
		c.InvalidateTag("t")
		<-reload
		assert.False(t, has(c, 0))
	})
}

// If values went in a pass of their own, a key could be deleted twice, or slip between the passes.
func TestF3ATagTakesValuesAndNegativeEntriesInOnePass(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 100, Shards: 2, NegativeTTL: time.Hour})
	setHashMask(c, 0) // every key is in the first shard
	opts := Options{Tags: []string{"t"}}
	require.NoError(t, c.SetWith(1, 1, opts))
	_, err := c.GetOrLoadWith(t.Context(), 2, func(context.Context, int) (int, Options, error) { return 0, opts, ErrNotFound })
	require.ErrorIs(t, err, ErrNotFound)

	c.engine.shards[1].mu.Lock()
	var call sync.WaitGroup
	call.Go(func() { c.InvalidateTag("t") })
	bothGone := func() bool { return !has(c, 1) && c.engine.shards[0].remembered(keyOf(c, 2)).err == nil }
	assert.Eventually(t, bothGone, 10*time.Second, time.Millisecond)
	c.engine.shards[1].mu.Unlock()
	call.Wait()
}

func TestF3UnknownTagsLeaveNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100})
		hung := ask(func() (int, error) { return c.GetOrLoad(t.Context(), 0, (&database{delay: time.Hour}).load) })
		before := liveHeap()
		for i := range scaled(1_000_000) {
			c.InvalidateTag(fmt.Sprint(i))
		}
		<-hung
		assert.Less(t, liveHeap()-before, int64(100<<10))
		pass(time.Hour)
		runtime.KeepAlive(c)
	})
}
