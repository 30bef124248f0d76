package cache_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	cache "github.com/defter/defter/compat/gocache"
)

// bench/compat compares every method with the original. These cover what that cannot.

func Example() {
	c := cache.New(5*time.Minute, 10*time.Minute)
	c.Set("visits", 41, cache.DefaultExpiration)
	fmt.Println(c.IncrementInt("visits", 1))
	fmt.Println(c.Add("visits", 0, cache.NoExpiration))
	// Output:
	// 42 <nil>
	// Item visits already exists
}

func ExampleNewWithCap() {
	c := cache.NewWithCap(5*time.Minute, 10*time.Minute, 100)
	for i := range 1000 {
		c.SetDefault(strconv.Itoa(i), i)
	}
	fmt.Println(c.ItemCount())
	// Output: 100
}

func TestCapReportsWhatItEvicts(t *testing.T) {
	const writes = 5000
	for maxItems, held := range map[int]int{-5: writes, 0: writes, 1: 1, 7: 7, 2000: 2000} {
		c := cache.NewWithCap(0, 0, maxItems)
		evicted := 0
		c.OnEvicted(func(key string, value any) {
			evicted++
			require.Equal(t, key, value)
			require.Equal(t, held, c.ItemCount())
		})
		for i := range writes {
			c.Set(strconv.Itoa(i), strconv.Itoa(i), cache.NoExpiration)
		}
		require.Equal(t, held, c.ItemCount())
		require.Equal(t, writes-held, evicted)
	}
}

func TestCompoundCallsAreAtomic(t *testing.T) {
	const racers, rounds = 4, 3000
	c := cache.New(0, 0)
	c.SetDefault("total", 0)
	var added atomic.Int64
	var wg sync.WaitGroup
	for range racers {
		wg.Go(func() {
			for round := range rounds {
				assert.NoError(t, c.Increment("total", 1))
				if c.Add(strconv.Itoa(round), nil, 0) == nil {
					added.Add(1)
				}
			}
		})
	}
	wg.Wait()
	total, _ := c.Get("total")
	require.Equal(t, racers*rounds, total)
	require.EqualValues(t, rounds, added.Load())
}

func TestReplaceNeverUndoesADelete(t *testing.T) {
	c := cache.New(0, 0)
	var wg sync.WaitGroup
	for i := range 3000 {
		key := strconv.Itoa(i)
		c.SetDefault(key, nil)
		wg.Go(func() { c.Delete(key) })
		wg.Go(func() { _ = c.Replace(key, nil, 0) })
		wg.Wait()
	}
	require.Zero(t, c.ItemCount())
}

func TestLoadAndFlushAppearAtOnce(t *testing.T) {
	const keys = 5000
	c := cache.New(0, 0)
	for i := range keys {
		c.SetDefault(strconv.Itoa(i), i)
	}
	var file bytes.Buffer
	require.NoError(t, c.Save(&file))

	// Once any key shows the change, all must.
	watch := func(present bool, change func()) {
		var wg sync.WaitGroup
		wg.Go(change)
		defer wg.Wait()
		changed := 0
		for i := 0; changed < keys; i++ {
			if _, found := c.Get(strconv.Itoa(i % keys)); found == present {
				changed++
			} else {
				require.Zero(t, changed)
			}
		}
	}
	for range 5 {
		watch(false, c.Flush)
		watch(true, func() { assert.NoError(t, c.Load(bytes.NewReader(file.Bytes()))) })
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestSaveHoldsNoLockWhileItWrites(t *testing.T) {
	c := cache.New(0, 0)
	require.NoError(t, c.Save(writerFunc(func(p []byte) (int, error) {
		c.SetDefault("meanwhile", 1)
		return len(p), nil
	})))
	require.Equal(t, 1, c.ItemCount())
}

func TestUnencodableItemSparesTheOldFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cache.gob")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	c := cache.NewFrom(0, 0, nil)
	c.SetDefault("channel", make(chan int))
	require.Error(t, c.SaveFile(path))
	kept, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "old", string(kept))
}

func TestJanitorLastsAsLongAsAnyCopyOfTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := *cache.New(time.Second, time.Minute)
		c.OnEvicted(func(string, any) { c.ItemCount() })
		value := new([64]byte)
		kept := weak.Make(value)
		c.Set("kept", value, cache.NoExpiration)
		c.SetDefault("brief", 1)
		runtime.GC()
		time.Sleep(time.Minute)
		synctest.Wait()
		require.Equal(t, 1, c.ItemCount())

		time.Sleep(time.Minute / 2)
		runtime.GC()
		require.Nil(t, kept.Value())
	})
}

func TestAnExpiredItemCountsAsAMiss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cache.NewWithCap(time.Second, 0, 10)
		var missed []string
		c.Observe(defter.Observer[string]{Miss: func(key string) { missed = append(missed, key) }})
		c.SetDefault("brief", 1)
		c.Get("brief")
		time.Sleep(time.Minute)
		c.Get("brief")
		c.Get("absent")
		c.DeleteExpired()
		require.Equal(t, []string{"brief", "absent"}, missed)
		require.Equal(t, defter.Stats{Hits: 1, Misses: 2, Expirations: 1}, c.Stats())
		require.Equal(t, 10, c.Config().MaxEntries)
	})
}
