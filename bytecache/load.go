package bytecache

import (
	"bytes"
	"context"
	"errors"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
	flights "github.com/defter/defter/internal/flight"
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

// A flight is the load of one key by loads. It may store its value for as long as it is registered there.
type flight interface{ Registered() bool }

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
	ownKey := []byte(key)
	stored, ok := c.lookAgain(ownKey)
	if ok {
		c.needless.Add(1)
		return stored, Options{}, nil
	}
	value, opts, err := load(ctx, []byte(key))
	if err != nil {
		return nil, opts, err
	}
	value = bytes.Clone(value)
	ch := change{loads: c.loads, flight: flights.RunnerOf(ctx).(flight)}
	c.put(&ch, &pair{ownKey, value}, &opts)
	return value, opts, nil
}

// lookAgain is for a flight whose caller may have missed just before a write, or before another flight ended.
func (c *Cache) lookAgain(key []byte) (stored []byte, ok bool) {
	s, digest := c.locate(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := s.find(digest, key)
	if !s.isLive(slot) {
		return nil, false
	}
	s.supersede(c.loads, key)
	return s.records.AppendValue(nil, indexedIn(slot).record), true
}

// longestKeptKey bounds the memory that a shard keeps for supersede.
const longestKeptKey = 4 << 10

// supersede keeps the key's load from being cached or joined, and forgets its negative entry. It needs s.mu,
// which makes that one step with the write. The locks of loads are never held while s.mu is taken.
func (s *shard) supersede(loads *loads, key []byte) {
	name := append(s.keyCopy[:0], key...) //nolint:gocritic // passing the key on would move every caller's to the heap
	loads.Delete(erased.View(name))
	if len(name) <= longestKeptKey {
		s.keyCopy = name
	}
}
