package batch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// Every test runs in a bubble, which fails if a goroutine is left behind.

var errDown = errors.New("down")

// A database has a row for each key that is not negative, whose value is the key plus its version.
type database struct {
	delay time.Duration

	mu            sync.Mutex
	version       int
	queries       [][]int
	running, peak int
}

func (db *database) load(ctx context.Context, keys []int) (map[int]int, error) {
	db.mu.Lock()
	db.queries = append(db.queries, keys)
	db.running++
	db.peak = max(db.peak, db.running)
	rows := map[int]int{}
	for _, key := range keys {
		if key >= 0 {
			rows[key] = key + db.version
		}
	}
	db.mu.Unlock()
	defer func() {
		db.mu.Lock()
		defer db.mu.Unlock()
		db.running--
	}()
	select {
	case <-time.After(db.delay):
		return rows, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (db *database) write() int {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.version++
	return db.version
}

func (db *database) read() int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.version
}

func mustNew(t *testing.T, load defter.BulkLoader[int, int], cfg Config) *Batcher[int, int] {
	t.Helper()
	b, err := New(load, cfg)
	require.NoError(t, err)
	return b
}

type reply struct {
	value int
	err   error
}

// ask starts a load, and returns once it is blocked.
func ask(ctx context.Context, load defter.Loader[int, int], key int) <-chan reply {
	replies := make(chan reply, 1)
	go func() {
		value, err := load(ctx, key)
		replies <- reply{value, err}
	}()
	synctest.Wait()
	return replies
}

func together(n int, fn func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { fn(i) })
	}
	wg.Wait()
}

func upTo(n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

func TestNewNamesEachFault(t *testing.T) {
	_, err := New[int, int](nil, Config{MaxKeys: -1, MaxWait: -1, MaxCalls: -1})
	for _, want := range []string{"loader is nil", "MaxKeys is -1", "MaxWait is -1ns", "MaxCalls is -1"} {
		assert.ErrorContains(t, err, want)
	}
}

func TestALoneKeyDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{delay: time.Millisecond}
		b, start := mustNew(t, db.load, Config{MaxWait: time.Hour}), time.Now()
		for key := range 100 {
			assert.Equal(t, reply{key, nil}, <-ask(t.Context(), b.Load, key))
		}
		assert.Equal(t, reply{0, defter.ErrNotFound}, <-ask(t.Context(), b.Load, -1))
		assert.Equal(t, 101*db.delay, time.Since(start))
	})
}

func TestWhenABatchGoes(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		cfg      Config
		arrivals []time.Duration // the first finds the Batcher idle, and its query takes 20 ms
		second   time.Duration   // when the second query begins
	}{
		"at MaxWait":              {Config{}, []time.Duration{0, 1 * ms, 9 * ms}, 11 * ms},
		"when full":               {Config{MaxKeys: 2}, []time.Duration{0, 1 * ms, 3 * ms}, 3 * ms},
		"when the last call ends": {Config{MaxWait: time.Hour}, []time.Duration{0, 1 * ms, 3 * ms}, 20 * ms},
		"when the crowd stops":    {Config{}, []time.Duration{0, 19 * ms, 19*ms + ms/2, 20*ms + ms/4}, 21*ms + ms/4},
		"when a slot is free":     {Config{MaxCalls: 1}, []time.Duration{0, 1 * ms, 15 * ms}, 20 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db, start := &database{delay: 20 * ms}, time.Now()
				b := mustNew(t, func(ctx context.Context, keys []int) (map[int]int, error) {
					if keys[0] != 0 {
						assert.Equal(t, c.second, time.Since(start))
					}
					return db.load(ctx, keys)
				}, c.cfg)
				together(len(c.arrivals), func(key int) {
					time.Sleep(c.arrivals[key])
					_, err := b.Load(t.Context(), key)
					assert.NoError(t, err)
				})
				assert.Equal(t, [][]int{{0}, upTo(len(c.arrivals))[1:]}, db.queries)
			})
		})
	}
}

