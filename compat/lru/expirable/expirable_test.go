package expirable_test

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/compat/lru/expirable"
)

// bench/compat compares every method with the original. These cover what that cannot.

func Example() {
	expired := make(chan string)
	c := expirable.NewLRU(100, func(key string, _ int) { expired <- key }, 10*time.Millisecond)
	c.Add("tea", 4)
	fmt.Println(<-expired, "expired")
	fmt.Println(c.Get("tea"))
	// Output:
	// tea expired
	// 0 false
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestBetweenDeadlineAndSweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		left := make(chan string, 3)
		c := expirable.NewLRU(0, func(key string, _ int) { left <- key }, time.Second)
		c.Add("first", 1) // its sweep holds off the next for a hundredth of the TTL
		sleep(time.Millisecond)
		c.Add("second", 2)
		sleep(time.Second - 1)
		require.Equal(t, "first", <-left)
		require.Equal(t, []int{2}, c.Values())

		c.Add("third", 3)
		sleep(1)
		var missed []string
		c.Observe(defter.Observer[string]{Miss: func(key string) { missed = append(missed, key) }})
		_, peeked := c.Peek("second")
		_, got := c.Get("second")
		require.False(t, peeked)
		require.False(t, got)
		require.Equal(t, []int{3}, c.Values())
		require.Equal(t, []string{"second", "third"}, c.Keys())
		require.Empty(t, left)

		sleep(9 * time.Millisecond)
		require.Len(t, left, 1)
		require.Equal(t, []string{"third"}, c.Keys())

		c.Get("third")
		require.Equal(t, []string{"second"}, missed)
		require.Equal(t, defter.Stats{Hits: 1, Misses: 1, Expirations: 2, Entries: 1}, c.Stats())
		require.Equal(t, defter.Unlimited, c.Config().MaxEntries)
	})
}

func TestCallbackMayAddWhatExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *expirable.LRU[string, int]
		c = expirable.NewLRU(1, func(key string, lives int) { c.Add(key, lives+1) }, time.Second)
		c.Add("cat", 1)
		sleep(8 * time.Second)
		require.Equal(t, []int{9}, c.Values())
	})
}

func TestNaNsExpireEvenAfterOneNanosecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var left []int
		c := expirable.NewLRU(0, func(_ any, value int) { left = append(left, value) }, time.Nanosecond)
		c.Add(math.NaN(), 1)
		c.Add(math.NaN(), 2)
		require.Equal(t, 2, c.Len())
		sleep(1)
		require.Zero(t, c.Len())
		require.Equal(t, []int{1, 2}, left)
	})
}

func TestEveryValueLeavesOnceUnderRaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const racers, each, ttl = 4, 2000, 10 * time.Millisecond
		var left [racers * each]atomic.Int32
		c := expirable.NewLRU(24, func(key any, _ int) { left[key.(int)].Add(1) }, ttl)
		var wg sync.WaitGroup
		for racer := range racers {
			wg.Go(func() {
				for key := racer * each; key < (racer+1)*each; key++ {
					c.Add(key, key)
					c.Get(key - 2)
					if key%5 == 0 {
						c.Remove(key - 1)
					}
					time.Sleep(time.Duration(key/100%4) * time.Millisecond)
				}
			})
		}
		wg.Wait()
		sleep(2 * ttl)
		for key := range left {
			require.EqualValues(t, 1, left[key].Load(), "key %d", key)
		}
	})
}
