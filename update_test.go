package defter

import (
	"context"
	"maps"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestS1UpdatesAreNeverLost(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 10})
	setHashMask(c, 0)
	together(8, func(i int) {
		for range 500 {
			_, err := c.Update(i%2, func(n int, _ bool) (int, bool) { runtime.Gosched(); return n + 1, true })
			assert.NoError(t, err)
		}
	})
	assert.Equal(t, map[int]int{0: 2000, 1: 2000}, maps.Collect(c.All()))
}

func TestS1OneSetIfAbsentWins(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, Size: func(int, int) int64 { runtime.Gosched(); return 0 }})
	var stored atomic.Int64
	together(8, func(i int) {
		for key := range 500 {
			actual, loaded, err := c.SetIfAbsent(key, i)
			if assert.NoError(t, err); !loaded {
				stored.Add(1)
			}
			assert.Equal(t, valueOf(c, key), actual)
		}
	})
	assert.EqualValues(t, 500, stored.Load())
}

// mostTries is how often Update and DeleteFunc may call their function for one key.
const mostTries = 20

func increment(c *Cache[int, int]) {
	_, _ = c.Update(0, func(old int, _ bool) (int, bool) { return old + 1, true })
}

// rivalWrites each change key 0.
var rivalWrites = map[string]func(c *Cache[int, int], n int){
	"Set":    func(c *Cache[int, int], n int) { _ = c.Set(0, n) },
	"Update": func(c *Cache[int, int], _ int) { increment(c) },
	"Touch":  func(c *Cache[int, int], _ int) { c.Touch(0, time.Hour) },
	"Delete and SetIfAbsent": func(c *Cache[int, int], n int) {
		c.Delete(0)
		_, _, _ = c.SetIfAbsent(0, n)
	},
	"Refresh": func(c *Cache[int, int], n int) { _, _ = c.Refresh(context.Background(), 0, (&database{row: n}).load) },
	"WriteThrough": func(c *Cache[int, int], n int) {
		_ = c.WriteThrough(context.Background(), 0, n, func(context.Context, int, int) error { return nil })
	},
}

// slowCalls each decide about key 0 with a function that calls think.
var slowCalls = map[string]func(c *Cache[int, int], think func()){
	"Update": func(c *Cache[int, int], think func()) {
		_, _ = c.Update(0, func(old int, _ bool) (int, bool) {
			think()
			return old + 1000, true
		})
	},
	"DeleteFunc": func(c *Cache[int, int], think func()) {
		c.DeleteFunc(func(key, _ int) bool {
			if key == 0 {
				think()
			}
			return key == 0
		})
	},
}

// contend runs a call whose function takes 5 ms, while another goroutine writes every 1 ms. It returns
// how often each did.
func contend(c *Cache[int, int], slow func(*Cache[int, int], func()), write func(*Cache[int, int], int)) (tries, writes int) {
	var done atomic.Bool
	var rival sync.WaitGroup
	rival.Go(func() {
		for ; writes < 1000 && !done.Load(); writes++ {
			time.Sleep(time.Millisecond)
			write(c, writes+1)
		}
	})
	slow(c, func() {
		tries++
		time.Sleep(5*time.Millisecond + time.Microsecond)
	})
	done.Store(true)
	rival.Wait()
	return tries, writes
}

func TestS1ASlowFunctionIsNotStarved(t *testing.T) {
	for name, slow := range slowCalls {
		for rival, write := range rivalWrites {
			inBubble(t, name+" beside "+rival, func(t *testing.T) {
				c := mustNew(t, Config[int, int]{MaxEntries: 10})
				fill(t, c, 0, 1, Options{})
				tries, _ := contend(c, slow, write)
				assert.LessOrEqual(t, tries, mostTries)
				require.NoError(t, c.checkInvariants())
			})
		}
	}
}

func TestS1ASlowUpdateLosesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		var writes atomic.Int64
		together(3, func(int) {
			tries, n := contend(c, slowCalls["Update"], rivalWrites["Update"])
			assert.LessOrEqual(t, tries, mostTries)
			writes.Add(int64(n))
		})
		assert.EqualValues(t, 3000+writes.Load(), valueOf(c, 0))
	})
}

func TestS1ASlowFunctionDelaysNoReaderAndNoOtherKey(t *testing.T) {
	for name, slow := range slowCalls {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, Shards: 1, Policy: LRU})
			fill(t, c, 0, 1, Options{})
			contend(c, func(c *Cache[int, int], think func()) {
				slow(c, func() {
					began := time.Now()
					together(1, func(int) {
						c.Get(0)
						assert.NoError(t, c.Set(1, 1))
					})
					assert.Zero(t, time.Since(began))
					think()
				})
			}, rivalWrites["Set"])
		})
	}
}

// The function writes its key on every try, past those in which other writers are made to wait.
func TestS1AFunctionMayWriteItsOwnKey(t *testing.T) {
	for name, slow := range slowCalls {
		for own, write := range rivalWrites {
			inBubble(t, name+" calls "+own, func(t *testing.T) {
				c, tries := mustNew(t, Config[int, int]{MaxEntries: 10}), 0
				fill(t, c, 0, 1, Options{})
				slow(c, func() {
					tries++
					if tries <= 2*mostTries {
						write(c, tries)
					}
				})
				if name == "Update" && own != "Touch" {
					assert.Equal(t, 1000+2*mostTries, valueOf(c, 0), "a write was lost")
				}
				require.NoError(t, c.checkInvariants())
			})
		}
	}
}

