package defter

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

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

// The writer replaces keys in a small table, so that a new key often takes the place of one with a
// similar hash. Readers wait for the key that comes next.
func TestS1AKeyThatWasFoundIsFoundAgain(t *testing.T) {
	const held = 16
	oversubscribe(t)
	c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, Shards: 1})
	var coming atomic.Int64
	write := func(key int) error {
		coming.Store(int64(key))
		c.Delete(key - held)
		return c.Set(key, key)
	}
	read := func(int) error {
		key := int(coming.Load())
		_, found := c.Get(key)
		_, again := c.Get(key)
		if found && !again && int(coming.Load()) < key+held {
			return fmt.Errorf("key %d was a hit, and then a miss", key)
		}
		return nil
	}
	raceFor(t, 500*time.Millisecond, write, read, read, read)
}

// All and Save go in the order of the hashes, so keys that are written back arrive one segment at a time.
func TestS1KeysMayArriveInTheOrderOfAll(t *testing.T) {
	const n = 10_000
	for name, refill := range map[string]func(t *testing.T, c *Cache[int, int]){
		"Restore after Clear": func(t *testing.T, c *Cache[int, int]) {
			data := saved(t, c)
			c.Clear()
			require.NoError(t, c.Restore(data))
		},
		"Set after Clear": func(t *testing.T, c *Cache[int, int]) {
			var keys []int
			for key := range c.All() {
				keys = append(keys, key)
			}
			c.Clear()
			for _, key := range keys {
				fill(t, c, key, key+1, Options{})
			}
		},
		"Set after Delete": func(t *testing.T, c *Cache[int, int]) {
			for key := range c.All() {
				if c.Len() > n/15 {
					c.Delete(key)
				}
			}
			fill(t, c, 0, n, Options{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 1 << 20, Shards: 1})
			fill(t, c, 0, n, Options{})
			refill(t, c)
			require.NoError(t, c.checkInvariants())
			assert.Equal(t, n, c.Len())
			for key := range n {
				require.True(t, has(c, key), key)
			}
		})
	}
}