func TestAFailureReachesOnlyItsOwnBatch(t *testing.T) {
	for name, fail := range map[string]func() error{
		"down":                  func() error { return errDown },
		"loader panicked: boom": func() error { panic("boom") },
		"Goexit":                func() error { runtime.Goexit(); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			db := &database{delay: time.Second}
			b := mustNew(t, func(ctx context.Context, keys []int) (map[int]int, error) {
				if slices.Contains(keys, 2) {
					return nil, fail()
				}
				return db.load(ctx, keys)
			}, Config{MaxKeys: 2, MaxCalls: 1})
			var replies []<-chan reply
			for key := range 5 { // in the batches 0; 1, 2; and 3, 4
				replies = append(replies, ask(t.Context(), b.Load, key))
			}
			for key, r := range replies {
				if got := <-r; key == 1 || key == 2 {
					assert.ErrorContains(t, got.err, name)
				} else {
					assert.Equal(t, reply{key, nil}, got)
				}
			}
		})
	}
}

func TestLoadManyKeepsWhatItGot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mustNew(t, func(_ context.Context, keys []int) (map[int]int, error) {
			if keys[0] == 0 {
				return map[int]int{0: 0}, fmt.Errorf("no rows: %w", defter.ErrNotFound)
			}
			return map[int]int{2: 20, 99: 990}, errDown
		}, Config{MaxKeys: 2})
		values, err := b.LoadMany(t.Context(), []int{0, 1, 1, 2, 3, 0})
		assert.Equal(t, map[int]int{0: 0, 2: 20}, values)
		assert.Equal(t, errDown, err, "key 3 must not pass for absent")
		assert.Equal(t, reply{20, nil}, <-ask(t.Context(), b.Load, 2), "the error is of the other keys")

		values, err = b.LoadMany(t.Context(), nil)
		assert.NoError(t, err)
		assert.Empty(t, values)
	})
}

func TestTheLoadersContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type name struct{}
		contexts := make(chan context.Context, 3)
		db, start := &database{delay: time.Hour}, time.Now()
		b := mustNew(t, func(ctx context.Context, keys []int) (map[int]int, error) {
			contexts <- ctx
			return db.load(ctx, keys)
		}, Config{})
		within := func(seconds int) context.Context {
			ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), name{}, seconds), time.Duration(seconds)*time.Second)
			t.Cleanup(cancel)
			return ctx
		}

		ask(within(9), b.Load, 0)
		<-contexts
		first := ask(within(1), b.Load, 1)
		ask(within(3), b.Load, 2)
		ask(within(2), b.Load, 3)
		ctx := <-contexts
		deadline, _ := ctx.Deadline()
		assert.Equal(t, 3*time.Second, deadline.Sub(start))
		assert.Nil(t, ctx.Value(name{}), "one caller's values must not decide what the others get")
		assert.Equal(t, context.DeadlineExceeded, (<-first).err)
		<-ctx.Done()
		assert.Equal(t, 3*time.Second, time.Since(start), "it ends when the last caller leaves")

		ask(within(1), b.Load, 4)
		ask(t.Context(), b.Load, 5)
		ask(within(1), b.Load, 6)
		_, limited := (<-contexts).Deadline()
		assert.False(t, limited)
	})
}

func TestTheContextHookSeesEveryCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type span struct{}
		var linked [][]any
		b := mustNew(t, func(ctx context.Context, _ []int) (map[int]int, error) {
			linked = append(linked, ctx.Value(span{}).([]any))
			<-ctx.Done()
			return nil, ctx.Err()
		}, Config{Context: func(callers []context.Context) context.Context {
			var spans []any
			for _, caller := range callers {
				spans = append(spans, caller.Value(span{}))
			}
			return context.WithValue(callers[0], span{}, spans)
		}})
		ctx, leave := context.WithCancel(t.Context())
		for key := range 3 {
			ask(context.WithValue(ctx, span{}, key), b.Load, key)
		}
		time.Sleep(time.Second)
		synctest.Wait()
		assert.Equal(t, [][]any{{0}, {1, 2}}, linked)
		leave() // which must still end the loaders
	})
}

