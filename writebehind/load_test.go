package writebehind_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/writebehind"
)

func TestReadSeesPendingWrites(t *testing.T) {
	runWithCache(t, defter.Config[string, string]{MaxEntries: 1}, config{Merge: join}, healthy, func(t *testing.T, f *fixture) {
		f.commit(batch{"a": "0", "b": "other"})
		assert.Equal(t, "0", f.read("a"))
		f.write("a", "1")
		f.write("a", "2")
		assert.Equal(t, "012", f.read("a"))
		assert.Equal(t, 1, f.loadCount(), "writes cost no load")

		f.read("b")
		require.EqualValues(t, 1, f.cache.Stats().Evictions)
		assert.Equal(t, "012", f.read("a"), "after eviction")

		require.NoError(t, f.Flush(t.Context()))
		assert.Equal(t, "012", f.read("a"), "after the flush")
	})
}

func TestReadOfAKeyThatTheStoreLacks(t *testing.T) {
	cacheCfg := defter.Config[string, string]{MaxEntries: 100, NegativeTTL: time.Hour}
	runWithCache(t, cacheCfg, config{Merge: join}, healthy, func(t *testing.T, f *fixture) {
		_, err := f.GetOrLoad(t.Context(), "a", f.load)
		assert.ErrorIs(t, err, defter.ErrNotFound)
		f.write("a", "1")
		assert.Equal(t, "1", f.read("a"))
		require.NoError(t, f.Flush(t.Context()))
		assert.Equal(t, "1", f.read("a"), "the negative entry is gone")
	})
}

// The save empties the row, so a load beside it finds none. That answer already reflects the write.
func TestTheStoresOwnNotFoundWaitsForASave(t *testing.T) {
	errNoRows := errors.New("no rows")
	cacheCfg := defter.Config[string, string]{MaxEntries: 100, NotFound: func(err error) bool { return errors.Is(err, errNoRows) }}
	noRows := func(context.Context, string) (string, error) { return "", errNoRows }
	runWithCache(t, cacheCfg, config{Merge: join, Interval: time.Second}, slow(0, 10*time.Second), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		value, err := f.GetOrLoad(t.Context(), "a", noRows)
		require.NoError(t, err)
		assert.Equal(t, "1", value, "the pending write alone")

		sleep(time.Second)
		_, err = f.GetOrLoad(t.Context(), "a", noRows)
		assert.ErrorIs(t, err, errNoRows)
		assert.ErrorIs(t, err, defter.ErrNotFound)
		assert.Equal(t, 11*time.Second, f.now())
	})
}

func TestReadReportsLoaderErrors(t *testing.T) {
	run(t, config{Merge: join}, healthy, func(t *testing.T, f *fixture) {
		f.write("a", "1")
		_, err := f.GetOrLoad(t.Context(), "a", func(context.Context, string) (string, error) { return "", errDown })
		assert.ErrorIs(t, err, errDown)
		_, err = f.GetOrLoad(t.Context(), "a", func(context.Context, string) (string, error) { panic(defter.ErrNotFound) })
		assert.ErrorAs(t, err, new(*defter.PanicError))
		_, err = f.GetOrLoad(t.Context(), "a", nil)
		assert.ErrorContains(t, err, "loader is nil")
		assert.Equal(t, "1", f.read("a"))
	})
}

func TestCachedKeyIsReadAtOnceDuringAFlush(t *testing.T) {
	for name, save := range map[string]saver{
		"before the commit": slow(time.Minute, 0),
		"after the commit":  slow(0, time.Minute),
		"in an outage":      down,
	} {
		t.Run(name, func(t *testing.T) {
			run(t, config{Merge: join, BatchSize: 1}, save, func(t *testing.T, f *fixture) {
				f.commit(batch{"a": "0"})
				f.read("a")
				f.write("a", "1")
				sleep(time.Second)
				f.write("a", "2")
				assert.Equal(t, "012", f.read("a"))
				assert.Equal(t, time.Second, f.now())
				assert.Equal(t, 1, f.loadCount())
			})
		})
	}
}

func TestHitDoesNotAllocate(t *testing.T) {
	cache, err := defter.New(defter.Config[int, int]{MaxEntries: 10})
	require.NoError(t, err)
	q, err := writebehind.New(cache, writebehind.Config[int, int]{
		Merge:    func(older, newer int) int { return older + newer },
		Save:     func(context.Context, map[int]int) error { return nil },
		Interval: time.Hour,
	})
	require.NoError(t, err)
	require.NoError(t, q.Write(t.Context(), 1, 2))

	ctx, got := t.Context(), 0
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		got, _ = q.GetOrLoad(ctx, 1, func(context.Context, int) (int, error) { return 40, nil })
	}))
	assert.Equal(t, 42, got)
	_, err = q.Close(ctx)
	assert.NoError(t, err)
}

