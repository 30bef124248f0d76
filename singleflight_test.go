package defter

import (
	"context"
	"fmt"
	"os"
	"path"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The tests of promise L7: what InlineLoads changes, and what it does not.

// onTestGoroutine tells a test's own goroutine, which starts in package testing, from a load's.
func onTestGoroutine() bool { return strings.Contains(string(debug.Stack()), "\ntesting.tRunner(") }

func newInline(t *testing.T, cfg Config[int, int]) *Cache[int, int] {
	cfg.MaxEntries, cfg.InlineLoads = 100, true
	return mustNew(t, cfg)
}

// Those left out are of a caller who leaves a loader that ignores its context.
func TestL7ThePromisesOfLoadsHoldInline(t *testing.T) {
	for _, test := range []func(*testing.T){
		TestL1ACallerThatJustMissedDoesNotLoadAgain, TestL1ASupersededLoadLeavesItsSuccessorAlone,
		TestL2ALoadNeverUndoesALaterWrite, TestL2EvictionAndExpirySupersedeNothing,
		TestL4PanicAndGoexitReachEveryCaller, TestL4Cycles, TestL4ASlowLoadDelaysNoOtherKey, TestL4ABackgroundReloadClosesNoCycle,
		TestL4ACycleThroughTwoCachesIsFound, TestL4APanicErrorUnwraps, TestL4APanicWithErrNotFoundIsAFailure,
		TestL5ANegativeEntry, TestL5ATinyCacheLendsOnlyFreeRoom, TestL5ANegativeHitKeepsTheLoadersError,
		TestL6ErrorBackoff, TestL6LoadsQueueBeyondMaxLoads, TestL6AQueuedLoadThatNoOneWaitsForIsDropped,
		TestL6NestedLoadsDoNotDeadlock, TestL6ALoadersLoadsNeedNoSlotInAnyCache, TestL6ALoaderFreesAQueuedLoadInACacheOfAnotherType,
		TestL4ABatchWaitsOnceForHungQuickLoaders, TestL6ALoadersBatchFreesAllThatItWaitsFor, TestL6ABatchLoadsBeforeItReloads,
		TestL3ALoadersContextMayBePrinted,
		TestF1NothingInvalidatedIsServedStale,
		TestF2OneBackgroundRefreshAndItIsKept, TestF2AHungRefreshExtendsNothing, TestF2EarlyRefreshDoesNotStorm, TestF2AFailedRefreshPauses,
		TestF3ATagReachesALoadThatNamesItLater, TestF3ATagReachesAReloadWhoseEntryWasEvicted,
		TestF4BatchesShareTheirFlights, TestF4AFailedBatchReturnsWhatItHas, TestF4AKeyOfABatchCanFailAlone,
		TestT4AReloadStartsANewLife, TestT4APlainReloadKeepsTheEntrysTTL,
		TestRefreshSupersedesAndKeepsTheOldValueMeanwhile, TestAReloadKeepsTagsPinAndSliding, TestKeepWarm, TestWarm,
		TestGuardTurnsAwayKeysThatCannotExist, TestObserversSeeMissesAndLoads, TestS5APanicInAnObserverIsLogged,
		TestQuickServesAStampede, TestQuickNeverUndoesALaterWrite, TestQuickThatIsCancelledFailsNoOtherCaller,
		TestQuickPanicAndGoexitReachTheOtherCallers, TestQuickThatHangsWedgesNothing, TestALoadAfterQuickGetsItsWholeTimeout,
		TestCloseFreesThoseWhoWaitForQuick, TestQuickThatAsksForItsOwnKeyFindsACycle, TestAReloadInTheBackgroundSkipsQuick,
		TestLoadsInsideQuickKeepWithinMaxLoads,
	} {
		name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
		t.Run(strings.TrimPrefix(path.Ext(name), ".Test"), inlined(test))
	}
}

func TestL7OneLoadHoweverManyAsk(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c, db := newInline(t, Config[int, int]{}), &database{row: 7, delay: time.Second}
		together(500, func(int) {
			value, err := get(c, withTimeout(t, time.Minute), 0, db.load)
			assert.Equal(t, reply{value: 7}, reply{value, err})
		})
		assert.Equal(t, Stats{Misses: 500, Coalesced: 499, Loads: 1, LoadTime: time.Second, Entries: 1}, c.Stats())
	})
}

