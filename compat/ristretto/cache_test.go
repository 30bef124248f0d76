package ristretto_test

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/compat/ristretto"
)

// bench/compat compares the drop-in with the original. These tests are of what that cannot reach.

func newCache[K ristretto.Key, V any](t *testing.T, config ristretto.Config[K, V]) *ristretto.Cache[K, V] {
	t.Helper()
	config.NumCounters, config.BufferItems, config.IgnoreInternalCost = 1, 1, true
	c, err := ristretto.NewCache(&config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestAByteKeyMayBeReused(t *testing.T) {
	for _, length := range []int{1, 20, 500} {
		c := newCache(t, ristretto.Config[[]byte, int]{MaxCost: 10})
		var missed string
		c.Observe(defter.Observer[string]{Miss: func(key string) { missed = key }})
		text := strings.Repeat("a", length)
		key := []byte(text)
		c.Get(key)
		c.Set(key, 1, 1)
		key[0] = 'b'
		equal(t, "the observer's key", missed, text)
		value, _ := c.Get([]byte(text))
		equal(t, "the value", value, 1)
	}
}

func TestAHitAllocatesNothing(t *testing.T) {
	hitsFreely(t, []byte("a key"))
	hitsFreely(t, "a key")
	hitsFreely(t, int32(-1000))
	hitsFreely(t, uint64(1000))
}

func hitsFreely[K ristretto.Key](t *testing.T, key K) {
	c := newCache(t, ristretto.Config[K, string]{MaxCost: 10, Metrics: true})
	c.Set(key, "value", 1)
	equal(t, "allocations", testing.AllocsPerRun(100, func() { c.Get(key) }), 0)
	equal(t, "the hit ratio", c.Metrics.Ratio(), 1)
}

func TestObserversGetIntegersInDecimal(t *testing.T) {
	c := newCache(t, ristretto.Config[int32, int]{MaxCost: 10})
	var missed []string
	stop := c.Observe(defter.Observer[string]{Miss: func(key string) { missed = append(missed, key) }})
	c.Get(-7)
	stop()
	c.Get(8)
	equal(t, "misses", strings.Join(missed, " "), "-7")
	equal(t, "the cap", c.Config().MaxWeight, 10)
}

// Badger frees a block in OnExit, and frees it itself if Set returns false.
func TestEachValueThatSetTakesExitsOnce(t *testing.T) {
	const writers, writes = 4, 2000
	for _, shouldUpdate := range []func(cur, prev int) bool{nil, func(cur, prev int) bool { return (cur+prev)%3 != 0 }} {
		var owed [writers * writes]atomic.Int32
		reports := 0 // needs no lock
		report := func(*ristretto.Item[int]) { reports++ }
		c := newCache(t, ristretto.Config[string, int]{
			MaxCost: 50, Metrics: true, ShouldUpdate: shouldUpdate, OnEvict: report, OnReject: report,
			OnExit: func(value int) { owed[value].Add(-1) },
		})
		var wg sync.WaitGroup
		for w := range writers {
			wg.Go(func() {
				for i := range writes {
					key, value := strconv.Itoa(i*7%40), w*writes+i
					if c.Set(key, value, []int64{0, 1, 3, 9, 51, 2, 2}[i%7]) {
						owed[value].Add(1)
					}
					if i%11 == 0 {
						c.Del(key)
					}
					if w == 0 && i == writes-10 {
						c.Close()
					}
				}
			})
		}
		wg.Wait()
		c.Wait()
		for value := range owed {
			equal(t, "exits owed", owed[value].Load(), 0)
		}
		equal(t, "some were reported", reports > 0, true)
	}
}

func TestShouldUpdateIsAtomic(t *testing.T) {
	var c *ristretto.Cache[int, int]
	var asked []int
	c = newCache(t, ristretto.Config[int, int]{MaxCost: 10, ShouldUpdate: func(cur, prev int) bool {
		if cur == 2 {
			asked = append(asked, prev)
			c.Set(0, 3, 1)
		}
		return cur > prev
	}})
	c.Set(0, 1, 1)
	c.Set(0, 2, 1)
	value, _ := c.Get(0)
	equal(t, "the value", value, 3)
	equal(t, "asked about 1 and then 3", slices.Equal(asked, []int{1, 3}), true)
}

func TestASlowCallbackDoesNotProlongAnUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, ristretto.Config[int, int]{
			MaxCost:      10,
			ShouldUpdate: func(int, int) bool { return true },
			OnExit:       func(int) { time.Sleep(time.Minute) },
		})
		c.Set(0, 1, 1)
		go c.SetWithTTL(0, 2, 1, time.Second)
		time.Sleep(time.Second)
		_, ok := c.Get(0)
		equal(t, "found at its deadline", ok, false)
		time.Sleep(time.Hour)
		equal(t, "the remaining cost", c.RemainingCost(), 10)
	})
}

func TestOnEvictMayUseTheCache(t *testing.T) {
	var c *ristretto.Cache[int, int]
	evicted := 0
	c = newCache(t, ristretto.Config[int, int]{MaxCost: 1, OnEvict: func(*ristretto.Item[int]) {
		evicted++
		if evicted < 5 {
			c.Set(100+evicted, 0, 1)
		}
	}})
	c.Set(1, 1, 1)
	c.Set(2, 2, 1)
	for range 5 { // each waits for one more link of the chain
		c.Wait()
	}
	equal(t, "evictions", evicted, 5)
}

func TestCostsStayWithinTheCap(t *testing.T) {
	c := newCache(t, ristretto.Config[int, int64]{MaxCost: 100, Metrics: true, Cost: func(cost int64) int64 { return cost }})
	for i := range 1000 {
		if i == 500 {
			c.UpdateMaxCost(30)
		}
		c.Set(i%70, int64(i%9), 0)
		var held int64
		c.IterValues(func(cost int64) bool { held += cost; return false })
		equal(t, "within the cap", held <= c.MaxCost(), true)
		equal(t, "the remaining cost", c.RemainingCost(), c.MaxCost()-held)
		equal(t, "added less evicted", c.Metrics.CostAdded()-c.Metrics.CostEvicted(), uint64(held))
	}
}
