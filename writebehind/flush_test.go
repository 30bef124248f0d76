package writebehind_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

func TestFlushesByInterval(t *testing.T) {
	run(t, config{Merge: join, Interval: time.Minute}, healthy, func(t *testing.T, f *fixture) {
		sleep(time.Hour)
		f.write("a", "1")
		sleep(time.Minute - 1)
		f.write("a", "2") // later writes do not postpone the flush
		f.write("b", "1")
		assert.Empty(t, f.saves())
		sleep(1)
		assert.Equal(t, []batch{{"a": "12", "b": "1"}}, f.saves())
		sleep(time.Hour)
		assert.Len(t, f.saves(), 1, "an empty queue saves nothing")
	})
}

func TestFlushesBySize(t *testing.T) {
	run(t, config{BatchSize: 2, Interval: time.Hour}, slow(time.Second, 0), func(t *testing.T, f *fixture) {
		for i := range 7 {
			f.write(strconv.Itoa(i), "x")
		}
		sleep(2 * time.Hour)
		assert.Equal(t, []batch{{"0": "x", "1": "x"}, {"2": "x", "3": "x"}, {"4": "x", "5": "x"}, {"6": "x"}}, f.saves())
		assert.Equal(t, []time.Duration{0, time.Second, 2 * time.Second, time.Hour}, f.saveTimes())
	})
}

func TestRetriesBackOff(t *testing.T) {
	cfg := config{Merge: join, BatchSize: 1, Backoff: time.Second, MaxBackoff: 5 * time.Second}
	run(t, cfg, first(5, down), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		sleep(0)
		f.write("a", "2") // a write does not cut a pause short
		sleep(time.Minute)

		times := f.saveTimes()
		require.Len(t, times, 7)
		for i, seconds := range []time.Duration{1, 2, 4, 5, 5, 0} {
			pause, longest := times[i+1]-times[i], seconds*time.Second
			assert.LessOrEqual(t, pause, longest)
			assert.GreaterOrEqual(t, pause, longest*3/4)
		}
		assert.NotEqual(t, times[4]-times[3], times[5]-times[4], "pauses have jitter")
		assert.Equal(t, []error{errDown, errDown, errDown, errDown, errDown}, f.reported())
		assert.Equal(t, batch{"a": "12"}, f.stored())
	})
}

func TestSuccessResetsTheBackoff(t *testing.T) {
	attempts := 0
	everyOther := func(ctx context.Context, b batch, commit func(batch)) error {
		if attempts++; attempts%2 == 1 {
			return errDown
		}
		return healthy(ctx, b, commit)
	}
	run(t, config{BatchSize: 1, Backoff: time.Second}, everyOther, func(t *testing.T, f *fixture) {
		for range 3 {
			f.write("a", "x")
			sleep(time.Second)
			assert.Zero(t, f.Len())
		}
	})
}

func TestLaterWritesWaitForTheFailedBatch(t *testing.T) {
	run(t, config{Merge: join, BatchSize: 1}, first(2, down), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		f.write("a", "2")
		sleep(0)
		f.write("a", "3")
		sleep(time.Minute)
		assert.Equal(t, []batch{{"a": "1"}, {"a": "1"}, {"a": "1"}, {"a": "23"}}, f.saves())
	})
}

func TestOnlyKeysLeftInTheBatchAreRetried(t *testing.T) {
	partial := func(_ context.Context, b batch, commit func(batch)) error {
		commit(batch{"a": b["a"]})
		delete(b, "a")
		return errDown
	}
	run(t, config{Merge: join, BatchSize: 2}, first(1, partial), func(t *testing.T, f *fixture) {
		f.commit(batch{"a": "0", "b": "0"})
		assert.Equal(t, "00", f.read("a")+f.read("b"))
		f.write("a", "1")
		f.write("b", "2")
		sleep(0)
		assert.Equal(t, "0102", f.read("a")+f.read("b"))
		sleep(time.Second)
		assert.Equal(t, []batch{{"a": "1", "b": "2"}, {"b": "2"}}, f.saves())
		assert.Equal(t, batch{"a": "01", "b": "02"}, f.stored())
	})
}

