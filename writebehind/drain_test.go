package writebehind_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

func TestFlushWaitsForEarlierWritesOnly(t *testing.T) {
	run(t, config{BatchSize: 2, Interval: time.Hour}, slow(time.Second, 0), func(t *testing.T, f *fixture) {
		require.NoError(t, f.Flush(t.Context()))
		f.write("a", "1")
		f.write("b", "1")
		f.write("c", "1")
		time.AfterFunc(1500*time.Millisecond, func() { f.write("later", "1") })
		require.NoError(t, f.Flush(t.Context()))
		assert.Equal(t, 2*time.Second, f.now())
		assert.Equal(t, batch{"a": "1", "b": "1", "c": "1"}, f.stored())
	})
}

func TestFlushThatGivesUpKeepsTheWrites(t *testing.T) {
	run(t, config{}, first(8, down), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		assert.ErrorIs(t, f.Flush(t.Context()), errDown)
		sleep(time.Hour)
		assert.Equal(t, batch{"a": "1"}, f.stored())
	})
}

func TestCloseFlushesEverything(t *testing.T) {
	run(t, config{BatchSize: 2, Interval: time.Hour}, first(7, down), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		f.write("b", "1")
		f.write("c", "1")
		left, err := f.Close(f.within(time.Minute))
		require.NoError(t, err)
		assert.Empty(t, left)
		assert.Equal(t, batch{"a": "1", "b": "1", "c": "1"}, f.stored())

		assert.Equal(t, "1", f.read("a"))
		assert.ErrorIs(t, f.Write(t.Context(), "a", "2"), defter.ErrClosed)
		assert.ErrorIs(t, f.Flush(t.Context()), defter.ErrClosed)
		_, err = f.Close(t.Context())
		assert.ErrorIs(t, err, defter.ErrClosed)
	})
}

func TestCloseSavesUnderItsContext(t *testing.T) {
	type traceKey struct{}
	var trace any
	save := func(ctx context.Context, b batch, commit func(batch)) error {
		trace = ctx.Value(traceKey{})
		return healthy(ctx, b, commit)
	}
	run(t, config{}, save, func(t *testing.T, f *fixture) {
		f.write("a", "1")
		_, err := f.Close(context.WithValue(t.Context(), traceKey{}, "shutdown"))
		require.NoError(t, err)
		assert.Equal(t, "shutdown", trace)
	})
}

func TestCloseDoesNotSitOutAPause(t *testing.T) {
	run(t, config{BatchSize: 1, Backoff: time.Hour}, first(1, down), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		sleep(0)
		_, err := f.Close(f.within(time.Second))
		require.NoError(t, err)
		assert.Equal(t, batch{"a": "1"}, f.stored())
	})
}

func TestCloseHandsBackWhatItCouldNotWrite(t *testing.T) {
	for name, tc := range map[string]struct {
		save saver
		also error
	}{
		"failing store":               {down, errDown},
		"hung store":                  {hung, context.DeadlineExceeded},
		"store that ignores contexts": {slow(time.Minute, 0), context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, config{Merge: join, BatchSize: 1}, tc.save, func(t *testing.T, f *fixture) {
				f.write("a", "1")
				f.write("b", "x")
				f.write("a", "2")
				f.write("a", "3")

				left, err := f.Close(f.within(10 * time.Second))
				assert.Equal(t, 10*time.Second, f.now())
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.ErrorIs(t, err, tc.also)
				assert.Equal(t, unwritten{
					{Key: "a", Value: "1", Attempted: true},
					{Key: "b", Value: "x", Attempted: name == "failing store"}, // as a probe
					{Key: "a", Value: "23"},
				}, left)

				sleep(0)
				attempts := len(f.saves())
				sleep(time.Hour)
				assert.Len(t, f.saves(), attempts, "nothing is saved after Close")
				assert.Zero(t, f.Len())
			})
		})
	}
}

func TestCloseCancelsASaveThatBeganEarlier(t *testing.T) {
	run(t, config{BatchSize: 1}, hung, func(t *testing.T, f *fixture) {
		f.write("a", "1")
		_, err := f.Close(f.within(time.Second))
		require.Error(t, err)
		sleep(0)
		assert.Equal(t, []error{context.Canceled}, f.reported())
	})
}

func TestCloseWithoutADeadlineGivesUp(t *testing.T) {
	run(t, config{}, down, func(t *testing.T, f *fixture) {
		f.write("a", "1")
		left, err := f.Close(context.Background())
		assert.ErrorIs(t, err, errDown)
		assert.Equal(t, unwritten{{Key: "a", Value: "1", Attempted: true}}, left)
		assert.Len(t, f.saves(), 5)
	})
}

func TestCloseWithAnEndedContextSavesNothing(t *testing.T) {
	run(t, config{}, healthy, func(t *testing.T, f *fixture) {
		f.write("a", "1")
		left, err := f.Close(f.within(0))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, unwritten{{Key: "a", Value: "1"}}, left)
		sleep(time.Hour)
		assert.Empty(t, f.saves())
	})
}

func TestCloseReleasesThoseWhoWait(t *testing.T) {
	run(t, config{MaxPending: 1}, slow(time.Minute, 0), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		wrote, flushed := make(chan error, 1), make(chan error, 1)
		go func() { wrote <- f.Write(t.Context(), "b", "1") }()
		go func() { flushed <- f.Flush(t.Context()) }()
		sleep(0)

		left, _ := f.Close(f.within(time.Second))
		assert.Len(t, left, 1)
		assert.ErrorIs(t, <-wrote, defter.ErrClosed)
		assert.ErrorIs(t, <-flushed, defter.ErrClosed)
		assert.Equal(t, time.Second, f.now())
	})
}

func TestWriteThatMergesDuringCloseIsRefused(t *testing.T) {
	merge := func(older, newer string) string {
		time.Sleep(time.Second)
		return older + newer
	}
	run(t, config{Merge: merge, BatchSize: 1}, slow(2*time.Second, 0), func(t *testing.T, f *fixture) {
		f.write("a", "1")
		f.write("b", "1")
		wrote := make(chan error, 1)
		go func() { wrote <- f.Write(t.Context(), "b", "2") }()
		sleep(0)
		_, err := f.Close(t.Context())
		require.NoError(t, err)
		assert.ErrorIs(t, <-wrote, defter.ErrClosed)
		assert.Equal(t, batch{"a": "1", "b": "1"}, f.stored())
	})
}
