package defter

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// A reload says what a loading method does about a key that is cached or loading.
type reload uint8

const (
	onlyOnMiss    reload = iota
	joinAnyLoad          // load it even if it is cached
	supersedeLoad        // and even if it is loading
)

// defaultReloadPause follows a failed load, where ErrorBackoff is not set.
const defaultReloadPause = time.Second

// refreshes reports whether entries that have no RefreshAfter of their own are reloaded while they are live.
func (st *storage) refreshes() bool { return st.cfg.refreshBefore != 0 || st.cfg.refreshAfter != 0 }

func (st *storage) reloadsInBackground() bool {
	return st.refreshes() || st.cfg.staleWhileRevalidate != 0
}

// reloadPause returns how long after a failed load the key gets no reload in the background.
func (st *storage) reloadPause() time.Duration {
	return cmp.Or(st.cfg.errorBackoff, defaultReloadPause)
}

// wantsReload reports whether a loading hit on the key, which was live, should look again under the lock.
func (s *shard) wantsReload(key erased.Key, deadline int64) bool {
	return s.st.clock.Reached(s.st.reloadTime(deadline, s.values.SharedAttr(key)))
}

// wantsReloadLocked reports whether a loading hit on the entry should start a reload.
func (s *shard) wantsReloadLocked(slot table.Slot) bool {
	return s.st.clock.Reached(s.st.reloadTime(deadlineOf(slot), slot.Attr(reloadColumn)))
}

// pauseReloadsLocked puts off the reloads of a value, or of a negative entry, until the time.
func (s *shard) pauseReloadsLocked(key erased.Key, slot table.Slot, until int64) {
	s.negatives.Load().pauseReloadsLocked(key, until)
	if !slot.Found() || !s.st.reloadsInBackground() && slot.Attr(refreshColumn) == 0 {
		return
	}
	if until > s.st.reloadTime(deadlineOf(slot), slot.Attr(reloadColumn)) {
		s.values.SetAttr(slot, reloadColumn, -until)
	}
}

// reload loads the key whatever the cache holds. That is no lookup in Stats.
func (e *engine) reload(ctx context.Context, r request, key, value erased.Ptr) (deadline int64, err error) {
	p := pair{e.keys.Key(key), value}
	l := [1]lookup{{failure: e.unloadable(key), counted: true}}
	if l[0].err == nil {
		e.fetch(ctx, &r, l[:], []pair{p})
	}
	return l[0].deadline, l[0].err
}

func (e *engine) keepWarm(ctx context.Context, key erased.Ptr, every time.Duration, loader any) error {
	if every <= 0 {
		return fmt.Errorf("defter: KeepWarm's interval is %v; it must be positive", every)
	}
	if !e.keys.Valid(key) {
		return ErrInvalidKey
	}
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		// A failure counts in Stats, and leaves the old value.
		_, _ = e.reload(ctx, request{loader: loader, reload: joinAnyLoad, detached: true}, key, e.valueConfig.Values.New())
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		case <-e.closing:
			return ErrClosed
		}
	}
}

// warm has batches cut the keys into batches of a size, and runs the loads that it starts.
func warm(ctx context.Context, cfg WarmConfig, batches func(size int, start func(keys int, load func() error) (more bool))) error {
	switch {
	case cfg.BatchSize < 0:
		return fmt.Errorf("defter: BatchSize is %d; it must not be negative", cfg.BatchSize)
	case cfg.Concurrency < 0:
		return fmt.Errorf("defter: Concurrency is %d; it must not be negative", cfg.Concurrency)
	}

	type report struct {
		keys int
		err  error
	}
	reports := make(chan report)
	var running sync.WaitGroup
	defer running.Wait()            // they use ctx, which may be reused once Warm has returned
	returned := make(chan struct{}) // frees the batches if keys or Progress panics
	defer close(returned)
	run := func(keys int, load func() error) {
		r := report{keys: keys}
		ended := false
		defer func() {
			if !ended { // in a Guard
				r.err = newPanicError(recover())
			}
			select {
			case reports <- r:
			case <-returned:
			}
		}()
		r.err = load()
		ended = true
	}

	var failure error
	active, done := 0, 0
	collect := func() {
		r := <-reports
		active--
		failure = cmp.Or(failure, r.err)
		if r.err == nil && cfg.Progress != nil {
			done += r.keys
			cfg.Progress(done)
		}
	}
	batches(cmp.Or(cfg.BatchSize, 500), func(keys int, load func() error) bool {
		failure = ctx.Err()
		if failure != nil {
			return false
		}
		running.Go(func() { run(keys, load) })
		active++
		if active == cmp.Or(cfg.Concurrency, 4) {
			collect()
		}
		return failure == nil
	})
	for active > 0 {
		collect()
	}
	return failure
}
