package defter

import (
	"context"
	"errors"
)

// WriteThrough saves the value, then caches it. Writers of one key take turns, so that cache and
// store agree on which was last; save must not write the same key through again. The entry keeps its
// tags, pin and sliding.
//
// If save fails or panics, or the key is written or invalidated in another way meanwhile, the entry
// is deleted, since what the store holds is not known. Once saved it returns nil, even where the
// cache has no room for the value.
func (c *Cache[K, V]) WriteThrough(ctx context.Context, key K, value V, save func(context.Context, K, V) error) error {
	return c.writeThrough(ctx, key, value, nil, save)
}

// WriteThroughWith is WriteThrough with options, which replace the entry's.
func (c *Cache[K, V]) WriteThroughWith(ctx context.Context, key K, value V, opts Options, save func(context.Context, K, V) error) error {
	return c.writeThrough(ctx, key, value, &opts, save)
}

// A saver is the queue of one key's WriteThroughs.
type saver struct {
	claim               // of the one whose turn it is
	turn  chan struct{} // full during a turn
	users int           // in the queue or in their turn; guarded by the stripe's lock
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
	m := mutation[K, V]{c: c}
	defer m.finish()

	s := c.shardOf(hash)
	w := s.enterSaver(key)
	defer s.leaveSaver(key, w)
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
	case <-c.closing:
	}
	if c.closed.Load() {
		return ErrClosed
	} else if err := ctx.Err(); err != nil {
		return err
	}

	s.mu.Lock()
	w.claim = claim{unread: c.tagLog.end.Load()}
	kept, _ := c.heldTraits(s, hash, key)
	s.mu.Unlock()

	ch := change[K, V]{}
	defer func() {
		if !ch.applied {
			m.apply(&change[K, V]{key: key, hash: hash, by: bySave, erase: true})
		}
	}()
	if err := save(ctx, key, value); err != nil {
		return err
	}

	// A load that landed during the save may have given the entry its tags. No older one may land now.
	s.mu.Lock()
	s.supersede(key, bySave)
	if now, held := c.heldTraits(s, hash, key); held {
		kept = now
	}
	s.mu.Unlock()
	t := c.renewed(kept)
	if opts != nil {
		t = c.traitsFor(opts)
	}
	if len(t.tags) > 0 {
		w.watch(newTagLinks(&key, t.tags).has)
	}
	ch = change[K, V]{key: key, hash: hash, by: bySave, claim: &w.claim}
	c.store(&ch, value, &t)
	m.apply(&ch)
	return nil
}

func (s *shard[K, V]) enterSaver(key K) *saver {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.savers.get(key)
	if w == nil {
		w = &saver{turn: make(chan struct{}, 1)}
		s.savers.put(key, w)
	}
	w.users++
	return w
}

func (s *shard[K, V]) leaveSaver(key K, w *saver) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.users--; w.users == 0 {
		s.savers.remove(key)
	}
}
