package defter

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// wantsRefresh reports whether a loading hit on an entry with the deadline should start a reload.
func (c *Cache[K, V]) wantsRefresh(deadline int64) bool {
	return c.cfg.RefreshBefore != 0 && deadline != never && c.clock.Reached(deadline-int64(c.cfg.RefreshBefore))
}

// wantsReload is wantsRefresh for a lookup that has been served, perhaps a stale value.
func (c *Cache[K, V]) wantsReload(l *lookup[K, V]) bool { return l.stale || c.wantsRefresh(l.deadline) }

// fallBack answers with the stale value if the load failed or the caller ran out of time. It looks
// the value up afresh, since it may have been invalidated during the wait.
func (cl *call[K, V]) fallBack(l *lookup[K, V]) {
	canceled := errors.Is(l.err, context.Canceled) && errors.Is(cl.ctx.Err(), context.Canceled)
	if l.err == nil || canceled || errors.Is(l.err, ErrNotFound) || errors.Is(l.err, ErrLoadCycle) {
		return
	}
	switch e, _ := cl.c.shardOf(l.hash).values.Find(l.hash, l.key); {
	case cl.c.within(e, 0):
		l.serve(e, hit)
	case cl.c.within(e, cl.c.cfg.StaleIfError):
		l.serve(e, staleHit)
	}
}

// Refresh reloads the key now, superseding any load begun before it, and returns the result. Readers
// keep the old value meanwhile, and after any failure but ErrNotFound. The entry keeps its tags, pin
// and sliding.
func (c *Cache[K, V]) Refresh(ctx context.Context, key K, load Loader[K, V]) (V, error) {
	l := lookup[K, V]{key: key, hash: c.hash(key)}
	if load == nil {
		return l.value, errNilLoader
	}
	c.reload(ctx, &l, load.source(), true)
	return l.value, l.err
}

// RefreshWith is Refresh with a loader that chooses the entry's options.
func (c *Cache[K, V]) RefreshWith(ctx context.Context, key K, load LoaderWith[K, V]) (Entry[K, V], error) {
	if load == nil {
		return Entry[K, V]{}, errNilLoader
	}
	l := lookup[K, V]{key: key, hash: c.hash(key)}
	c.reload(ctx, &l, load.source(), true)
	return c.entryOf(&l), l.err
}

// reload loads the key whatever the cache holds. It supersedes a load under way, or else joins it.
func (c *Cache[K, V]) reload(ctx context.Context, l *lookup[K, V], load source[K, V], supersede bool) {
	if l.err = c.loadable(l.key); l.err != nil {
		return
	}
	cl, s := c.newCall(ctx), c.shardOf(l.hash)
	s.mu.Lock()
	if supersede && cl.ended == nil && !cl.parent.awaits(l.key) {
		s.supersede(l.key, byLoad)
	}
	cl.board(s, l)
	s.mu.Unlock()
	cl.launch(load)
	cl.await(l)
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
	return c.keepWarm(ctx, key, every, load.source())
}

// KeepWarmWith is KeepWarm with a loader that chooses the entry's options.
func (c *Cache[K, V]) KeepWarmWith(ctx context.Context, key K, every time.Duration, load LoaderWith[K, V]) error {
	if load == nil {
		return errNilLoader
	}
	return c.keepWarm(ctx, key, every, load.source())
}

func (c *Cache[K, V]) keepWarm(ctx context.Context, key K, every time.Duration, load source[K, V]) error {
	if every <= 0 {
		return fmt.Errorf("defter: KeepWarm's interval is %v; it must be positive", every)
	}
	hash := c.hash(key)
	if !validKey(key) {
		return ErrInvalidKey
	}
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		c.reload(ctx, &lookup[K, V]{key: key, hash: hash}, load, false)
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		case <-c.closing:
			return ErrClosed
		}
	}
}