func TestReplacingWriteIsReadWithoutTheStore(t *testing.T) {
	run(t, config{BatchSize: 1}, hung, func(t *testing.T, f *fixture) {
		f.write("a", "1")
		assert.Equal(t, "1", f.read("a"))
		f.write("a", "2")
		assert.Equal(t, "2", f.read("a"))
		assert.Zero(t, f.now())
		assert.Zero(t, f.loadCount())
	})
}

// The write is made at 10, and its save begins at 20, commits at 30 and returns at 40. A load
// begins, reads the store and returns in every possible order among those, while other readers
// come and go.
func TestLoadThatRacesAFlushSeesTheWriteOnce(t *testing.T) {
	const ms = time.Millisecond
	moments := []time.Duration{5 * ms, 15 * ms, 25 * ms, 35 * ms, 45 * ms}
	race := func(t *testing.T, begins, reads, returns time.Duration, inline bool) {
		cacheCfg := defter.Config[string, string]{MaxEntries: 100, InlineLoads: inline}
		runWithCache(t, cacheCfg, config{Merge: join, Interval: 10 * ms}, slow(10*ms, 10*ms), func(t *testing.T, f *fixture) {
			f.commit(batch{"a": "0"})
			time.AfterFunc(10*ms, func() { f.write("a", "1") })
			var readers sync.WaitGroup
			for at := begins; at < 100*ms; at += 2 * ms {
				readers.Go(func() {
					time.Sleep(at)
					got, err := f.GetOrLoad(t.Context(), "a", f.slowLoad(reads-begins, returns-reads))
					assert.NoError(t, err)
					if at > 10*ms || got != "0" {
						assert.Equal(t, "01", got, "the reader at %v", at)
					}
				})
			}
			readers.Wait()
		})
	}
	for i, begins := range moments {
		for j, reads := range moments[i:] {
			for _, returns := range moments[i+j:] {
				for _, inline := range []bool{false, true} {
					t.Run(fmt.Sprint(begins, reads, returns, inline), func(t *testing.T) { race(t, begins, reads, returns, inline) })
				}
			}
		}
	}
}

func TestReadBetweenTheSaveAndItsInvalidation(t *testing.T) {
	// A slow OnRemove for "a" keeps the old value of "b" cached after Save has returned.
	cacheCfg := defter.Config[string, string]{
		MaxEntries: 10,
		OnRemove:   func(string, string, defter.Cause) { time.Sleep(time.Second) },
	}
	runWithCache(t, cacheCfg, config{Merge: join, BatchSize: 2}, healthy, func(t *testing.T, f *fixture) {
		f.commit(batch{"a": "0", "b": "0"})
		assert.Equal(t, "00", f.read("a")+f.read("b"))
		f.write("a", "1")
		f.write("b", "2")
		sleep(0)
		assert.Equal(t, "02", f.read("b"))
		assert.Equal(t, "01", f.read("a"))
	})
}

func TestReaderThatWaitsForASaveCanLeave(t *testing.T) {
	run(t, config{Merge: join, BatchSize: 1}, hung, func(t *testing.T, f *fixture) {
		f.write("a", "1")
		_, err := f.GetOrLoad(f.within(time.Second), "a", f.load)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, f.now())

		f.commit(batch{"b": "0"})
		f.write("b", "1")
		assert.Equal(t, "01", f.read("b"))
		assert.Equal(t, time.Second, f.now(), "a key outside the batch does not wait")
	})
}

func TestSlowLoadsAndBusyWritersStarveNoOne(t *testing.T) {
	run(t, config{Merge: join, Interval: time.Second}, healthy, func(t *testing.T, f *fixture) {
		var clients sync.WaitGroup
		for range 100 {
			f.write("hot", "x")
			f.write("other", "x")
			clients.Go(func() {
				_, err := f.GetOrLoad(f.within(15*time.Second), "hot", f.slowLoad(5*time.Second, 0))
				assert.NoError(t, err)
			})
			sleep(700 * time.Millisecond)
		}
		assert.Greater(t, len(f.stored()["hot"]), 80)
		assert.Greater(t, len(f.stored()["other"]), 97)
		clients.Wait()
		sleep(time.Second)
		assert.Len(t, f.stored()["hot"], 100)
	})
}

