package defter

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

// The tests of promises L1 to L6. docs/guarantees.md states them.

func TestL1OneLoadHoweverManyAsk(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		callers := 100_000
		if race.Enabled {
			callers = 2000
		}
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10}), &database{row: 7, delay: time.Second}
		together(callers, func(int) {
			if value, err := get(c, t.Context(), 0, db.load); value != 7 || err != nil {
				t.Errorf("got %d, %v", value, err)
			}
		})
		assert.Equal(t, Stats{Misses: uint64(callers), Coalesced: uint64(callers - 1), Loads: 1, LoadTime: time.Second, Entries: 1}, c.Stats())
	})
}

func TestL1ACallerThatJustMissedDoesNotLoadAgain(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		// The guard runs between a caller's miss and its taking the lock, so it can hold one there.
		var asked atomic.Int64
		c := mustNew(t, Config[int, int]{MaxEntries: 10, NegativeTTL: time.Hour, Guard: func(int) bool {
			time.Sleep(time.Duration(asked.Add(1)%2) * time.Minute)
			return true
		}})
		for key, err := range []error{nil, ErrNotFound} {
			db := &database{err: err}
			together(2, func(int) { _, _ = get(c, t.Context(), key, db.load) })
			assert.EqualValues(t, 1, db.queries.Load())
		}
	})
}

func TestL1ASupersededLoadLeavesItsSuccessorAlone(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10}), &database{delay: 2 * time.Second}
		call := func() (int, error) { return get(c, t.Context(), 0, db.load) }
		first := ask(call)
		time.Sleep(time.Second)
		c.Delete(0)
		second := ask(call)
		<-first
		<-ask(call)
		<-second
		assert.EqualValues(t, 2, db.queries.Load())
	})
}

func TestL2ALoadNeverUndoesALaterWrite(t *testing.T) {
	writes := map[string]func(c *Cache[int, int]){
		"Set":         func(c *Cache[int, int]) { _ = c.Set(0, 2) },
		"SetIfAbsent": func(c *Cache[int, int]) { _, _, _ = c.SetIfAbsent(0, 2) },
		"Update":      func(c *Cache[int, int]) { _, _ = c.Update(0, func(int, bool) (int, bool) { return 2, true }) },
		"Delete":      func(c *Cache[int, int]) { c.Delete(0) },
		"DeleteFunc":  func(c *Cache[int, int]) { c.DeleteFunc(func(int, int) bool { return false }) },
		"Clear":       func(c *Cache[int, int]) { c.Clear() },
		"WriteThrough": func(c *Cache[int, int]) {
			_ = c.WriteThrough(context.Background(), 0, 2, func(context.Context, int, int) error { return nil })
		},
	}
	for name, write := range writes {
		for _, old := range []reply{{value: 1}, {err: ErrNotFound}, {err: errDown}} {
			t.Run(fmt.Sprint(name, "/", old.err), func(t *testing.T) {
				eachLoad(t, func(t *testing.T, get way) {
					c := mustNew(t, Config[int, int]{MaxEntries: 10, NegativeTTL: time.Hour, ErrorBackoff: time.Hour})
					db := &database{row: old.value, err: old.err, delay: time.Second}
					early := ask(func() (int, error) { return get(c, t.Context(), 0, db.load) })
					db.set(2, nil)
					write(c)
					late := ask(func() (int, error) { return c.GetOrLoad(t.Context(), 0, (&database{row: 2}).load) })

					assert.Equal(t, old, <-early, "those already waiting get it")
					assert.Equal(t, reply{value: 2}, <-late)
					assert.Equal(t, 2, valueOf(c, 0))
					assert.Zero(t, c.Stats().Negatives)
				})
			})
		}
	}
}

func TestL2DeleteFuncMatchesAValueWrittenDuringIt(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 10})
	fill(t, c, 0, 2, Options{})
	deleted := c.DeleteFunc(func(key, value int) bool {
		if value < 10 {
			require.NoError(t, c.Set(key, 10+key))
		}
		return value != 11
	})
	assert.Equal(t, []int{1, 1, 11}, []int{deleted, c.Len(), valueOf(c, 1)})
}

func TestL2EvictionAndExpirySupersedeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 2, Policy: LRU}), &database{row: 7, delay: 10 * time.Second}
		fill(t, c, 0, 1, Options{})
		fill(t, c, 1, 2, Options{TTL: time.Second})
		evicted := ask(func() (int, error) { return c.Refresh(t.Context(), 0, db.load) })
		expired := ask(func() (int, error) { return c.Refresh(t.Context(), 1, db.load) })
		fill(t, c, 2, 3, Options{})
		<-evicted
		<-expired
		assert.Equal(t, []int{7, 7}, []int{valueOf(c, 0), valueOf(c, 1)})
	})
}

