package defter

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestL6ALoadersLoadsNeedNoSlotInAnyCache(t *testing.T) {
	const slots = 8
	for _, n := range []int{2, 3} {
		t.Run(fmt.Sprint(n, " caches"), func(t *testing.T) {
			eachLoad(t, func(t *testing.T, get way) {
				ring := make([]*Cache[int, int], n)
				for i := range ring {
					ring[i] = mustNew(t, Config[int, int]{MaxEntries: 100, MaxLoads: slots})
				}
				began := time.Now()
				together(n*slots, func(key int) {
					value, err := get(ring[key%n], t.Context(), key, func(ctx context.Context, _ int) (int, error) {
						time.Sleep(time.Second) // until every slot is taken
						return get(ring[(key+1)%n], ctx, 100+key, seven)
					})
					assert.Equal(t, reply{value: 7}, reply{value, err})
				})
				assert.Equal(t, time.Second, time.Since(began))
			})
		})
	}
}

func TestL6ALoaderFreesAQueuedLoadInACacheOfAnotherType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := mustNew(t, Config[string, string]{MaxEntries: 10}), mustNew(t, Config[int, int]{MaxEntries: 10, MaxLoads: 1})
		began := time.Now()
		slow := ask(func() (int, error) { return b.GetOrLoad(t.Context(), 0, (&database{delay: 30 * time.Second}).load) })
		queued := ask(func() (int, error) { return b.GetOrLoad(t.Context(), 1, seven) })
		value, err := a.GetOrLoad(t.Context(), "key", func(ctx context.Context, _ string) (string, error) {
			n, err := b.GetOrLoad(ctx, 1, seven)
			return fmt.Sprint(n), err
		})
		assert.NoError(t, err)
		assert.Equal(t, "7", value)
		assert.Zero(t, time.Since(began))
		assert.Equal(t, []reply{{}, {value: 7}}, []reply{<-slow, <-queued})
	})
}

// A's loader gets a hit in B, and does not wait for the reload that this starts.
func TestL4ABackgroundReloadClosesNoCycle(t *testing.T) {
	for name, cfg := range map[string]Config[int, int]{
		"stale": {MaxEntries: 10, TTL: 50 * time.Second, StaleWhileRevalidate: time.Hour},
		"early": {MaxEntries: 10, TTL: 70 * time.Second, RefreshBefore: 20 * time.Second},
	} {
		for _, same := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/same cache=", same), func(t *testing.T) {
				eachWay(t, func(t *testing.T, get way) {
					a, b := mustNew(t, cfg), mustNew(t, cfg)
					if same {
						b = a
					}
					fill(t, b, 1, 2, Options{})
					pass(time.Minute)
					value, err := get(a, t.Context(), 0, func(ctx context.Context, _ int) (int, error) {
						old, err := get(b, ctx, 1, func(ctx context.Context, _ int) (int, error) { return get(a, ctx, 0, seven) })
						time.Sleep(time.Second)
						return old + 100, err
					})
					synctest.Wait()
					assert.Equal(t, reply{value: 101}, reply{value, err})
					assert.Equal(t, 101, valueOf(b, 1), "what the reload got")
				})
			})
		}
	}
}

func TestL4ACycleThroughTwoCachesIsFound(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		a, b := mustNew(t, Config[int, int]{MaxEntries: 10}), mustNew(t, Config[int, int]{MaxEntries: 10})
		_, err := get(a, t.Context(), 0, func(ctx context.Context, _ int) (int, error) {
			return get(b, ctx, 0, func(ctx context.Context, _ int) (int, error) { return get(a, ctx, 0, seven) })
		})
		assert.ErrorIs(t, err, ErrLoadCycle)

		value, err := get(a, t.Context(), 1, func(ctx context.Context, _ int) (int, error) { return get(b, ctx, 1, seven) })
		assert.Equal(t, reply{value: 7}, reply{value, err}, "the same key in another cache is no cycle")
	})
}

func TestL5ANegativeHitKeepsTheLoadersError(t *testing.T) {
	missing := fmt.Errorf("%w: %w", ErrNotFound, fs.ErrNotExist)
	load := func(context.Context, int) (int, Options, error) { return 0, Options{}, missing }
	plain := (&database{err: missing}).load
	for name, first := range map[string]func(context.Context, *Cache[int, int]){
		"GetOrLoad":     func(ctx context.Context, c *Cache[int, int]) { _, _ = c.GetOrLoad(ctx, 0, plain) },
		"GetOrLoadWith": func(ctx context.Context, c *Cache[int, int]) { _, _ = c.GetOrLoadWith(ctx, 0, load) },
		"GetOrLoadVia":  func(ctx context.Context, c *Cache[int, int]) { _, _ = c.GetOrLoadVia(ctx, 0, load, passing) },
		"Refresh":       func(ctx context.Context, c *Cache[int, int]) { _, _ = c.Refresh(ctx, 0, plain) },
		"GetOrLoadManyWith": func(ctx context.Context, c *Cache[int, int]) {
			_, _ = c.GetOrLoadManyWith(ctx, []int{0}, func(context.Context, []int) (map[int]Loaded[int], error) {
				return map[int]Loaded[int]{0: {Err: missing}}, nil
			})
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Minute})
			first(t.Context(), c)
			_, err := c.GetOrLoad(t.Context(), 0, seven)
			assert.Same(t, missing, err)
			_, err = c.GetOrLoadVia(t.Context(), 0, passing, giving(seven, Options{}))
			assert.Same(t, missing, err)

			// It is still a negative entry, and no remembered failure.
			values, err := c.GetOrLoadMany(t.Context(), []int{0}, bulkOf(seven))
			assert.NoError(t, err)
			assert.Empty(t, values)
			require.NoError(t, c.Restore(snapshotOf(t, 1, Options{})))
			assert.False(t, has(c, 0))
		})
	}
}