func TestHeldKeyIsSavedOnceItsReaderIsDone(t *testing.T) {
	// The reader's first load ends at 10 s, spoiled by the flush at 1 s. Its second ends at 20 s.
	hold := func(t *testing.T, f *fixture) {
		f.write("a", "1")
		go func() {
			got, err := f.GetOrLoad(context.Background(), "a", f.slowLoad(10*time.Second, 0))
			assert.NoError(t, err)
			assert.Equal(t, "12", got)
		}()
		sleep(9500 * time.Millisecond)
		f.write("a", "2")
		f.write("b", "1")
		sleep(2 * time.Second)
		require.Equal(t, batch{"a": "1", "b": "1"}, f.stored())
	}
	run(t, config{Merge: join}, healthy, func(t *testing.T, f *fixture) {
		hold(t, f)
		sleep(time.Minute)
		assert.Equal(t, []time.Duration{time.Second, 10500 * time.Millisecond, 20 * time.Second}, f.saveTimes())
	})
	run(t, config{Merge: join}, healthy, func(t *testing.T, f *fixture) {
		hold(t, f)
		_, err := f.Close(f.within(time.Second))
		assert.NoError(t, err, "Close does not wait for the reader")
	})
}

func TestReadThatOutlastsCloseSeesOnlyTheStore(t *testing.T) {
	run(t, config{Merge: join, BatchSize: 1}, slow(0, time.Minute), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		sleep(0)
		go func() { _, _ = f.Close(f.within(time.Second)) }()
		assert.Equal(t, "1", f.read("a"))
	})
}

// Each key has one writer, which appends 0, 1, 2 and so on. So a read must be a prefix of that
// sequence, with every write that returned before the read began, and none begun after it ended.
func TestRandomSchedules(t *testing.T) {
	const keys, writes = 4, 40
	var sequence []string
	for i := range writes {
		sequence = append(sequence, strconv.Itoa(i)+",")
	}
	for seed := range uint64(60) {
		var mu sync.Mutex // guards rng, begun and returned
		var begun, returned [keys]int
		rng := rand.New(rand.NewPCG(seed, 0))
		locked := func(fn func() int) int {
			mu.Lock()
			defer mu.Unlock()
			return fn()
		}
		roll := func(n int) int { return locked(func() int { return rng.IntN(n) }) }
		pause := func() time.Duration { return time.Duration(roll(4)) * time.Millisecond }
		flaky := func(ctx context.Context, b batch, commit func(batch)) error {
			if roll(4) == 0 {
				time.Sleep(pause())
				return errDown
			}
			return slow(pause(), pause())(ctx, b, commit)
		}

		cacheCfg := defter.Config[string, string]{MaxEntries: 2, InlineLoads: seed/2%2 == 1}
		if seed%2 == 1 {
			cacheCfg.TTL, cacheCfg.RefreshBefore = 4*time.Millisecond, 2*time.Millisecond
			cacheCfg.StaleWhileRevalidate, cacheCfg.NegativeTTL = time.Second, time.Second
		}
		cfg := config{Merge: join, BatchSize: 2, MaxPending: 5, Interval: 2 * time.Millisecond, Backoff: time.Millisecond}
		runWithCache(t, cacheCfg, cfg, flaky, func(t *testing.T, f *fixture) {
			var clients sync.WaitGroup
			for k := range keys {
				clients.Go(func() {
					for _, value := range sequence {
						time.Sleep(pause())
						locked(func() int { begun[k]++; return 0 })
						f.write(strconv.Itoa(k), value)
						locked(func() int { returned[k]++; return 0 })
						assert.LessOrEqual(t, f.Len(), cfg.MaxPending)
					}
				})
			}
			for range 6 {
				clients.Go(func() {
					for range writes {
						time.Sleep(pause())
						k := roll(keys)
						least := locked(func() int { return returned[k] })
						got, err := f.GetOrLoad(t.Context(), strconv.Itoa(k), f.slowLoad(pause(), pause()))
						most := locked(func() int { return begun[k] })

						n := strings.Count(got, ",")
						assert.True(t, err == nil || errors.Is(err, defter.ErrNotFound), "seed %d: %v", seed, err)
						if assert.True(t, least <= n && n <= most, "seed %d: %d writes seen, want %d to %d", seed, n, least, most) {
							assert.Equal(t, strings.Join(sequence[:n], ""), got, "seed %d", seed)
						}
					}
				})
			}
			clients.Wait()
			_, err := f.Close(f.within(time.Hour))
			require.NoError(t, err)
			for k := range keys {
				assert.Equal(t, strings.Join(sequence, ""), f.stored()[strconv.Itoa(k)], "seed %d", seed)
			}
		})
	}
}
