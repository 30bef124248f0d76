package defter

import (
	"context"
	"fmt"
	"runtime"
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

func TestL5AbsentKeysCannotFlushRealOnes(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		c := mustNew(t, Config[int, int]{MaxEntries: 2000, Policy: policy, TTL: time.Hour, NegativeTTL: time.Hour, ErrorBackoff: time.Hour})
		fill(t, c, -1000, 0, Options{})
		flood := scaled(50_000)
		if policy == Adaptive {
			flood = scaled(1_000_000)
		}
		together(4, func(worker int) {
			failure := []error{nil, errDown}[worker%2]
			keys := make([]int, 100)
			for first := worker * len(keys); first < flood; first += 4 * len(keys) {
				for i := range keys {
					keys[i] = first + i
				}
				_, _ = c.GetOrLoadMany(t.Context(), keys, func(context.Context, []int) (map[int]int, error) { return nil, failure })
				assert.LessOrEqual(t, c.Stats().Negatives, 200)
			}
		})
		assert.Equal(t, 1000, c.Len())
		assert.InDelta(t, 200, c.Stats().Negatives, 4)
		require.NoError(t, c.checkInvariants())
	})
}

func TestL5ANegativeEntry(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 20, NegativeTTL: time.Minute})
		db := &database{err: fmt.Errorf("no row: %w", ErrNotFound)}
		fill(t, c, 1, 21, Options{})
		for _, wait := range []time.Duration{0, time.Minute - 1, 1} {
			time.Sleep(wait)
			_, err := get(c, t.Context(), 0, db.load)
			require.ErrorIs(t, err, ErrNotFound)
		}
		assert.Equal(t, Stats{Misses: 2, NegativeHits: 1, Loads: 2, Evictions: 1, Entries: 19, Negatives: 1}, c.Stats())

		require.NoError(t, c.Set(0, 5))
		value, err := get(c, t.Context(), 0, db.load)
		assert.Equal(t, reply{value: 5}, reply{value, err})
		assert.Zero(t, c.Stats().Negatives)
	})
}

func TestL5ATinyCacheLendsOnlyFreeRoom(t *testing.T) {
	c, db := mustNew(t, Config[int, int]{MaxEntries: 9, NegativeTTL: time.Hour}), &database{err: ErrNotFound}
	for values := range 10 {
		fill(t, c, 0, values, Options{})
		for key := 100; key < 120; key++ {
			_, _ = c.GetOrLoad(t.Context(), key, db.load)
		}
		s := c.Stats()
		assert.Equal(t, []int{values, 9 - values, 0}, []int{s.Entries, s.Negatives, int(s.Evictions)})
	}
}

func TestL6ErrorBackoff(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{
			MaxEntries: 100, ErrorBackoff: 2 * time.Second,
			RefreshBefore: time.Minute, StaleWhileRevalidate: time.Minute, StaleIfError: time.Hour,
		})
		const cold, due, revalidating, fallback = 0, 1, 2, 3
		fill(t, c, due, due+1, Options{TTL: 90 * time.Second})
		time.Sleep(time.Minute)
		fill(t, c, revalidating, revalidating+1, Options{ExpiresAt: time.Now()})
		fill(t, c, fallback, fallback+1, Options{ExpiresAt: time.Now().Add(-10 * time.Minute)})
		for key, want := range []reply{cold: {err: errDown}, {value: due}, {value: revalidating}, {value: fallback}} {
			db := &database{err: errDown}
			for range 1001 {
				require.LessOrEqual(t, db.queries.Load(), int64(1))
				value, err := get(c, t.Context(), key, db.load)
				require.Equal(t, want, reply{value, err})
				pass(2 * time.Millisecond)
			}
			assert.EqualValues(t, 2, db.queries.Load(), "key %d is tried again afterwards", key)
		}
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

func TestGuardTurnsAwayKeysThatCannotExist(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour, Guard: func(key int) bool { return key > 0 }})
		db := new(database)
		_, err := get(c, t.Context(), 0, db.load)
		require.ErrorIs(t, err, ErrNotFound)
		_, err = get(c, t.Context(), 1, db.load)
		require.NoError(t, err)
		assert.EqualValues(t, 1, db.queries.Load())
		assert.Zero(t, c.Stats().Negatives)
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