func TestL3CallersLeaveAndTheLoadGoesOn(t *testing.T) {
	type traceID struct{}
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		ctx, began := context.WithValue(withTimeout(t, 60*time.Millisecond), traceID{}, 7), time.Now()
		_, err := get(c, ctx, 0, func(ctx context.Context, _ int) (int, error) {
			time.Sleep(100 * time.Millisecond)
			return ctx.Value(traceID{}).(int), ctx.Err()
		})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 60*time.Millisecond, time.Since(began))

		value, err := c.GetOrLoad(withTimeout(t, 60*time.Millisecond), 0, new(database).load)
		assert.Equal(t, reply{value: 7}, reply{value, err})

		db := new(database)
		_, err = get(c, ctx, 1, db.load)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		synctest.Wait()
		assert.Zero(t, db.queries.Load(), "a caller who has already left starts nothing")
	})
}

func TestL4PanicAndGoexitReachEveryCaller(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, MaxLoads: 1, Size: func(_, value int) int64 { return int64(1 / value) }})
		for text, end := range map[string]func(){"boom": func() { panic("boom") }, "Goexit": runtime.Goexit, "divide by zero": func() {}} {
			together(3, func(int) {
				_, err := get(c, t.Context(), 0, func(context.Context, int) (int, error) { time.Sleep(time.Nanosecond); end(); return 0, nil })
				var panicked *PanicError
				if assert.ErrorAs(t, err, &panicked) {
					assert.ErrorContains(t, err, text)
					assert.Contains(t, string(panicked.Stack), "load_test.go")
				}
			})
		}
		require.NoError(t, c.checkInvariants())
	})
}

func TestL4LoadTimeoutFreesTheKeyAndTheSlot(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 10, MaxLoads: 1}), time.Now()
		_, err := get(c, t.Context(), 0, (&database{row: 1, delay: time.Hour}).load)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		value, err := get(c, t.Context(), 0, (&database{row: 2}).load)
		assert.Equal(t, reply{value: 2}, reply{value, err})
		assert.Equal(t, time.Minute, time.Since(began))

		pass(time.Hour)
		assert.Equal(t, 2, valueOf(c, 0), "the late result is dropped")
		assert.EqualValues(t, 1, c.Stats().LoadErrors)
	})
}

func TestL4ANilLoaderIsAnError(t *testing.T) {
	c, ctx := mustNew(t, Config[int, int]{MaxEntries: 10}), t.Context()
	second := func(_ any, err error) error { return err }
	for i, err := range []error{
		second(c.GetOrLoad(ctx, 0, nil)), second(c.GetOrLoadWith(ctx, 0, nil)),
		second(c.GetOrLoadVia(ctx, 0, nil, passing)), second(c.GetOrLoadVia(ctx, 0, passing, nil)),
		second(c.GetOrLoadMany(ctx, nil, nil)), second(c.GetOrLoadManyWith(ctx, nil, nil)),
		second(c.Refresh(ctx, 0, nil)), second(c.RefreshWith(ctx, 0, nil)),
		c.KeepWarm(ctx, 0, 1, nil), c.KeepWarmWith(ctx, 0, 1, nil),
		c.Warm(ctx, nil, nil, WarmConfig{}), c.WarmWith(ctx, nil, nil, WarmConfig{}), c.WriteThrough(ctx, 0, 0, nil),
	} {
		assert.ErrorContains(t, err, "is nil", i)
	}
}

func TestL4Cycles(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		for length := 1; length <= 3; length++ {
			var next Loader[int, int]
			next = func(ctx context.Context, key int) (int, error) {
				c.Delete(key) // even a superseded load must not recurse
				return get(c, ctx, (key+1)%length, next)
			}
			_, err := get(c, t.Context(), 0, next)
			require.ErrorIs(t, err, ErrLoadCycle)
		}
	})
	eachWay(t, func(t *testing.T, get way) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 10}), time.Now()
		together(2, func(key int) {
			_, err := get(c, t.Context(), key, func(ctx context.Context, _ int) (int, error) {
				time.Sleep(time.Second)
				return get(c, ctx, 1-key, new(database).load)
			})
			assert.ErrorIs(t, err, ErrLoadCycle, "a cycle across independent callers")
		})
		assert.Equal(t, time.Second, time.Since(began))
	})
}

func TestL4ASlowLoadDelaysNoOtherKey(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 10}), time.Now()
		setHashMask(c, 0)
		slow := ask(func() (int, error) { return get(c, t.Context(), 0, (&database{delay: time.Second}).load) })
		_, err := get(c, t.Context(), 1, new(database).load)
		require.NoError(t, err)
		assert.Zero(t, time.Since(began))
		<-slow
	})
}