func TestL5ANegativeEntryIsChargedForItsError(t *testing.T) {
	const maxBytes = 1 << 20
	c := mustNew(t, Config[int, int]{MaxBytes: maxBytes, NegativeTTL: time.Hour})
	before := liveHeap()
	for key := range 1000 {
		_, err := c.GetOrLoad(t.Context(), key, (&database{err: fmt.Errorf("%10000d: %w", key, ErrNotFound)}).load)
		require.ErrorIs(t, err, ErrNotFound)
	}
	assert.Less(t, liveHeap()-before, int64(maxBytes/2))
	assert.Positive(t, c.Stats().Negatives)
}

func TestL4APanicErrorUnwraps(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100})
		_, err := get(c, t.Context(), 0, func(context.Context, int) (int, error) { panic(errDown) })
		assert.ErrorIs(t, err, errDown)
		assert.ErrorAs(t, err, new(*PanicError))

		_, err = get(c, t.Context(), 0, func(_ context.Context, zero int) (int, error) { return 1 / zero, nil })
		assert.ErrorAs(t, err, new(runtime.Error))
	})
	assert.NoError(t, errors.Unwrap(&PanicError{Value: "boom"}))
	assert.NoError(t, errors.Unwrap(&PanicError{}))
}

// Though it unwraps to ErrNotFound, a panic is a failure: it removes no value and leaves no negative entry.
func TestL4APanicWithErrNotFoundIsAFailure(t *testing.T) {
	panics := func(context.Context, int) (int, error) { panic(ErrNotFound) }
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour})
		_, err := get(c, t.Context(), 0, panics)
		assert.ErrorAs(t, err, new(*PanicError))
		assert.Zero(t, c.Stats().Negatives)
		assert.EqualValues(t, 1, c.Stats().LoadErrors)

		fill(t, c, 1, 2, Options{})
		_, _ = get(c, t.Context(), 1, panics)
		assert.True(t, has(c, 1))
	})
}

func TestS5APanicInAnObserverIsLogged(t *testing.T) {
	test := func(t *testing.T, miss func(*Cache[int, int])) {
		log, c, later := captureLog(t), mustNew(t, Config[int, int]{MaxEntries: 10}), 0
		c.Observe(Observer[int]{Miss: func(int) { panic("boom") }})
		c.Observe(Observer[int]{Miss: func(int) { later++ }})
		assert.NotPanics(t, func() { miss(c) })
		synctest.Wait()
		assert.Equal(t, 1, later)
		assert.Equal(t, 1, strings.Count(log.String(), "Observer.Miss panicked"))
	}
	inBubble(t, "Get", func(t *testing.T) { test(t, func(c *Cache[int, int]) { c.Get(0) }) })
	eachWay(t, func(t *testing.T, get way) {
		test(t, func(c *Cache[int, int]) {
			value, err := get(c, t.Context(), 0, seven)
			assert.Equal(t, reply{value: 7}, reply{value, err})
		})
	})
}

func TestL4ABatchWaitsOnceForHungQuickLoaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, keys := mustNew(t, Config[int, int]{MaxEntries: 100, LoadTimeout: time.Second}), []int{1, 2, 3, 4, 5}
		hung, began := giving((&database{delay: time.Hour}).load, Options{}), time.Now()
		for _, key := range keys {
			go func() { _, _ = c.GetOrLoadVia(t.Context(), key, hung, hung) }()
		}
		synctest.Wait()
		_, err := c.GetOrLoadMany(t.Context(), keys, bulkOf(seven))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(began), "their timeouts run side by side")
		pass(time.Hour)
	})
}

func TestL6ALoadersBatchFreesAllThatItWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, keys := mustNew(t, Config[int, int]{MaxEntries: 100, MaxLoads: 1}), []int{1, 2, 3, 4, 5}
		db, began := &database{row: 1, delay: time.Second}, time.Now()
		outer := ask(func() (int, error) {
			return c.GetOrLoad(t.Context(), 0, func(ctx context.Context, _ int) (int, error) {
				time.Sleep(time.Second) // while the keys queue
				values, err := c.GetOrLoadMany(ctx, keys, bulkOf(seven))
				return len(values), err
			})
		})
		together(len(keys), func(i int) { _, _ = c.GetOrLoad(t.Context(), keys[i], db.load) })
		assert.Equal(t, reply{value: len(keys)}, <-outer)
		assert.Equal(t, 2*time.Second, time.Since(began), "they load side by side")
	})
}

func TestL6ABatchLoadsBeforeItReloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, MaxLoads: 1, StaleWhileRevalidate: time.Hour})
		db, began := &database{row: 7, delay: time.Second}, time.Now()
		fill(t, c, 1, 2, Options{ExpiresAt: time.Now()})
		values, err := c.GetOrLoadMany(t.Context(), []int{1, 2}, bulkOf(db.load))
		require.NoError(t, err)
		assert.Equal(t, map[int]int{1: 1, 2: 7}, values)
		assert.Equal(t, time.Second, time.Since(began), "the one slot goes to the key that the caller waits for")
	})
}

// Package fmt reads the fields of a context that has no String method, which is a data race.
func TestL3ALoadersContextMayBePrinted(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 100})
	together(20, func(key int) {
		_, err := c.GetOrLoad(t.Context(), key, func(ctx context.Context, _ int) (int, error) {
			runtime.Gosched()
			assert.NotContains(t, fmt.Sprint(ctx), "{")
			return 0, nil
		})
		assert.NoError(t, err)
	})
}
