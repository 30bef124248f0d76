package lru_test

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/compat/lru"
)

// bench/compat compares every method with the original. These cover what that cannot. They keep to
// two types of cache, since each is compiled anew.

func Example() {
	c, err := lru.NewWithEvict(2, func(key string, _ int) { fmt.Println("evicted", key) })
	if err != nil {
		panic(err)
	}
	c.Add("tea", 4)
	c.Add("rice", 2)
	c.Get("tea")
	c.Add("salt", 1)
	fmt.Println(c.Keys())
	// Output:
	// evicted rice
	// [tea salt]
}

func TestOneRacerAddsEachKey(t *testing.T) {
	const keys = 5000
	c, err := lru.New[any, int](keys)
	require.NoError(t, err)
	var added atomic.Int64
	var wg sync.WaitGroup
	for racer := range 4 {
		wg.Go(func() {
			for key := range keys {
				if found, _ := c.ContainsOrAdd(key, racer); !found {
					added.Add(1)
				}
			}
		})
	}
	wg.Wait()
	require.EqualValues(t, keys, added.Load())
}

func TestEveryValueLeavesOnceUnderRaces(t *testing.T) {
	const racers, each = 4, 3000
	var left [racers * each]atomic.Int32
	var c *lru.Cache[any, int]
	c, err := lru.NewWithEvict(8, func(key any, _ int) {
		left[key.(int)].Add(1)
		assert.False(t, c.Contains(key))
	})
	require.NoError(t, err)
	var wg sync.WaitGroup
	for racer := range racers {
		wg.Go(func() {
			for key := racer * each; key < (racer+1)*each; key++ {
				c.Add(key, key)
				switch key % 16 {
				case 0:
					c.Resize(key % 9)
				case 1:
					c.RemoveOldest()
				case 2:
					c.Purge()
				case 3:
					assert.LessOrEqual(t, len(c.Keys()), 8)
				default:
					c.Get(key - 1)
				}
			}
		})
	}
	wg.Wait()
	c.Purge()
	for key := range left {
		require.EqualValues(t, 1, left[key].Load(), "key %d", key)
	}
}

func TestEvictedNaNsAreForgotten(t *testing.T) {
	var left []int
	c, err := lru.NewWithEvict(2, func(key any, value int) {
		assert.True(t, math.IsNaN(key.(float64)))
		left = append(left, value)
	})
	require.NoError(t, err)
	for value := range 4 {
		c.Add(math.NaN(), value)
	}
	require.Equal(t, []int{2, 3}, c.Values())
	c.Purge()
	c.Purge()
	require.ElementsMatch(t, []int{0, 1, 2, 3}, left)
}

func TestPanicsLeaveTheCacheUsable(t *testing.T) {
	c, err := lru.NewWithEvict(1, func(any, int) { panic("callback") })
	require.NoError(t, err)
	c.Add("a", 1)
	require.PanicsWithValue(t, "callback", func() { c.Add("b", 2) })
	require.Panics(t, func() { c.Add([]int{}, 3) })
	require.Equal(t, []any{"b"}, c.Keys())
}

func TestMonitoring(t *testing.T) {
	c, err := lru.New[string, int](1)
	require.NoError(t, err)
	var missed []string
	c.Observe(defter.Observer[string]{})
	stop := c.Observe(defter.Observer[string]{Miss: func(key string) {
		missed = append(missed, key)
		c.Add(key, 0)
	}})
	c.Get("a")
	c.Get("a")
	c.Get("b")
	c.Peek("not counted")
	stop()
	c.Get("c")
	require.Equal(t, []string{"a", "b"}, missed)
	require.Equal(t, defter.Stats{Hits: 1, Misses: 3, Evictions: 1, Entries: 1}, c.Stats())

	c.Resize(0)
	c.Add("d", 0)
	c.Resize(9)
	require.EqualValues(t, 3, c.Stats().Evictions)
	require.Equal(t, 9, c.Config().MaxEntries)
}

func TestALookupLeavesItsKeyOnTheStack(t *testing.T) {
	c, err := lru.New[string, int](1)
	require.NoError(t, err)
	key := []byte("first")
	assert.Zero(t, testing.AllocsPerRun(10, func() { c.Get(string(key)) }))

	var missed []string
	c.Observe(defter.Observer[string]{Miss: func(key string) { missed = append(missed, key) }})
	for _, first := range []byte("ab") {
		key[0] = first
		c.Get(string(key))
	}
	assert.Equal(t, []string{"airst", "birst"}, missed)
}