func TestL6LoadsQueueBeyondMaxLoads(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, MaxLoads: 2, LoadTimeout: 2 * time.Second})
		db, began := &database{delay: time.Second}, time.Now()
		together(10, func(key int) {
			_, err := get(c, t.Context(), key, db.load)
			assert.NoError(t, err)
		})
		assert.Equal(t, 5*time.Second, time.Since(began))
	})
}

func TestL6AQueuedLoadThatNoOneWaitsForIsDropped(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, MaxLoads: 1, StaleWhileRevalidate: time.Hour})
		db := &database{delay: time.Second}
		fill(t, c, 3, 4, Options{ExpiresAt: time.Now()})
		within := func(key int, d time.Duration) <-chan reply {
			return ask(func() (int, error) { return get(c, withTimeout(t, d), key, db.load) })
		}
		within(0, time.Hour)
		within(1, time.Millisecond)
		within(2, time.Millisecond)
		within(3, time.Hour) // served stale, so no one waits for its reload
		require.NoError(t, (<-within(2, time.Hour)).err)
		pass(time.Minute)
		assert.EqualValues(t, 2, db.queries.Load())
		require.NoError(t, c.checkInvariants())
	})
}

func TestL6NestedLoadsDoNotDeadlock(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 100, MaxLoads: 1}), time.Now()
		db := &database{row: 1}
		outer := ask(func() (int, error) {
			return get(c, t.Context(), 0, func(ctx context.Context, _ int) (int, error) {
				time.Sleep(time.Second)
				fresh, _ := get(c, ctx, 1, db.load)
				queued, err := get(c, ctx, 2, db.load)
				return fresh + queued, err
			})
		})
		inner := ask(func() (int, error) { return get(c, t.Context(), 2, db.load) })
		assert.Equal(t, []reply{{value: 2}, {value: 1}}, []reply{<-outer, <-inner})
		assert.Equal(t, time.Second, time.Since(began))
		assert.Zero(t, c.Stats().Loading)
	})
}

func TestObserversSeeMissesAndLoads(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, DisableStats: true})
		var misses, loads []string
		c.Observe(Observer[int]{Miss: func(key int) { misses = append(misses, fmt.Sprint(key)) }})
		stop := c.Observe(Observer[int]{Load: func(keys []int, took time.Duration, err error) {
			loads = append(loads, fmt.Sprint(keys, took, err))
		}})
		c.Get(0)
		_, _ = get(c, t.Context(), 1, (&database{err: errDown, delay: time.Second}).load)
		stop()
		for range 2 {
			_, _ = get(c, t.Context(), 2, new(database).load)
		}
		assert.Equal(t, []string{"0", "1", "2"}, misses)
		assert.Equal(t, []string{"[1] 1s the database is down"}, loads)
		assert.Equal(t, Stats{Loads: 2, LoadErrors: 1, LoadTime: time.Second, Entries: 1}, c.Stats())
	})
}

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

func TestF4BatchesShareTheirFlights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 1000, NegativeTTL: time.Hour, Shards: 8}), time.Now()
		var asked [100]atomic.Int64
		load := func(_ context.Context, keys []int) (map[int]int, error) {
			time.Sleep(time.Second)
			values := map[int]int{-1: -1}
			for _, key := range keys {
				if asked[key].Add(1); key%10 != 0 {
					values[key] = key
				}
			}
			clear(keys)
			return values, nil
		}
		together(20, func(i int) {
			keys := rand.New(rand.NewPCG(1, uint64(i))).Perm(100)
			if i%2 == 0 {
				_, _ = c.GetOrLoad(t.Context(), 1, func(ctx context.Context, key int) (int, error) {
					values, err := load(ctx, []int{key})
					return values[key], err
				})
				return
			}
			values, err := c.GetOrLoadMany(t.Context(), append(keys, keys...), load)
			assert.NoError(t, err)
			assert.Len(t, values, 90)
		})
		for key := range asked {
			assert.EqualValues(t, 1, asked[key].Load(), key)
		}
		values, err := c.GetOrLoadMany(t.Context(), nil, load)
		require.NoError(t, err)
		assert.Empty(t, values)
		assert.Equal(t, time.Second, time.Since(began))
		assert.Equal(t, 90, c.Len())
	})
}

func TestF4AFailedBatchReturnsWhatItHas(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour})
	fill(t, c, 1, 2, Options{})
	values, err := c.GetOrLoadMany(t.Context(), []int{1, 2, 3}, func(_ context.Context, keys []int) (map[int]int, error) {
		assert.Equal(t, []int{2, 3}, keys)
		return map[int]int{2: 2}, errDown
	})
	require.ErrorIs(t, err, errDown)
	assert.Equal(t, map[int]int{1: 1, 2: 2}, values)
	assert.Zero(t, c.Stats().Negatives)
}

