package bytecache

import (
	"bytes"
	"context"
	"errors"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/words"
)

// A Loader fetches a key's value from its source, as a [defter.Loader] does. The key is its own copy, and the
// value is copied as soon as it returns.
type Loader func(ctx context.Context, key []byte) ([]byte, error)

// A LoaderWith is a Loader that chooses the entry's options. With ErrNotFound, they can shorten the life of
// the negative entry.
type LoaderWith func(ctx context.Context, key []byte) ([]byte, Options, error)

var errNilLoader = errors.New("bytecache: loader is nil")

// loads is an ordinary cache that runs the loaders. It has the flights and the negative entries, counts
// misses, and tells observers. It never holds a value: storing one in a shard deletes its key here, like any
// write, which supersedes the very flight that loaded it. That flight still answers those who wait.
type loads = defter.Cache[string, []byte]

// A watch follows the writes to a key, for the loaders that are running for it. The shard's lock guards it.
type watch struct {
	key     string
	loaders int
	writes  uint64
}

// GetOrLoad appends the key's value to dst, and loads it on a miss: once, however many ask. With an error it
// returns dst as it was. Everything that [defter.Cache.GetOrLoad] says holds here.
func (c *Cache) GetOrLoad(ctx context.Context, dst, key []byte, load Loader) ([]byte, error) {
	if load == nil {
		return dst, errNilLoader
	}
	dst, ok := c.probe(dst, key)
	if ok {
		return dst, nil
	}
	return c.fetch(ctx, dst, key, func(ctx context.Context, key []byte) ([]byte, Options, error) {
		value, err := load(ctx, key)
		return value, Options{}, err
	})
}

// GetOrLoadWith is GetOrLoad with a loader that chooses the entry's options.
func (c *Cache) GetOrLoadWith(ctx context.Context, dst, key []byte, load LoaderWith) ([]byte, error) {
	if load == nil {
		return dst, errNilLoader
	}
	dst, ok := c.probe(dst, key)
	if ok {
		return dst, nil
	}
	return c.fetch(ctx, dst, key, load)
}

// probe is Get for a caller that goes on to load.
func (c *Cache) probe(dst, key []byte) ([]byte, bool) {
	s, digest := c.locate(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	dst, ok := s.get(dst, digest, key)
	s.hasLoaded = s.hasLoaded || !ok
	return dst, ok
}

func (c *Cache) fetch(ctx context.Context, dst, key []byte, load LoaderWith) ([]byte, error) {
	loaded, err := c.loads.GetOrLoadWith(ctx, string(key), func(ctx context.Context, key string) ([]byte, defter.Options, error) {
		value, opts, err := c.run(ctx, key, load)
		return value, defter.Options{TTL: opts.TTL, ExpiresAt: opts.ExpiresAt}, err
	})
	return append(dst, loaded.Value...), err
}

// run is the body of a flight. It stores the loader's value, unless the key is written first.
func (c *Cache) run(ctx context.Context, key string, load LoaderWith) ([]byte, Options, error) {
	ch := change{key: []byte(key), loads: c.loads}
	stored, ok := c.startWatch(&ch, key)
	if ok { // its caller missed just before a write, or before another flight ended
		c.needless.Add(1)
		return stored, Options{}, nil
	}
	defer c.endWatch(&ch)

	value, opts, err := load(ctx, []byte(key))
	if err != nil {
		return nil, opts, err
	}
	ch.value = bytes.Clone(value)
	if ctx.Err() == nil { // or the callers have been told that it failed
		c.put(&ch, &opts)
	}
	return ch.value, opts, nil
}

// startWatch makes the change depend on there being no write from now on. If the key has a live value, it
// returns that instead.
func (st *store) startWatch(ch *change, key string) (stored []byte, ok bool) {
	s, digest := st.locate(ch.key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot := s.find(digest, ch.key); s.isLive(slot) {
		ch.loads.Delete(key)
		return s.records.AppendValue(nil, slot.Value()), true
	}
	w := s.watches.Get(key)
	if w == nil {
		w = &watch{key: key}
		s.watches.Add(&w.key, w)
	}
	w.loaders++
	ch.watch, ch.writes = w, w.writes
	return nil, false
}

func (st *store) endWatch(ch *change) {
	s, _ := st.locate(ch.key)
	s.mu.Lock()
	defer s.mu.Unlock()
	ch.watch.loaders--
	if ch.watch.loaders == 0 {
		s.watches.Remove(ch.watch.key)
	}
}

// supersede keeps the key's load from being cached or joined, and forgets its negative entry. It needs s.mu,
// which makes that one step with the write. The locks of loads are never held while s.mu is taken.
func (s *shard) supersede(loads *loads, key []byte) {
	name := words.View(key)
	if w := s.watches.Get(name); w != nil {
		w.writes++
	}
	loads.Delete(name)
}
