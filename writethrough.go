package defter

import (
	"cmp"
	"context"
	"errors"
)

// WriteThrough saves the value, then caches it. Writers of one key take turns, so that cache and
// store agree on which was last; save must not write the same key through again. The entry keeps its
// options, as after a Refresh.
//
// If save fails or panics, or the key is written or invalidated in another way meanwhile, the entry
// is deleted, since what the store holds is not known. Once saved it returns nil, even where the
// cache refuses the value.
func (c *Cache[K, V]) WriteThrough(ctx context.Context, key K, value V, save func(context.Context, K, V) error) error {
	return c.writeThrough(ctx, key, value, nil, save)
}

// WriteThroughWith is WriteThrough with options, which replace the entry's.
func (c *Cache[K, V]) WriteThroughWith(ctx context.Context, key K, value V, opts Options, save func(context.Context, K, V) error) error {
	return c.writeThrough(ctx, key, value, &opts, save)
}

func (c *Cache[K, V]) writeThrough(ctx context.Context, key K, value V, opts *Options, save func(context.Context, K, V) error) error {
	hash := c.hash(key)
	if !validKey(key) {
		return ErrInvalidKey
	}
	if save == nil {
		return errors.New("defter: save is nil")
	}
	// Callbacks wait until the turn is over, so that they may write the key through themselves.
	m := c.newMutation()
	defer m.finish()

	s := c.shardOf(hash)
	w := s.enterSave(key)
	defer s.leaveSave(key, w)
	select {
	case w.saveTurn <- struct{}{}:
		defer func() { <-w.saveTurn }()
	case <-ctx.Done():
	case <-c.closing:
	}
	if c.closed.Load() {
		return ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	s.mu.Lock()
	w.save = newClaim[K, V](&c.tagLog)
	kept := s.heldAttrs(s.values.Find(hash, key))
	s.mu.Unlock()

	ch := newChange[K, V](hash, key)
	ch.by, ch.guard = bySave, &w.save
	defer func() {
		if !ch.applied {
			uncertain := newChange[K, V](hash, key)
			uncertain.op, uncertain.by = opDelete, bySave
			m.apply(&uncertain)
		}
	}()
	if err := save(ctx, key, value); err != nil {
		return err
	}

	// A load that ended during the save may have given the entry its tags. No older one may store now.
	s.mu.Lock()
	s.supersede(key, bySave, opNone)
	kept = cmp.Or(s.heldAttrs(s.values.Find(hash, key)), kept)
	s.mu.Unlock()
	m.resolveOrRenew(&ch.attrs, opts, kept)
	w.save.carries(ch.tags)
	c.store(&ch, value)
	m.apply(&ch)
	return nil
}

func (s *shard[K, V]) enterSave(key K) *watch[K, V] {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.startWatch(key)
	if w.saveTurn == nil {
		w.saveTurn = make(chan struct{}, 1)
	}
	return w
}

func (s *shard[K, V]) leaveSave(key K, w *watch[K, V]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endWatch(key, w)
}
