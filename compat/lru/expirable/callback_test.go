package expirable_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/defter/defter/compat/lru/expirable"
)

func TestCallbacksNeverOverlapAndEndBeforeTheirCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		var heard [40]atomic.Bool
		c := expirable.NewLRU(0, func(key, _ int) {
			assert.EqualValues(t, 1, running.Add(1))
			time.Sleep(time.Millisecond)
			heard[key].Store(true)
			running.Add(-1)
		}, 5*time.Millisecond)
		for key := range heard {
			c.Add(key, 0)
		}
		var wg sync.WaitGroup
		for key := range len(heard) / 2 { // the others expire meanwhile
			wg.Go(func() {
				assert.True(t, c.Remove(key))
				assert.True(t, heard[key].Load())
			})
		}
		wg.Wait()
		sleep(time.Second)
		assert.True(t, heard[len(heard)-1].Load())
	})
}

func TestAddReturnsAfterTheCallbackForItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard atomic.Bool
		c := expirable.NewLRU(0, func(string, int) {
			time.Sleep(time.Second)
			heard.Store(true)
		}, 0)
		c.Add("tea", 1)
		go c.Remove("tea")
		synctest.Wait()
		c.Add("tea", 2)
		assert.True(t, heard.Load())
		sleep(time.Second)
	})
}

func TestCallbacksThatCallbacksCauseComeAfterThem(t *testing.T) {
	var c *expirable.LRU[int, int]
	var deeply func(depth int, fn func())
	deeply = func(depth int, fn func()) {
		if depth == 0 {
			fn()
		} else {
			deeply(depth-1, fn)
		}
	}
	var ended []int
	c = expirable.NewLRU(0, func(key, _ int) {
		deeply(200, func() { c.Remove(key + 1) })
		ended = append(ended, key)
	}, 0)
	for key := range 3 {
		c.Add(key, 0)
	}
	c.Remove(0)
	assert.Equal(t, []int{0, 1, 2}, ended)
}

func TestCallbacksOfTwoCachesMayUseEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var caches [2]*expirable.LRU[string, int]
		var heard atomic.Int32
		for i := range caches {
			caches[i] = expirable.NewLRU(0, func(string, int) {
				time.Sleep(time.Second)
				caches[1-i].Remove("second")
				heard.Add(1)
			}, 0)
			caches[i].Add("first", 0)
			caches[i].Add("second", 0)
		}
		go caches[0].Remove("first")
		go caches[1].Remove("first")
		sleep(time.Minute)
		assert.EqualValues(t, 4, heard.Load())
	})
}

func TestCallbackThatDoesNotReturnStopsNoOther(t *testing.T) {
	for _, exit := range []func(){func() { panic("callback") }, runtime.Goexit} {
		synctest.Test(t, func(t *testing.T) {
			var c *expirable.LRU[int, int]
			var heard []int
			c = expirable.NewLRU(0, func(key, _ int) {
				if key == 0 {
					c.Remove(1)
					exit()
				}
				heard = append(heard, key)
			}, 0)
			for key := range 3 {
				c.Add(key, 0)
			}
			go func() {
				defer func() { _ = recover() }()
				c.Remove(0)
			}()
			synctest.Wait()
			c.Remove(2)
			assert.Equal(t, []int{1, 2}, heard)
		})
	}
}
