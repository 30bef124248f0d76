package writebehind_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/writebehind"
)

// Values in these tests are strings, and merging joins them. So a write that is lost, repeated or
// out of order shows in the result.
type (
	config    = writebehind.Config[string, string]
	batch     = map[string]string
	unwritten = []writebehind.Unwritten[string, string]
)

var errDown = errors.New("store is down")

func join(older, newer string) string { return older + newer }

// A fixture is a queue, its cache, and a store that appends what it is given.
type fixture struct {
	*writebehind.Queue[string, string]
	t     *testing.T
	cache *defter.Cache[string, string]
	start time.Time

	mu       sync.Mutex // guards the fields below
	rows     batch
	attempts []batch
	times    []time.Duration // of the attempts
	errs     []error
	loads    int
}

// A saver stands between the queue and the store. It may fail, wait, or commit.
type saver func(ctx context.Context, b batch, commit func(batch)) error

func healthy(_ context.Context, b batch, commit func(batch)) error {
	commit(b)
	return nil
}

func down(context.Context, batch, func(batch)) error { return errDown }

// first uses bad for n attempts, and is healthy afterwards.
func first(n int, bad saver) saver {
	return func(ctx context.Context, b batch, commit func(batch)) error {
		if n--; n >= 0 {
			return bad(ctx, b, commit)
		}
		return healthy(ctx, b, commit)
	}
}

// slow commits after one pause, and returns after another.
func slow(before, after time.Duration) saver {
	return func(_ context.Context, b batch, commit func(batch)) error {
		time.Sleep(before)
		commit(b)
		time.Sleep(after)
		return nil
	}
}

func hung(ctx context.Context, _ batch, _ func(batch)) error {
	<-ctx.Done()
	return ctx.Err()
}

// run calls test in a bubble, with a queue that has cfg.
func run(t *testing.T, cfg config, save saver, test func(*testing.T, *fixture)) {
	t.Helper()
	runWithCache(t, defter.Config[string, string]{MaxEntries: 100}, cfg, save, test)
}

func runWithCache(t *testing.T, cacheCfg defter.Config[string, string], cfg config, save saver, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cache, err := defter.New(cacheCfg)
		require.NoError(t, err)
		f := &fixture{t: t, cache: cache, start: time.Now(), rows: batch{}}
		cfg.Save = func(ctx context.Context, b batch) error {
			f.locked(func() {
				f.attempts = append(f.attempts, maps.Clone(b))
				f.times = append(f.times, f.now())
			})
			return save(ctx, b, f.commit)
		}
		if cfg.OnError == nil {
			cfg.OnError = func(err error) { f.locked(func() { f.errs = append(f.errs, err) }) }
		}
		f.Queue, err = writebehind.New(cache, cfg)
		require.NoError(t, err)
		defer func() {
			_, _ = f.Close(f.within(0))
			sleep(time.Hour) // lets slow saves and loads end
		}()
		test(t, f)
	})
}

// sleep lets d pass, and everything that is due by then happen.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (f *fixture) now() time.Duration { return time.Since(f.start) }

func (f *fixture) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	f.t.Cleanup(cancel)
	return ctx
}

func (f *fixture) locked(fn func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fn()
}

func (f *fixture) commit(b batch) {
	f.locked(func() {
		for key, value := range b {
			f.rows[key] += value
		}
	})
}

func (f *fixture) load(_ context.Context, key string) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.loads++
	if value, ok := f.rows[key]; ok {
		return value, nil
	}
	return "", defter.ErrNotFound
}

// slowLoad reads the store after one pause, and returns after another.
func (f *fixture) slowLoad(before, after time.Duration) defter.Loader[string, string] {
	return func(ctx context.Context, key string) (string, error) {
		time.Sleep(before)
		defer time.Sleep(after)
		return f.load(ctx, key)
	}
}

func (f *fixture) write(key, value string) {
	f.t.Helper()
	require.NoError(f.t, f.Write(f.t.Context(), key, value))
}

func (f *fixture) read(key string) string {
	f.t.Helper()
	value, err := f.GetOrLoad(f.t.Context(), key, f.load)
	require.NoError(f.t, err)
	return value
}

func (f *fixture) stored() (rows batch) {
	f.locked(func() { rows = maps.Clone(f.rows) })
	return rows
}

func (f *fixture) saves() (attempts []batch) {
	f.locked(func() { attempts = slices.Clone(f.attempts) })
	return attempts
}

func (f *fixture) saveTimes() (times []time.Duration) {
	f.locked(func() { times = slices.Clone(f.times) })
	return times
}

func (f *fixture) reported() (errs []error) {
	f.locked(func() { errs = slices.Clone(f.errs) })
	return errs
}

func (f *fixture) loadCount() (n int) {
	f.locked(func() { n = f.loads })
	return n
}