func TestL7TheLoaderHasItsCallersGoroutineAndContext(t *testing.T) {
	type traceID struct{}
	eachLoad(t, func(t *testing.T, get way) {
		c, began := newInline(t, Config[int, int]{}), time.Now()
		ctx := context.WithValue(withTimeout(t, time.Second), traceID{}, 7)
		_, err := get(c, ctx, 0, func(ctx context.Context, _ int) (int, error) {
			assert.True(t, onTestGoroutine())
			assert.Equal(t, 7, ctx.Value(traceID{}))
			deadline, _ := ctx.Deadline()
			assert.Equal(t, time.Second, time.Until(deadline))
			<-ctx.Done()
			assert.ErrorIs(t, ctx.Err(), context.DeadlineExceeded)
			return 0, ctx.Err()
		})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(began))

		db := new(database)
		_, err = get(c, ctx, 0, db.load)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, db.queries.Load(), "a caller who has already left starts nothing")
		require.NoError(t, c.checkInvariants())
	})
}

func TestL7AWaitingCallerTakesOver(t *testing.T) {
	slow := &database{row: 1, delay: 30 * time.Second}
	for name, load := range map[string]Loader[int, int]{"heeded": slow.loadUntilDone, "ignored": slow.load} {
		t.Run(name, func(t *testing.T) {
			eachLoad(t, func(t *testing.T, get way) {
				c, began := newInline(t, Config[int, int]{MaxLoads: 1, ErrorBackoff: time.Hour}), time.Now()
				ctx, leave := context.WithCancel(t.Context())
				first := ask(func() (int, error) { return get(c, ctx, 0, load) })
				time.AfterFunc(time.Second, leave)

				db := &database{row: 2, delay: time.Second}
				together(5, func(int) {
					value, err := c.GetOrLoad(t.Context(), 0, db.loadUntilDone)
					assert.Equal(t, reply{value: 2}, reply{value, err})
				})
				assert.Equal(t, 2*time.Second, time.Since(began))
				assert.EqualValues(t, 1, db.queries.Load())
				assert.Contains(t, []reply{{err: context.Canceled}, {value: 2}}, <-first, "its own error, or what is cached by then")
				assert.Equal(t, 2, valueOf(c, 0), "the late result is dropped")
				assert.Zero(t, c.Stats().LoadErrors)
				require.NoError(t, c.checkInvariants())
			})
		})
	}
}

func TestL7ALoadThatOutlastsItsLoneCallerIsKept(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := newInline(t, Config[int, int]{})
		value, err := get(c, withTimeout(t, time.Second), 0, (&database{row: 7, delay: 2 * time.Second}).load)
		assert.Equal(t, reply{value: 7}, reply{value, err})
		assert.Equal(t, 7, valueOf(c, 0))
	})
}

// A lateContext has a timer that fires after its deadline, as real timers do.
type lateContext struct {
	context.Context
	deadline time.Time
}

func (ctx lateContext) Deadline() (time.Time, bool) { return ctx.deadline, true }

func TestL7ACallersEndIsNotRemembered(t *testing.T) {
	socket := func(ctx context.Context, _ int) (int, error) {
		deadline, _ := ctx.Deadline()
		time.Sleep(time.Until(deadline))
		return 0, os.ErrDeadlineExceeded
	}
	for name, load := range map[string]Loader[int, int]{"context": (&database{delay: time.Hour}).loadUntilDone, "socket": socket} {
		t.Run(name, func(t *testing.T) {
			eachLoad(t, func(t *testing.T, get way) {
				c := newInline(t, Config[int, int]{ErrorBackoff: time.Hour})
				ctx := lateContext{withTimeout(t, time.Second+time.Millisecond), time.Now().Add(time.Second)}
				_, err := get(c, ctx, 0, load)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				assert.Zero(t, c.Stats().LoadErrors)

				value, err := get(c, t.Context(), 0, (&database{row: 7}).load)
				assert.Equal(t, reply{value: 7}, reply{value, err})
			})
		})
	}
}

func TestL7ACallerOutOfTimeGetsTheStaleValue(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := newInline(t, Config[int, int]{StaleIfError: time.Hour})
		fill(t, c, 7, 8, Options{ExpiresAt: time.Now()})
		value, err := get(c, withTimeout(t, time.Second), 7, (&database{delay: time.Hour}).loadUntilDone)
		assert.Equal(t, reply{value: 7}, reply{value, err})
		assert.Equal(t, Stats{StaleHits: 1, FallbackHits: 1, AbandonedLoads: 1, Entries: 1}, c.Stats())
	})
}