func TestS1AFunctionThatPanicsHoldsUpNoWriter(t *testing.T) {
	for name, slow := range slowCalls {
		inBubble(t, name, func(t *testing.T) {
			for last := 1; last <= mostTries; last++ {
				c, tries := mustNew(t, Config[int, int]{MaxEntries: 10}), 0
				fill(t, c, 0, 1, Options{})
				contend(c, func(c *Cache[int, int], think func()) {
					defer func() { _ = recover() }()
					slow(c, func() {
						think()
						tries++
						if tries == last {
							panic("boom")
						}
					})
				}, rivalWrites["Set"])
				began := time.Now()
				fill(t, c, 0, 1, Options{})
				require.Zero(t, time.Since(began))
				require.NoError(t, c.checkInvariants())
			}
		})
	}
}

// The tests of promise S8: Update and DeleteIf are atomic.

func equalTo(want int) func(int) bool { return func(value int) bool { return value == want } }

func TestS8DeleteIfRemovesOnlyALiveMatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const live, stale, negative, absent = 1, 2, 3, 4
		var causes []Cause
		c := mustNew(t, Config[int, int]{
			MaxEntries: 100, StaleIfError: time.Hour, NegativeTTL: time.Hour,
			OnRemove: func(_, _ int, cause Cause) { causes = append(causes, cause) },
		})
		fill(t, c, live, live+1, Options{Pinned: true})
		fill(t, c, stale, stale+1, Options{ExpiresAt: time.Now()})
		_, _ = c.GetOrLoad(t.Context(), negative, (&database{err: ErrNotFound}).load)
		before := c.Stats()

		for key := live; key <= absent; key++ {
			value, deleted := c.DeleteIf(key, func(value int) bool {
				assert.Equal(t, live, value, "only a live value is matched")
				return false
			})
			assert.False(t, deleted)
			assert.Zero(t, value)
		}
		assert.Equal(t, before, c.Stats())

		value, deleted := c.DeleteIf(live, equalTo(live))
		assert.True(t, deleted)
		assert.Equal(t, live, value)
		assert.False(t, has(c, live))
		assert.Equal(t, []Cause{Deleted}, causes)
		require.NoError(t, c.checkInvariants())
	})
}

func TestS8DeleteIfSparesAValueWrittenWhileItMatched(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 10})
	require.NoError(t, c.Set(0, 1))
	var matched []int
	_, deleted := c.DeleteIf(0, func(value int) bool {
		matched = append(matched, value)
		require.NoError(t, c.Set(0, 2))
		return value == 1
	})
	assert.False(t, deleted)
	assert.Equal(t, []int{1, 2}, matched)
	assert.Equal(t, 2, valueOf(c, 0))
}

func TestS8DeleteIfDoesNotReturnAValueThatLeftWhileItMatched(t *testing.T) {
	for name, leave := range map[string]func(c *Cache[int, int]){
		"deleted": func(c *Cache[int, int]) { c.Delete(0) },
		"cleared": (*Cache[int, int]).Clear,
		"expired": func(*Cache[int, int]) { time.Sleep(time.Second) },
		"evicted": func(c *Cache[int, int]) { _ = c.Set(1, 1) },
	} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 1, TTL: time.Second, StaleIfError: time.Hour})
			fill(t, c, 0, 1, Options{})
			_, deleted := c.DeleteIf(0, func(int) bool { leave(c); return true })
			assert.False(t, deleted)
		})
	}
}

func TestS8WhatUpdateAddsIsTakenExactlyOnce(t *testing.T) {
	const workers = 8
	c, rounds := mustNew(t, Config[int, int]{MaxEntries: 10}), scaled(2000)
	var taken atomic.Int64
	together(workers, func(int) {
		for range rounds {
			_, err := c.Update(0, func(n int, _ bool) (int, bool) { runtime.Gosched(); return n + 1, true })
			assert.NoError(t, err)
			n, _ := c.DeleteIf(0, func(n int) bool { runtime.Gosched(); return n >= 3 })
			taken.Add(int64(n))
		}
	})
	assert.Positive(t, taken.Load())
	assert.Equal(t, workers*rounds, int(taken.Load())+valueOf(c, 0))
	require.NoError(t, c.checkInvariants())
}

func TestS8FiftyCallersReplaceABadTokenWithOneLoad(t *testing.T) {
	const bad, good = 1, 2
	bothModes(t, func(t *testing.T) {
		eachWay(t, func(t *testing.T, get way) {
			c, db := mustNew(t, Config[int, int]{MaxEntries: 10}), &database{row: good, delay: 20 * time.Millisecond}
			require.NoError(t, c.Set(0, bad))
			together(50, func(i int) {
				time.Sleep(time.Duration(i) * time.Millisecond)
				c.DeleteIf(0, equalTo(bad))
				value, err := get(c, t.Context(), 0, db.load)
				assert.Equal(t, reply{value: good}, reply{value, err})
			})
			assert.EqualValues(t, 1, db.queries.Load())
		})
	})
}

func TestS8OnlyAMatchSupersedesALoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10}), &database{row: 7, delay: time.Second}
		for key, matches := range []bool{false, true} {
			fill(t, c, key, key+1, Options{})
			refresh := ask(func() (int, error) { return c.Refresh(t.Context(), key, db.load) })
			c.DeleteIf(key, func(int) bool { return matches })
			assert.Equal(t, reply{value: 7}, <-refresh)
		}
		assert.Equal(t, 7, valueOf(c, 0))
		assert.False(t, has(c, 1))
	})
}

func TestS8APanicInMatchChangesNothing(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 10})
	fill(t, c, 0, 1, Options{})
	assert.PanicsWithValue(t, "boom", func() { c.DeleteIf(0, func(int) bool { panic("boom") }) })
	assert.True(t, has(c, 0))
	require.NoError(t, c.checkInvariants())
}