func TestRetryCanRepeatAWrite(t *testing.T) {
	replyLost := func(_ context.Context, b batch, commit func(batch)) error {
		commit(b)
		return errDown
	}
	run(t, config{Merge: join}, first(1, replyLost), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		require.NoError(t, f.Flush(t.Context()))
		assert.Equal(t, "11", f.read("a"))
	})
}

func TestSaveTimeout(t *testing.T) {
	run(t, config{BatchSize: 1, SaveTimeout: time.Second}, first(1, hung), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		sleep(time.Second)
		assert.Equal(t, []error{context.DeadlineExceeded}, f.reported())
		sleep(time.Second)
		assert.Equal(t, batch{"a": "1"}, f.stored())
	})
}

func TestSaveThatIgnoresItsContextIsNotOvertaken(t *testing.T) {
	cfg := config{Merge: join, BatchSize: 1, SaveTimeout: time.Second}
	run(t, cfg, first(1, slow(time.Minute, 0)), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		sleep(0)
		f.write("a", "2")
		sleep(time.Hour)
		assert.Equal(t, batch{"a": "12"}, f.stored())
	})
}

// exits are the ways in which a function can fail to return.
var exits = map[string]func(){"panic": func() { panic("boom") }, "Goexit": runtime.Goexit}

func TestSaveThatPanicsOrExitsIsRetried(t *testing.T) {
	for name, exit := range exits {
		t.Run(name, func(t *testing.T) {
			broken := func(context.Context, batch, func(batch)) error { exit(); return nil }
			run(t, config{}, first(1, broken), func(t *testing.T, f *fixture) {
				f.write("a", "1")
				require.NoError(t, f.Flush(t.Context()))
				assert.Equal(t, batch{"a": "1"}, f.stored())

				require.Len(t, f.reported(), 1)
				var panicked *defter.PanicError
				require.ErrorAs(t, f.reported()[0], &panicked)
				assert.Regexp(t, `^writebehind: Save (panicked: boom|called runtime.Goexit)$`, f.reported()[0].Error())
				assert.Contains(t, string(panicked.Stack), "flush_test.go")
			})
		})
	}
}

func TestBrokenCallbacksWedgeNothing(t *testing.T) {
	for name, exit := range exits {
		t.Run(name, func(t *testing.T) {
			cacheCfg := defter.Config[string, string]{
				MaxEntries: 10,
				OnRemove:   func(string, string, defter.Cause) { exit() },
			}
			cfg := config{Merge: join, OnError: func(error) { exit() }}
			runWithCache(t, cacheCfg, cfg, first(1, down), func(t *testing.T, f *fixture) {
				f.commit(batch{"a": "0", "b": "0"})
				assert.Equal(t, "00", f.read("a")+f.read("b"))
				f.write("a", "1")
				f.write("b", "2")
				require.NoError(t, f.Flush(t.Context()))
				assert.Equal(t, "0102", f.read("a")+f.read("b"))
			})
		})
	}
}

func TestCallbacksMayCallTheQueue(t *testing.T) {
	var q *fixture
	cfg := config{
		Merge:   func(older, newer string) string { return older + newer + strconv.Itoa(q.Len()) },
		OnError: func(error) { q.write("from OnError", "x") },
	}
	save := func(context.Context, batch, func(batch)) error {
		q.write("from Save", "x")
		return errDown
	}
	run(t, cfg, first(1, save), func(t *testing.T, f *fixture) {
		q = f
		f.write("a", "x")
		f.write("a", "y")
		sleep(time.Minute)
		assert.Equal(t, batch{"a": "xy1", "from Save": "x", "from OnError": "x"}, f.stored())
	})
}