func TestF4AKeyOfABatchCanFailAlone(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour})
	entries, err := c.GetOrLoadManyWith(t.Context(), []int{1, 2, 3}, func(context.Context, []int) (map[int]Loaded[int], error) {
		return map[int]Loaded[int]{1: {Value: 1}, 2: {Err: errDown}, 3: {Err: ErrNotFound, Options: Options{Tags: []string{"t"}}}}, nil
	})
	require.ErrorIs(t, err, errDown)
	assert.Equal(t, map[int]Entry[int, int]{1: {Key: 1, Value: 1}}, entries)
	assert.Equal(t, 1, c.Stats().Negatives)
	c.InvalidateTag("t")
	assert.Zero(t, c.Stats().Negatives)
}

func TestWarm(t *testing.T) {
	upTo := func(n int) []int { return rand.New(rand.NewPCG(1, 1)).Perm(n) }
	inBubble(t, "in paced batches", func(t *testing.T) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 1000}), time.Now()
		var progress []int
		cfg := WarmConfig{BatchSize: 10, Concurrency: 2, Progress: func(done int) { progress = append(progress, done) }}
		require.NoError(t, c.Warm(t.Context(), slices.Values(upTo(45)), bulkOf((&database{delay: time.Second}).load), cfg))
		assert.Equal(t, []int{10, 20, 30, 40, 45}, progress)
		assert.Equal(t, 25*time.Second, time.Since(began))
		assert.Equal(t, 45, c.Len())
	})
	inBubble(t, "until an error", func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 1000}), &database{err: errDown}
		require.ErrorIs(t, c.Warm(t.Context(), slices.Values(upTo(100)), bulkOf(db.load), WarmConfig{BatchSize: 1}), errDown)
		assert.EqualValues(t, 4, db.queries.Load())
		assert.ErrorContains(t, c.Warm(t.Context(), nil, bulkOf(db.load), WarmConfig{BatchSize: -1}), "BatchSize")
	})
	inBubble(t, "past a panic", func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 1000, Guard: func(int) bool { panic("boom") }})
		assert.ErrorContains(t, c.Warm(t.Context(), slices.Values(upTo(1)), bulkOf(new(database).load), WarmConfig{}), "boom")
	})
}

func TestF5CacheAndStoreAgree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		for round := range uint64(200) {
			var store atomic.Int64
			c.Delete(0)
			together(6, func(i int) {
				random := rand.New(rand.NewPCG(round, uint64(i)))
				dawdle := func() { time.Sleep(time.Duration(random.IntN(10))) }
				if dawdle(); i%2 == 0 {
					_, _ = c.Refresh(t.Context(), 0, func(context.Context, int) (int, error) { defer dawdle(); return int(store.Load()), nil })
					return
				}
				assert.NoError(t, c.WriteThrough(t.Context(), 0, i, func(_ context.Context, _, value int) error {
					dawdle()
					store.Store(int64(value))
					dawdle()
					return nil
				}))
			})
			require.EqualValues(t, store.Load(), valueOf(c, 0), "round %d", round)
		}
		require.NoError(t, c.checkInvariants())
	})
}

func TestF5AnUncertainSaveLeavesTheKeyAbsent(t *testing.T) {
	for name, during := range map[string]func(c *Cache[int, int]) error{
		"Delete":        func(c *Cache[int, int]) error { c.Delete(0); return nil },
		"Set":           func(c *Cache[int, int]) error { return c.Set(0, 2) },
		"Clear":         func(c *Cache[int, int]) error { c.Clear(); return nil },
		"InvalidateTag": func(c *Cache[int, int]) error { c.InvalidateTag("new"); return nil },
		"failure":       func(*Cache[int, int]) error { return errDown },
		"Goexit":        func(*Cache[int, int]) error { runtime.Goexit(); return nil },
	} {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		fill(t, c, 0, 1, Options{Pinned: true})
		var writer sync.WaitGroup
		writer.Go(func() {
			err := c.WriteThroughWith(t.Context(), 0, 1, Options{Tags: []string{"new"}}, func(context.Context, int, int) error { return during(c) })
			assert.Equal(t, name == "failure", err != nil, name)
		})
		writer.Wait()
		assert.False(t, has(c, 0), name)
		require.NoError(t, c.checkInvariants())
	}
}

func TestF5ASlowSaveDelaysOnlyItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 10}), time.Now()
		save := func(_ context.Context, _, seconds int) error {
			time.Sleep(time.Duration(seconds) * time.Second)
			return nil
		}
		slow := ask(func() (int, error) { return 0, c.WriteThrough(t.Context(), 0, 60, save) })
		require.NoError(t, c.WriteThrough(t.Context(), 1, 0, save))
		assert.Zero(t, time.Since(began))
		require.ErrorIs(t, c.WriteThrough(withTimeout(t, time.Second), 0, 0, save), context.DeadlineExceeded)
		<-slow
		assert.Equal(t, 60, valueOf(c, 0))
	})
}
