package defter

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These are of a quick loader that answers, or never returns. eachWay covers one that passes.

// via loads a key with quick, and fails with errDown if that passes.
func via(ctx context.Context, c *Cache[int, int], key int, quick Loader[int, int]) (int, error) {
	e, err := c.GetOrLoadVia(ctx, key, giving(quick, Options{Tags: []string{"tag"}}), giving((&database{err: errDown}).load, Options{}))
	return e.Value, err
}

func TestQuickRunsOnTheCallersGoroutineAndChoosesTheOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, ctx := mustNew(t, Config[int, int]{MaxEntries: 10}), withTimeout(t, time.Hour)
		e, err := c.GetOrLoadVia(ctx, 1, func(given context.Context, key int) (int, Options, error) {
			assert.Contains(t, string(debug.Stack()), "GetOrLoadVia")
			assert.Equal(t, ctx.Done(), given.Done())
			return key + 6, Options{TTL: time.Minute}, nil
		}, passing)
		require.NoError(t, err)
		assert.Equal(t, 7, e.Value)
		assert.Equal(t, time.Minute, time.Until(e.ExpiresAt))
		assert.Equal(t, 7, valueOf(c, 1))
	})
}

func TestQuickServesAStampede(t *testing.T) {
	for name, want := range map[string]reply{"found": {7, nil}, "not found": {0, ErrNotFound}, "passed on": {0, errDown}} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, NegativeTTL: time.Hour, ErrorBackoff: time.Hour})
			db := &database{row: want.value, err: want.err, delay: time.Second}
			for range 2 {
				together(100, func(int) {
					value, err := via(t.Context(), c, 0, db.load)
					assert.Equal(t, want, reply{value, err})
				})
			}
			assert.EqualValues(t, 1, db.queries.Load())
			assert.EqualValues(t, 1, c.Stats().Loads)
		})
	}
}

func TestQuickNeverUndoesALaterWrite(t *testing.T) {
	for name, write := range map[string]func(*Cache[int, int]){
		"Delete":        func(c *Cache[int, int]) { c.Delete(0) },
		"Clear":         func(c *Cache[int, int]) { c.Clear() },
		"InvalidateTag": func(c *Cache[int, int]) { c.InvalidateTag("tag") },
	} {
		inBubble(t, name, func(t *testing.T) {
			c, db := mustNew(t, Config[int, int]{MaxEntries: 10}), &database{row: 1, delay: time.Second}
			call := func() (int, error) { return via(t.Context(), c, 0, db.load) }
			early := ask(call)
			db.set(2, nil)
			write(c)
			time.Sleep(time.Millisecond)
			late := ask(call)
			assert.Equal(t, reply{1, nil}, <-early)
			assert.False(t, has(c, 0))
			assert.Equal(t, reply{2, nil}, <-late)
		})
	}
}

func TestQuickThatIsCancelledFailsNoOtherCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10}), &database{row: 7, delay: time.Second}
		first := ask(func() (int, error) {
			e, err := c.GetOrLoadVia(withTimeout(t, time.Second), 0, func(ctx context.Context, _ int) (int, Options, error) {
				<-ctx.Done()
				return 0, Options{}, ctx.Err()
			}, giving(db.load, Options{}))
			return e.Value, err
		})
		second := ask(func() (int, error) { return c.GetOrLoad(t.Context(), 0, db.load) })
		assert.Equal(t, reply{0, context.DeadlineExceeded}, <-first)
		assert.Equal(t, reply{7, nil}, <-second)
	})
}

func TestQuickPanicAndGoexitReachTheOtherCallers(t *testing.T) {
	for name, fail := range map[string]func(){"panic": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10})
			call := func() (int, error) {
				return via(t.Context(), c, 0, func(context.Context, int) (int, error) {
					time.Sleep(time.Second)
					fail()
					return 0, nil
				})
			}
			first, second := ask(call), ask(call)
			var panicked *PanicError
			require.ErrorAs(t, (<-second).err, &panicked)
			if name == "panic" {
				require.ErrorAs(t, (<-first).err, &panicked)
				assert.Equal(t, "boom", panicked.Value)
			}
			value, err := via(t.Context(), c, 0, (&database{row: 7}).load)
			assert.Equal(t, reply{7, nil}, reply{value, err})
		})
	}
}

func TestQuickThatHangsWedgesNothing(t *testing.T) {
	for name, late := range map[string]error{"answers late": nil, "passes late": errDown} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, MaxLoads: 1, LoadTimeout: time.Minute})
			db, began := &database{row: 7}, time.Now()
			hung := ask(func() (int, error) {
				return via(t.Context(), c, 0, (&database{row: 1, err: late, delay: time.Hour}).load)
			})
			get := func(ctx context.Context, key int) reply {
				value, err := c.GetOrLoad(ctx, key, db.load)
				return reply{value, err}
			}
			assert.Equal(t, reply{7, nil}, get(t.Context(), 1), "it holds no slot")
			assert.Equal(t, reply{0, context.DeadlineExceeded}, get(withTimeout(t, time.Second), 0))
			assert.Equal(t, reply{0, context.DeadlineExceeded}, get(t.Context(), 0))
			assert.Equal(t, reply{7, nil}, get(t.Context(), 0))
			assert.Equal(t, time.Minute, time.Since(began))

			assert.Equal(t, reply{0, context.DeadlineExceeded}, <-hung)
			assert.Equal(t, 7, valueOf(c, 0))
			assert.Equal(t, reply{7, nil}, get(t.Context(), 2), "it took no slot when it ended")
		})
	}
}

func TestALoadAfterQuickGetsItsWholeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, LoadTimeout: time.Minute})
		quick, db := &database{err: errDown, delay: 40 * time.Second}, &database{row: 7, delay: 40 * time.Second}
		together(2, func(int) {
			e, err := c.GetOrLoadVia(t.Context(), 0, giving(quick.load, Options{}), giving(db.load, Options{}))
			assert.Equal(t, reply{7, nil}, reply{e.Value, err})
		})
	})
}

func TestCloseFreesThoseWhoWaitForQuick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 10}), time.Now()
		call := func() (int, error) { return via(t.Context(), c, 0, (&database{delay: time.Second}).load) }
		first, second := ask(call), ask(call)
		require.NoError(t, c.Close())
		require.ErrorIs(t, (<-second).err, ErrClosed)
		assert.Zero(t, time.Since(began))
		<-first
		assert.Zero(t, c.Len())
	})
}

func TestQuickThatAsksForItsOwnKeyFindsACycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		_, err := c.GetOrLoad(t.Context(), 0, func(ctx context.Context, _ int) (int, error) {
			return via(ctx, c, 1, func(ctx context.Context, _ int) (int, error) {
				for key := range 2 {
					_, err := c.GetOrLoad(ctx, key, new(database).load)
					assert.ErrorIs(t, err, ErrLoadCycle)
				}
				return 0, nil
			})
		})
		require.NoError(t, err)
	})
}

func TestAReloadInTheBackgroundSkipsQuick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleWhileRevalidate: time.Hour})
		require.NoError(t, c.Set(0, 1))
		pass(2 * time.Minute)
		quick := &database{row: 2}
		e, err := c.GetOrLoadVia(t.Context(), 0, giving(quick.load, Options{}), giving((&database{row: 3}).load, Options{}))
		assert.Equal(t, reply{1, nil}, reply{e.Value, err})
		synctest.Wait()
		assert.Equal(t, 3, valueOf(c, 0))
		assert.Zero(t, quick.queries.Load())
	})
}

func TestLoadsInsideQuickKeepWithinMaxLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 100, MaxLoads: 1}), &database{delay: time.Second}
		inside := func(ctx context.Context, key int) (int, error) {
			return via(ctx, c, key+10, func(ctx context.Context, key int) (int, error) { return c.GetOrLoad(ctx, key+10, db.load) })
		}
		began := time.Now()
		together(5, func(key int) {
			_, err := inside(t.Context(), key)
			assert.NoError(t, err)
		})
		assert.Equal(t, 5*time.Second, time.Since(began))

		_, err := c.GetOrLoad(t.Context(), 5, inside)
		require.NoError(t, err, "a loader that holds the slot is waiting")
	})
}

func TestALoaderThatJoinsATrialFreesWhatThatWaitsFor(t *testing.T) {
	const queuedKey, heldKey = 0, 100
	for depth := 1; depth <= 2; depth++ { // of trials
		for _, joins := range []bool{false, true} {
			inBubble(t, fmt.Sprint(depth, joins), func(t *testing.T) {
				c, db := mustNew(t, Config[int, int]{MaxEntries: 100, MaxLoads: 1}), &database{row: 7}
				var descend Loader[int, int]
				descend = func(ctx context.Context, key int) (int, error) {
					if key == queuedKey {
						return c.GetOrLoad(ctx, key, db.load)
					}
					return via(ctx, c, key, func(ctx context.Context, key int) (int, error) { return descend(ctx, key-1) })
				}
				holder := ask(func() (int, error) {
					return c.GetOrLoad(t.Context(), heldKey, func(ctx context.Context, _ int) (int, error) {
						time.Sleep(time.Second)
						return descend(ctx, depth)
					})
				})
				if joins {
					ask(func() (int, error) { return descend(t.Context(), queuedKey) })
				}
				trial := ask(func() (int, error) { return descend(t.Context(), depth) })
				assert.Equal(t, reply{7, nil}, <-holder)
				assert.Equal(t, reply{7, nil}, <-trial)
			})
		}
	}
}

func TestLoadsThatATrialGaveUpOnStayQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trialKey, heldKey = 100, 101
		c, db := mustNew(t, Config[int, int]{MaxEntries: 100, MaxLoads: 1}), &database{delay: time.Second}
		trial := func(ctx context.Context) (int, error) {
			return via(ctx, c, trialKey, func(ctx context.Context, _ int) (int, error) {
				brief, cancel := context.WithTimeout(ctx, time.Millisecond)
				defer cancel()
				_, _ = c.GetOrLoad(brief, 0, db.load)
				time.Sleep(2 * time.Second)
				return 7, nil
			})
		}
		holder := ask(func() (int, error) {
			return c.GetOrLoad(t.Context(), heldKey, func(ctx context.Context, _ int) (int, error) {
				time.Sleep(time.Second)
				defer func() { assert.Zero(t, db.queries.Load()) }()
				return trial(ctx)
			})
		})
		queued := ask(func() (int, error) { return c.GetOrLoad(t.Context(), 0, db.load) })
		ask(func() (int, error) { return trial(t.Context()) })
		assert.Equal(t, reply{7, nil}, <-holder)
		assert.NoError(t, (<-queued).err)
	})
}

func TestQuicksCallerMayLeaveWhileOnRemoveRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 1, Policy: LRU, OnRemove: func(int, int, Cause) { time.Sleep(time.Hour) }})
		require.NoError(t, c.Set(1, 1))
		began := time.Now()
		_, _ = via(withTimeout(t, time.Second), c, 0, new(database).load)
		assert.Equal(t, time.Second, time.Since(began))
		pass(time.Hour)
	})
}
