package writebehind_test

import (
	"context"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/writebehind"
)

func TestNewNamesTheFieldAtFault(t *testing.T) {
	cache, err := defter.New(defter.Config[string, string]{MaxEntries: 1})
	require.NoError(t, err)
	save := func(context.Context, batch) error { return nil }

	for want, cfg := range map[string]config{
		"Config.Save is nil":             {},
		"Config.BatchSize is negative":   {Save: save, BatchSize: -1},
		"Config.Interval is negative":    {Save: save, Interval: -1},
		"Config.MaxPending is negative":  {Save: save, MaxPending: -1},
		"Config.SaveTimeout is negative": {Save: save, SaveTimeout: -1},
		"Config.Backoff is negative":     {Save: save, Backoff: -1},
		"Config.MaxBackoff is negative":  {Save: save, MaxBackoff: -1},
		"is below Backoff":               {Save: save, Backoff: 2, MaxBackoff: 1},
	} {
		_, err := writebehind.New(cache, cfg)
		assert.ErrorContains(t, err, want)
	}
	_, err = writebehind.New(nil, config{Save: save})
	assert.ErrorContains(t, err, "cache is nil")
}

func TestHugeLimitsWork(t *testing.T) {
	cfg := config{
		BatchSize: math.MaxInt, MaxPending: math.MaxInt,
		Interval: defter.Forever, SaveTimeout: defter.Forever, MaxBackoff: defter.Forever,
	}
	run(t, cfg, first(2, down), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		sleep(time.Hour)
		assert.Empty(t, f.saves())
		require.NoError(t, f.Flush(t.Context()))
		assert.Equal(t, batch{"a": "1"}, f.stored())
	})
}

func TestBadKeysHarmNothing(t *testing.T) {
	cache, err := defter.New(defter.Config[any, int]{MaxEntries: 1})
	require.NoError(t, err)
	q, err := writebehind.New(cache, writebehind.Config[any, int]{
		Save: func(context.Context, map[any]int) error { return nil },
	})
	require.NoError(t, err)
	load := func(context.Context, any) (int, error) { return 0, nil }

	assert.ErrorIs(t, q.Write(t.Context(), math.NaN(), 1), defter.ErrInvalidKey)
	assert.Panics(t, func() { _ = q.Write(t.Context(), []int{}, 1) })
	assert.Panics(t, func() { _, _ = q.GetOrLoad(t.Context(), []int{}, load) })
	assert.Zero(t, q.Len())
}

func TestWritesMergePerKey(t *testing.T) {
	for name, tc := range map[string]struct {
		merge func(string, string) string
		want  string
	}{"Merge": {join, "123"}, "nil Merge": {nil, "3"}} {
		t.Run(name, func(t *testing.T) {
			run(t, config{Merge: tc.merge}, healthy, func(t *testing.T, f *fixture) {
				f.write("a", "1")
				f.write("b", "x")
				f.write("a", "2")
				f.write("a", "3")
				assert.Equal(t, 2, f.Len())
				sleep(time.Second)
				assert.Equal(t, []batch{{"a": tc.want, "b": "x"}}, f.saves())
				assert.Zero(t, f.Len())
			})
		})
	}
}

func TestSlowMergeDelaysNothingElse(t *testing.T) {
	merge := func(older, newer string) string {
		if newer == "slow" {
			time.Sleep(1500 * time.Millisecond)
		}
		return older + newer
	}
	run(t, config{Merge: merge}, healthy, func(t *testing.T, f *fixture) {
		f.write("a", "1")
		go f.write("a", "slow")
		sleep(0)
		f.write("a", "2")
		sleep(time.Second)
		assert.Equal(t, batch{"a": "12"}, f.stored())

		// The slow merge was of a write that has since been saved, and must not bring it back.
		f.write("a", "3")
		sleep(time.Minute)
		assert.Equal(t, batch{"a": "123slow"}, f.stored())
	})
}