func TestL7AQueuedLoadIsTakenOver(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c, began := newInline(t, Config[int, int]{MaxLoads: 1}), time.Now()
		ask(func() (int, error) { return get(c, t.Context(), 0, (&database{delay: 10 * time.Second}).load) })
		unused := new(database)
		first := ask(func() (int, error) { return get(c, withTimeout(t, time.Second), 1, unused.load) })
		second := ask(func() (int, error) { return get(c, t.Context(), 1, (&database{row: 7}).load) })

		assert.ErrorIs(t, (<-first).err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(began))
		assert.Equal(t, reply{value: 7}, <-second)
		assert.Equal(t, 10*time.Second, time.Since(began))
		assert.Zero(t, unused.queries.Load())
	})
}

func TestL7LoadTimeout(t *testing.T) {
	slow := &database{row: 1, delay: time.Hour}
	for held, load := range map[time.Duration]Loader[int, int]{time.Minute: slow.loadUntilDone, time.Hour: slow.load} {
		eachLoad(t, func(t *testing.T, get way) {
			c, began := newInline(t, Config[int, int]{MaxLoads: 1}), time.Now()
			first := ask(func() (int, error) { return get(c, t.Context(), 0, load) })
			_, err := c.GetOrLoad(t.Context(), 0, load)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			value, err := get(c, t.Context(), 0, (&database{row: 2}).load)
			assert.Equal(t, reply{value: 2}, reply{value, err})
			assert.Equal(t, time.Minute, time.Since(began), "the other callers, the key and the slot are freed")

			assert.ErrorIs(t, (<-first).err, context.DeadlineExceeded)
			assert.Equal(t, held, time.Since(began), "a loader holds its own caller until it returns")
			assert.Equal(t, 2, valueOf(c, 0))
			assert.EqualValues(t, 1, c.Stats().LoadErrors)
		})
	}
}

func TestL7CloseCancelsTheLoaderAndFreesTheRest(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c, db, began := newInline(t, Config[int, int]{MaxLoads: 1}), &database{delay: time.Hour}, time.Now()
		var replies []<-chan reply
		for _, key := range []int{0, 0, 1, 1} { // running, waiting, queued, and waiting for that
			replies = append(replies, ask(func() (int, error) { return get(c, t.Context(), key, db.loadUntilDone) }))
		}
		require.NoError(t, c.Close())
		for _, r := range replies {
			assert.ErrorIs(t, (<-r).err, ErrClosed)
		}
		assert.Zero(t, time.Since(began))
		assert.EqualValues(t, 1, db.queries.Load())
	})
}

func TestL7APanicIsAnErrorAndGoexitEndsItsOwnCaller(t *testing.T) {
	for ownCallerReturns, end := range map[bool]func(){true: func() { panic("boom") }, false: runtime.Goexit} {
		eachLoad(t, func(t *testing.T, get way) {
			c := newInline(t, Config[int, int]{MaxLoads: 1})
			load := func(context.Context, int) (int, error) { time.Sleep(time.Second); end(); return 0, nil }
			first := ask(func() (int, error) { return get(c, t.Context(), 0, load) })
			_, err := c.GetOrLoad(t.Context(), 0, load)
			require.ErrorAs(t, err, new(*PanicError))
			synctest.Wait()
			require.Equal(t, ownCallerReturns, len(first) == 1)
			if ownCallerReturns {
				assert.Equal(t, err, (<-first).err)
			}
			value, err := get(c, t.Context(), 0, (&database{row: 7}).load)
			assert.Equal(t, reply{value: 7}, reply{value, err})
			require.NoError(t, c.checkInvariants())
		})
	}
}

func TestL7ABatchWhoseCallerLeftKeepsWhatItLoaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newInline(t, Config[int, int]{ErrorBackoff: time.Hour, NegativeTTL: time.Hour})
		values, err := c.GetOrLoadMany(withTimeout(t, time.Second), []int{1, 2}, func(ctx context.Context, _ []int) (map[int]int, error) {
			<-ctx.Done()
			return map[int]int{1: 1}, ctx.Err()
		})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, map[int]int{1: 1}, values)
		assert.Equal(t, Stats{Misses: 2, AbandonedLoads: 1, Entries: 1}, c.Stats())
	})
}

