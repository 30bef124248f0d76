package defter

import (
	"context"
	"os"
	"path"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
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
		assert.Equal(t, Stats{StaleHits: 1, Entries: 1}, c.Stats())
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
		assert.Equal(t, Stats{Misses: 2, Entries: 1}, c.Stats())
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
	for inline, most := range map[bool]float64{true: 1, false: 5} {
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