func TestPanicInMergeReachesTheCallerAndLosesNothing(t *testing.T) {
	merge := func(older, newer string) string {
		if older == "bad" || newer == "bad" {
			panic("merge")
		}
		return older + newer
	}
	run(t, config{Merge: merge, MaxPending: 3}, healthy, func(t *testing.T, f *fixture) {
		f.commit(batch{"b": "bad"})
		f.write("a", "1")
		f.write("b", "x")
		for range 5 {
			assert.PanicsWithValue(t, "merge", func() { f.write("a", "bad") })
			assert.PanicsWithValue(t, "merge", func() { f.read("b") })
		}
		f.write("a", "2")
		f.write("c", "y")
		sleep(0)
		assert.Equal(t, []batch{{"a": "12", "b": "x", "c": "y"}}, f.saves())
	})
}

func TestFullQueueMakesWritersWait(t *testing.T) {
	run(t, config{Merge: join, MaxPending: 2}, slow(time.Minute, 0), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		f.write("b", "1") // a full queue flushes at once, whatever BatchSize is

		assert.ErrorIs(t, f.Write(f.within(time.Second), "c", "lost"), context.DeadlineExceeded)
		assert.Equal(t, time.Second, f.now())
		assert.Equal(t, 2, f.Len())

		f.write("c", "1")
		assert.Equal(t, time.Minute, f.now())
		require.NoError(t, f.Flush(t.Context()))
		assert.Equal(t, batch{"a": "1", "b": "1", "c": "1"}, f.stored())
	})
}

func TestContextMattersOnlyToAWriteThatMustWait(t *testing.T) {
	run(t, config{Merge: join, MaxPending: 50, BatchSize: 1}, hung, func(t *testing.T, f *fixture) {
		ended := f.within(0)
		for i := range 50 {
			require.NoError(t, f.Write(ended, strconv.Itoa(i), "x"))
		}
		assert.NoError(t, f.Write(ended, "49", "merges"))
		assert.ErrorIs(t, f.Write(ended, "50", "x"), context.DeadlineExceeded)
	})
}

func TestWaitingWritersAreServedInOrder(t *testing.T) {
	run(t, config{Merge: join, MaxPending: 1}, slow(time.Second, 0), func(t *testing.T, f *fixture) {
		for _, value := range []string{"1", "2", "3", "4", "5"} {
			go f.write("a", value)
			sleep(0)
		}
		sleep(time.Minute)
		assert.Equal(t, batch{"a": "12345"}, f.stored())
	})
}

func TestWritersThatMergeAfterWaitingGiveTheirRoomBack(t *testing.T) {
	run(t, config{Merge: join, MaxPending: 2}, slow(time.Second, 0), func(t *testing.T, f *fixture) {
		for range 3 {
			f.write("a", "x")
			f.write("b", "x")
			for range 4 {
				go f.write("c", "x")
			}
			sleep(time.Minute)
		}
		assert.Equal(t, batch{"a": "xxx", "b": "xxx", "c": "xxxxxxxxxxxx"}, f.stored())
		assert.NoError(t, f.Write(f.within(0), "a", "x"))
		assert.NoError(t, f.Write(f.within(0), "b", "x"))
	})
}

func BenchmarkWrite(b *testing.B) {
	cache, err := defter.New(defter.Config[int, int]{MaxEntries: 1000})
	require.NoError(b, err)
	q, err := writebehind.New(cache, writebehind.Config[int, int]{
		Merge: func(older, newer int) int { return older + newer },
		Save:  func(context.Context, map[int]int) error { return nil },
	})
	require.NoError(b, err)
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for i := 0; pb.Next(); i++ {
			if err := q.Write(b.Context(), i%500, 1); err != nil {
				b.Error(err)
			}
		}
	})
	_, err = q.Close(b.Context())
	require.NoError(b, err)
}