func TestL7BackgroundLoadsStayDetached(t *testing.T) {
	load := func(ctx context.Context, key int) (int, error) {
		assert.False(t, onTestGoroutine())
		return (&database{row: 7, delay: 2 * time.Second}).loadUntilDone(ctx, key)
	}
	for _, age := range []time.Duration{50 * time.Second, 70 * time.Second} { // due for a refresh, and stale
		eachWay(t, func(t *testing.T, get way) {
			c := newInline(t, Config[int, int]{TTL: time.Minute, RefreshBefore: 20 * time.Second, StaleWhileRevalidate: time.Minute})
			fill(t, c, 1, 2, Options{})
			time.Sleep(age)
			value, err := get(c, withTimeout(t, time.Second), 1, load)
			assert.Equal(t, reply{value: 1}, reply{value, err})
			pass(2 * time.Second)
			assert.Equal(t, 7, valueOf(c, 1))
		})
	}
	inBubble(t, "KeepWarm", func(t *testing.T) {
		c := newInline(t, Config[int, int]{})
		require.ErrorIs(t, c.KeepWarm(withTimeout(t, time.Second), 1, time.Minute, load), context.DeadlineExceeded)
		pass(time.Second)
		assert.Equal(t, 7, valueOf(c, 1))
	})
}

func TestL7AMissAllocatesLittle(t *testing.T) {
	for inline, most := range map[bool]float64{true: 1, false: 3} {
		c, key := mustNew(t, Config[int, int]{MaxEntries: 100, TTL: time.Hour, InlineLoads: inline}), 1000
		fill(t, c, 0, key, Options{})
		load := func(_ context.Context, key int) (int, error) { return key, nil }
		allocs := testing.AllocsPerRun(1000, func() {
			key++
			_, _ = c.GetOrLoad(t.Context(), key, load)
		})
		assert.LessOrEqual(t, allocs, most, "with InlineLoads %v", inline)
		assert.EqualValues(t, 1001, c.Stats().Loads)
	}
}

type (
	userKey  struct{}
	traceKey struct{}
)

// A pooledContext is a server's context, which belongs to another request once it is recycled. It counts
// the calls that it gets from then on.
type pooledContext struct {
	_ struct{}
	context.Context
	recycled atomic.Bool
	lateUses atomic.Int64
}

func (c *pooledContext) use() context.Context {
	if c.recycled.Load() {
		c.lateUses.Add(1)
	}
	return c.Context
}

func (c *pooledContext) Deadline() (time.Time, bool) { return c.use().Deadline() }
func (c *pooledContext) Done() <-chan struct{}       { return c.use().Done() }
func (c *pooledContext) Err() error                  { return c.use().Err() }
func (c *pooledContext) Value(key any) any           { return c.use().Value(key) }

// newRequest returns a context that has a user from the server and a trace from the program.
func newRequest(parent context.Context) (context.Context, *pooledContext) {
	pooled := &pooledContext{Context: context.WithValue(parent, userKey{}, "ann")}
	return context.WithValue(pooled, traceKey{}, "trace"), pooled
}

func valuesOf(ctx context.Context) []any { return []any{ctx.Value(userKey{}), ctx.Value(traceKey{})} }

// useFully calls every method of a context, and has package context do so too.
func useFully(ctx context.Context) {
	child, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	_, _ = ctx.Err(), context.Cause(child)
	valuesOf(child)
}

func TestL3ALoaderNeverReadsARecycledContext(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		ctx, pooled := newRequest(withTimeout(t, time.Second))
		_, err := get(c, ctx, 0, func(ctx context.Context, _ int) (int, error) {
			return c.GetOrLoad(ctx, 1, func(ctx context.Context, _ int) (int, error) {
				assert.Equal(t, []any{"ann", "trace"}, valuesOf(ctx))
				time.Sleep(2 * time.Second)
				assert.Equal(t, []any{nil, "trace"}, valuesOf(ctx))
				useFully(ctx)
				return 7, ctx.Err()
			})
		})
		pooled.recycled.Store(true)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		pass(time.Minute)
		assert.Equal(t, 7, valueOf(c, 0))
		assert.Zero(t, pooled.lateUses.Load())
	})
}

