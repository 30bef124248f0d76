package defter

import (
	"cmp"
	"context"
	"fmt"
	"time"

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

func (r *rules[K, V]) reloadsInBackground() bool {
	return r.cfg.RefreshBefore != 0 || r.cfg.StaleWhileRevalidate != 0
}

// reloadPause returns how long after a failed load the key gets no reload in the background.
func (r *rules[K, V]) reloadPause() time.Duration {
	return cmp.Or(r.cfg.ErrorBackoff, defaultReloadPause)
}

// mayWantReload rules out most entries by their deadline alone. It needs no lock.
func (s *shard[K, V]) mayWantReload(deadline int64) bool {
	return deadline != never && (deadline <= s.movedUpTo.Load() || s.clock.Reached(s.reloadTime(deadline, 0)))
}

// noteMoved is told of a deadline that has left its entry's reload behind. It needs s.mu.
func (s *shard[K, V]) noteMoved(deadline int64) {
	if deadline > s.movedUpTo.Load() {
		s.movedUpTo.Store(deadline)
	}
}

// wantsRefresh is wantsReload for a caller without the lock, who has found a live value with the deadline.
func (s *shard[K, V]) wantsRefresh(hash uint64, key K, deadline int64) bool {
	if !s.mayWantReload(deadline) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := s.values.Find(hash, key)
	return slot.Found() && s.wantsReload(slot)
}

// wantsReload reports whether a loading hit on the entry should start a reload. It needs s.mu.
func (s *shard[K, V]) wantsReload(slot table.Slot[K, V]) bool {
	deadline := deadlineOf(slot)
	return s.mayWantReload(deadline) && s.clock.Reached(s.reloadTime(deadline, slot.Attr(reloadColumn)))
}

// Refresh reloads the key now, superseding any load begun before it, and returns the result. Readers
// keep the old value meanwhile, and after any failure but ErrNotFound. The entry keeps its TTL, tags,
// pin, sliding and NotAfter, and starts a new life.
func (c *Cache[K, V]) Refresh(ctx context.Context, key K, load Loader[K, V]) (V, error) {
	if load == nil {
		var zero V
		return zero, errNilLoader
	}
	l := c.reload(ctx, key, request[K, V]{load: source[K, V]{plain: load}, reload: supersedeLoad})
	return l.value, l.err
}

// RefreshWith is Refresh with a loader that chooses the entry's options.
func (c *Cache[K, V]) RefreshWith(ctx context.Context, key K, load LoaderWith[K, V]) (Entry[K, V], error) {
	if load == nil {
		return Entry[K, V]{}, errNilLoader
	}
	l := c.reload(ctx, key, request[K, V]{load: source[K, V]{with: load}, reload: supersedeLoad})
	return c.entryOf(&l), l.err
}

// reload loads the key whatever the cache holds. That is no lookup in Stats.
func (c *Cache[K, V]) reload(ctx context.Context, key K, req request[K, V]) lookup[K, V] {
	lookups := [1]lookup[K, V]{{key: key, hash: c.hash(key), counted: true}}
	lookups[0].failure = c.unloadable(key)
	if lookups[0].err == nil {
		c.fetch(ctx, lookups[:], req)
	}
	return lookups[0]
}

// KeepWarm loads the key now and then at every interval, so that its readers never miss; choose an
// interval well below the TTL. It blocks until ctx ends or the cache closes, and returns why.
//
// A failed load leaves the old value, counts in Stats and is tried again at the next interval. Loads
// never overlap, so a slow one is kept. To keep the key from eviction too, pin it with KeepWarmWith.
func (c *Cache[K, V]) KeepWarm(ctx context.Context, key K, every time.Duration, load Loader[K, V]) error {
	if load == nil {
		return errNilLoader
	}
	return c.keepWarm(ctx, key, every, source[K, V]{plain: load})
}

// KeepWarmWith is KeepWarm with a loader that chooses the entry's options.
func (c *Cache[K, V]) KeepWarmWith(ctx context.Context, key K, every time.Duration, load LoaderWith[K, V]) error {
	if load == nil {
		return errNilLoader
	}
	return c.keepWarm(ctx, key, every, source[K, V]{with: load})
}

func (c *Cache[K, V]) keepWarm(ctx context.Context, key K, every time.Duration, load source[K, V]) error {
	if every <= 0 {
		return fmt.Errorf("defter: KeepWarm's interval is %v; it must be positive", every)
	}
	if !validKey(key) {
		return ErrInvalidKey
	}
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		c.reload(ctx, key, request[K, V]{load: load, reload: joinAnyLoad, detached: true})
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		case <-c.closing:
			return ErrClosed
		}
	}
}