func TestKeysThatNoOneWantsAreNotLoaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{delay: time.Second}
		b := mustNew(t, db.load, Config{MaxKeys: 3, MaxCalls: 1})
		ask(t.Context(), b.Load, 0)
		leaving, leave := context.WithCancel(t.Context())
		ask(leaving, b.Load, 1)
		staying := ask(t.Context(), b.Load, 1)
		go func() {
			_, err := b.LoadMany(leaving, upTo(100)[2:])
			assert.ErrorIs(t, err, context.Canceled)
		}()
		synctest.Wait()
		leave()
		assert.Equal(t, reply{1, nil}, <-staying)
		assert.Equal(t, reply{0, context.Canceled}, <-ask(leaving, b.Load, 2))
		assert.Equal(t, reply{3, nil}, <-ask(t.Context(), b.Load, 3))
		assert.Equal(t, [][]int{{0}, {1}, {3}}, db.queries)
	})
}

func TestALoaderMayUseItsBatcher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// A key's value is its depth in a tree. Negative keys form a ring.
		parent := func(key int) int {
			if key < 0 {
				return -1 - -key%3
			}
			return key / 2
		}
		var b *Batcher[int, int]
		b = mustNew(t, func(ctx context.Context, keys []int) (map[int]int, error) {
			var parents []int
			for _, key := range keys {
				if key != 0 {
					parents = append(parents, parent(key))
				}
			}
			above, err := b.LoadMany(ctx, parents)
			if err != nil {
				return nil, err
			}
			depths := map[int]int{}
			for _, key := range keys {
				depths[key] = 1
				if key != 0 {
					depths[key] += above[parent(key)]
				}
			}
			return depths, nil
		}, Config{MaxKeys: 4, MaxCalls: 1})

		depths, err := b.LoadMany(t.Context(), []int{8, 4, 2, 1, 5, 100})
		require.NoError(t, err)
		assert.Equal(t, map[int]int{1: 2, 2: 3, 4: 4, 5: 4, 8: 5, 100: 8}, depths)
		_, err = b.LoadMany(t.Context(), []int{-1, -2})
		assert.ErrorIs(t, err, defter.ErrLoadCycle)
	})
}

// Random callers write, load and leave. Each must see its own write, within the limits.
func TestRandomTraffic(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			cfg := Config{MaxKeys: 1 + int(seed%7), MaxCalls: 1 + int(seed%3)}
			db := &database{delay: time.Duration(seed%5) * time.Millisecond}
			b := mustNew(t, db.load, cfg)
			together(20, func(caller int) {
				random := rand.New(rand.NewPCG(seed, uint64(caller)))
				for range 20 {
					time.Sleep(time.Duration(random.IntN(4)) * time.Millisecond)
					keys := make([]int, random.IntN(6))
					for i := range keys {
						keys[i] = random.IntN(12) - 2
					}
					version := db.write()
					ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond<<random.IntN(12))
					values, err := b.LoadMany(ctx, keys)
					if err != nil {
						assert.Equal(t, ctx.Err(), err, "seed %d", seed)
					}
					cancel()
					for _, key := range keys {
						if value, found := values[key]; found {
							assert.True(t, version <= value-key && value-key <= db.read(), "seed %d", seed)
						} else {
							assert.True(t, key < 0 || err != nil, "seed %d", seed)
						}
					}
				}
			})
			synctest.Wait()
			assert.LessOrEqual(t, db.peak, cfg.MaxCalls)
			for _, keys := range db.queries {
				assert.LessOrEqual(t, len(keys), cfg.MaxKeys)
				assert.NotEmpty(t, keys)
				assert.Len(t, slices.Compact(slices.Sorted(slices.Values(keys))), len(keys))
			}
		})
	}
}