func TestL3ABackgroundReloadNeverReadsARecycledContext(t *testing.T) {
	bothModes(t, func(t *testing.T) {
		eachWay(t, func(t *testing.T, get way) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleWhileRevalidate: time.Hour})
			require.NoError(t, c.Set(0, 1))
			pass(2 * time.Minute)
			ctx, pooled := newRequest(t.Context())
			_, err := get(c, ctx, 0, func(ctx context.Context, _ int) (int, error) {
				assert.Equal(t, []any{nil, "trace"}, valuesOf(ctx))
				time.Sleep(time.Second)
				useFully(ctx)
				return 7, nil
			})
			pooled.recycled.Store(true)
			require.NoError(t, err)
			pass(time.Second)
			assert.Equal(t, 7, valueOf(c, 0))
			assert.Zero(t, pooled.lateUses.Load())
		})
	})
}

func TestL7AContextThatOutlivesItsLoaderLeavesTheCallersAlone(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := newInline(t, Config[int, int]{})
		ctx, pooled := newRequest(withTimeout(t, time.Second))
		var kept context.Context
		_, err := get(c, ctx, 0, func(ctx context.Context, _ int) (int, error) { kept = ctx; return 7, nil })
		pooled.recycled.Store(true)
		require.NoError(t, err)
		useFully(kept)
		assert.Equal(t, context.Canceled, kept.Err())
		pass(time.Hour)
		assert.Zero(t, pooled.lateUses.Load())
	})
}

func TestL3WarmOutlastsItsBatchesWhenItPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		ctx, pooled := newRequest(t.Context())
		load := func(ctx context.Context, key int) (int, error) {
			time.Sleep(time.Duration(key) * time.Second)
			useFully(ctx)
			return 0, nil
		}
		assert.Panics(t, func() {
			_ = c.Warm(ctx, slices.Values([]int{1, 2}), bulkOf(load), WarmConfig{BatchSize: 1, Progress: func(int) { panic("boom") }})
		})
		pooled.recycled.Store(true)
		pass(time.Minute)
		assert.Zero(t, pooled.lateUses.Load())
	})
}

func TestL7TheDeadlineIsTheSoonerOfTheCallersAndLoadTimeout(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := newInline(t, Config[int, int]{LoadTimeout: time.Minute})
		for key, limit := range []time.Duration{time.Second, time.Hour} {
			left, err := get(c, withTimeout(t, limit), key, func(ctx context.Context, _ int) (int, error) {
				deadline, _ := ctx.Deadline()
				return int(time.Until(deadline).Seconds()), nil
			})
			assert.Equal(t, reply{value: int(min(limit, time.Minute).Seconds())}, reply{left, err})
		}
	})
}

func TestL7APanicAfterTheCallerLeftFailsNoOther(t *testing.T) {
	test := func(t *testing.T, get way) {
		c := newInline(t, Config[int, int]{ErrorBackoff: time.Hour})
		_, err := get(c, withTimeout(t, time.Second), 0, func(ctx context.Context, _ int) (int, error) {
			<-ctx.Done()
			panic("no rows to read")
		})
		assert.ErrorAs(t, err, new(*PanicError), "its own caller still hears of it")
		value, err := c.GetOrLoad(t.Context(), 0, seven)
		assert.Equal(t, reply{value: 7}, reply{value, err})
	}
	eachLoad(t, test)
	inBubble(t, "a quick loader", func(t *testing.T) {
		test(t, func(c *Cache[int, int], ctx context.Context, key int, load Loader[int, int]) (int, error) {
			return via(ctx, c, key, load)
		})
	})
}

func TestNestedLoadsUseTheirContextsInLinearTime(t *testing.T) {
	bothModes(t, func(t *testing.T) {
		uses := func(depth int) (n int64) {
			c, layers := mustNew(t, Config[int, int]{MaxEntries: 10}), make([]pooledContext, depth+1)
			var descend Loader[int, int]
			descend = func(ctx context.Context, key int) (int, error) {
				if _, ok := ctx.Deadline(); key == 0 || !ok {
					return 0, nil
				}
				layers[key].Context = ctx
				layers[key].recycled.Store(true) // so that it counts
				return c.GetOrLoad(&layers[key], key-1, descend)
			}
			_, err := c.GetOrLoad(t.Context(), depth, descend)
			require.NoError(t, err)
			for i := range layers {
				n += layers[i].lateUses.Load()
			}
			return n
		}
		assert.Less(t, uses(400), 5*uses(100))
	})
}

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
