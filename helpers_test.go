package defter

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

var (
	errDown   = errors.New("the database is down")
	errNoRows = errors.New("no rows in result set")
)

// isNoRows is a Config.NotFound.
func isNoRows(err error) bool { return errors.Is(err, errNoRows) }

// alwaysInline makes mustNew set InlineLoads, so that a test can be run again under it.
var alwaysInline bool

func mustNew[K comparable, V any](t testing.TB, cfg Config[K, V]) *Cache[K, V] {
	t.Helper()
	cfg.InlineLoads = cfg.InlineLoads || alwaysInline
	c, err := New(cfg)
	require.NoError(t, err)
	return c
}

// inBubble runs a subtest on synctest's clock.
func inBubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// bothModes runs a subtest as it is, and again under InlineLoads.
func bothModes(t *testing.T, test func(t *testing.T)) {
	t.Run("detached", test)
	t.Run("inline", inlined(test))
}

func inlined(test func(t *testing.T)) func(t *testing.T) {
	return func(t *testing.T) {
		alwaysInline = true
		defer func() { alwaysInline = false }()
		test(t)
	}
}

// eachPolicy runs a subtest for each policy that can evict.
func eachPolicy(t *testing.T, test func(t *testing.T, policy Policy)) {
	for policy := Adaptive; policy < NoEviction; policy++ {
		t.Run(policy.String(), func(t *testing.T) { test(t, policy) })
	}
}

// pass lets time go by in a bubble, and everything that it sets off finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// together runs n goroutines, and waits for them.
func together(n int, fn func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { fn(i) })
	}
	all.Wait()
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// scaled returns n, or a tenth of it under the race detector, which looks for other faults.
func scaled(n int) int {
	if race.Enabled {
		return n / 10
	}
	return n
}

func has[K comparable, V any](c *Cache[K, V], key K) bool {
	_, ok := c.Peek(key)
	return ok
}

// valueOf returns the zero value for a key that is absent.
func valueOf[K comparable, V any](c *Cache[K, V], key K) V {
	e, _ := c.Peek(key)
	return e.Value
}

func fill(t testing.TB, c *Cache[int, int], from, to int, opts Options) {
	t.Helper()
	for key := from; key < to; key++ {
		if err := c.SetWith(key, key, opts); err != nil {
			require.NoError(t, err)
		}
	}
}

// A database is a source whose queries take a while, and return the row as it was when they began.
type database struct {
	delay   time.Duration
	queries atomic.Int64

	mu  sync.Mutex
	row int
	err error
}

func (db *database) set(row int, err error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.row, db.err = row, err
}

func (db *database) load(context.Context, int) (int, error) {
	db.queries.Add(1)
	db.mu.Lock()
	row, err := db.row, db.err
	db.mu.Unlock()
	time.Sleep(db.delay)
	return row, err
}

// loadUntilDone is load for a driver that heeds its context.
func (db *database) loadUntilDone(ctx context.Context, _ int) (int, error) {
	db.queries.Add(1)
	select {
	case <-time.After(db.delay):
		return db.row, db.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func giving(load Loader[int, int], opts Options) LoaderWith[int, int] {
	return func(ctx context.Context, key int) (int, Options, error) {
		value, err := load(ctx, key)
		return value, opts, err
	}
}

// passing is a quick loader that has no answer.
func passing(context.Context, int) (int, Options, error) { return 0, Options{}, errors.ErrUnsupported }

// bulkOf makes a BulkLoader that calls load for each key.
func bulkOf(load Loader[int, int]) BulkLoader[int, int] {
	return func(ctx context.Context, keys []int) (map[int]int, error) {
		values := map[int]int{}
		for _, key := range keys {
			if value, err := load(ctx, key); err == nil {
				values[key] = value
			} else if !errors.Is(err, ErrNotFound) {
				return values, err
			}
		}
		return values, nil
	}
}

// A way is one method of loading a key, in the shape of GetOrLoad.
type way func(c *Cache[int, int], ctx context.Context, key int, load Loader[int, int]) (int, error)

// eachWay runs a subtest in a bubble for every method that loads a key on a miss.
func eachWay(t *testing.T, test func(t *testing.T, get way)) {
	first := func(values map[int]int, key int, err error) (int, error) {
		value, ok := values[key]
		if !ok && err == nil {
			err = ErrNotFound
		}
		return value, err
	}
	for name, get := range map[string]way{
		"GetOrLoad": (*Cache[int, int]).GetOrLoad,
		"GetOrLoadWith": func(c *Cache[int, int], ctx context.Context, key int, load Loader[int, int]) (int, error) {
			e, err := c.GetOrLoadWith(ctx, key, giving(load, Options{}))
			return e.Value, err
		},
		"GetOrLoadVia": func(c *Cache[int, int], ctx context.Context, key int, load Loader[int, int]) (int, error) {
			e, err := c.GetOrLoadVia(ctx, key, passing, giving(load, Options{}))
			return e.Value, err
		},
		"GetOrLoadMany": func(c *Cache[int, int], ctx context.Context, key int, load Loader[int, int]) (int, error) {
			values, err := c.GetOrLoadMany(ctx, []int{key, key}, bulkOf(load))
			return first(values, key, err)
		},
	} {
		inBubble(t, name, func(t *testing.T) { test(t, get) })
	}
}

// eachLoad is eachWay with Refresh too, for what holds of every load.
func eachLoad(t *testing.T, test func(t *testing.T, get way)) {
	eachWay(t, test)
	inBubble(t, "Refresh", func(t *testing.T) { test(t, (*Cache[int, int]).Refresh) })
}

type reply struct {
	value int
	err   error
}

// ask starts a call in a bubble, and returns once it has ended or is waiting.
func ask(call func() (int, error)) <-chan reply {
	replies := make(chan reply, 1)
	go func() {
		value, err := call()
		replies <- reply{value, err}
	}()
	synctest.Wait()
	return replies
}

func withTimeout(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

var (
	seedFlag = flag.Uint64("seed", 1, "the seed of the random tests")
	soakFlag = flag.Duration("soak", 0, "repeat each random test for this long, with fresh seeds")
)

// eachSeed runs a random test once, or under -soak until the time is up or it fails:
//
//	go test -run TestEngine -soak 10m -timeout 0 .
func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	seed, end := *seedFlag, time.Now().Add(*soakFlag)
	defer func() {
		if t.Failed() {
			t.Logf("to repeat this test, pass -seed %d", seed)
		}
	}()
	if *soakFlag == 0 {
		test(t, seed)
	}
	for time.Now().Before(end) && !t.Failed() {
		seed = rand.Uint64()
		test(t, seed)
	}
}

// oversubscribe runs the rest of the test on more threads than cores, so that the system stops
// goroutines at any instruction, and for long.
func oversubscribe(t *testing.T) {
	was := runtime.GOMAXPROCS(4 * runtime.NumCPU())
	t.Cleanup(func() { runtime.GOMAXPROCS(was) })
}
