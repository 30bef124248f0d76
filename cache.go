package defter

import (
	"io"
	"iter"
	"time"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/observe"
	"github.com/defter/defter/internal/table"
)

// A Cache maps keys to values within a cap. Operations on one key are linearizable. Make one with
// New.
type Cache[K comparable, V any] struct {
	// Go compiles these methods again in every package whose types lead to a Cache. So each only puts its
	// arguments in variables, and calls the engine.
	engine engine
	cfg    Config[K, V] // fixed by New
}

// New returns a cache, or an error that names the field of cfg at fault. With MaxBytes and no Size, it
// returns ErrCannotWeigh unless K and V are plain data.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	s, keys, values := settingsOf(&cfg), erased.KeysOf[K](), erased.TypeOf[V]()
	if err := s.validate(keys, values); err != nil {
		return nil, err
	}
	s.fillDefaults()
	cfg.Shards, cfg.LoadTimeout, cfg.MaxLoads, cfg.Codec = s.shards, s.loadTimeout, s.maxLoads, s.codec
	c := &Cache[K, V]{cfg: cfg}
	c.engine.init(s, keys, values, &typed[K, V]{&c.cfg})
	return c, nil
}

// Get returns the key's value. It never loads, and never returns a stale value.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	k, v := erased.Var[K]{V: key}, erased.Var[V]{}
	var l table.Lookup
	if erased.FitsWord(&k) {
		l = c.engine.hits.Word(erased.To(&k), erased.To(&v))
	} else {
		l = c.engine.hits.Text(erased.To(&k), erased.To(&v))
	}
	if l.Progress == table.Counted {
		return v.V, true
	}
	found, observed := c.engine.get(l, erased.To(&k), erased.To(&v))
	if observed {
		c.observeMiss(&k)
	}
	return v.V, found
}

// observeMiss copies the key's strings, which may be on the stack.
func (c *Cache[K, V]) observeMiss(k *erased.Var[K]) {
	c.engine.observers.Miss(erased.To(&erased.Var[K]{V: erased.Keep[K](c.engine.keys, erased.ToLookup(k))}))
}

// GetEntry is Get, and also says when the value expires.
func (c *Cache[K, V]) GetEntry(key K) (Entry[K, V], bool) {
	var v erased.Var[V]
	expiresAt, ok := c.engine.getEntry(erased.To(&erased.Var[K]{V: key}), erased.To(&v))
	if !ok {
		return Entry[K, V]{}, false
	}
	return Entry[K, V]{Key: key, Value: v.V, ExpiresAt: expiresAt}, true
}

// Peek returns the key's entry, never a stale one. It has no effect on the policy, on a sliding
// deadline or on Stats.
func (c *Cache[K, V]) Peek(key K) (Entry[K, V], bool) { return c.peek(key, 0) }

// PeekStale is Peek, and also returns a value that is within a stale window. A loader can use it to
// ask its source whether the old value still stands.
func (c *Cache[K, V]) PeekStale(key K) (Entry[K, V], bool) { return c.peek(key, c.engine.retention) }

func (c *Cache[K, V]) peek(key K, window time.Duration) (Entry[K, V], bool) {
	k, v := erased.Var[K]{V: key}, erased.Var[V]{}
	expiresAt, stale, ok := c.engine.peek(erased.To(&k), erased.To(&v), window)
	if !ok {
		return Entry[K, V]{}, false
	}
	return Entry[K, V]{key, v.V, expiresAt, stale}, true
}

// Oldest returns the least recently used live entry that is not pinned, with no effect on the order.
// Only LRU with one shard keeps such an order; any other cache returns false.
func (c *Cache[K, V]) Oldest() (Entry[K, V], bool) {
	var v vars[K, V]
	deadline, ok := c.engine.oldest(erased.To(&v.key), erased.To(&v.value))
	if !ok {
		return Entry[K, V]{}, false
	}
	return Entry[K, V]{Key: v.key.V, Value: v.value.V, ExpiresAt: c.engine.clock.Time(deadline)}, true
}

// All yields the live values, with no effect on the policy or Stats. Each key that stays present is
// yielded exactly once. No lock is held while the loop's body runs, so it may use the cache.
//
// Under LRU with one shard, the order is from the least recently used to the most, and then the
// pinned. Otherwise it is not specified.
func (c *Cache[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		var v erased.Var[V]
		c.engine.all(erased.To(&v), func(key erased.Ptr) bool { return yield(*erased.At[K](key), v.V) })
	}
}

// Set stores the value, in place of any entry and its options. A load of the key that is under way
// will not be cached.
//
// If the value is refused, with ErrTooLarge, ErrFull or ErrCannotWeigh, no other key is harmed. The
// key's outdated value is removed, unless a pin or the policy protects it.
func (c *Cache[K, V]) Set(key K, value V) error {
	return c.engine.setPlain(erased.To(&erased.Var[K]{V: key}), erased.To(&erased.Var[V]{V: value}))
}

// SetWith is Set with options.
func (c *Cache[K, V]) SetWith(key K, value V, opts Options) error {
	return c.engine.set(erased.To(&erased.Var[K]{V: key}), erased.To(&erased.Var[V]{V: value}), &opts)
}

// SetIfAbsent stores the value unless the key has a live one, which it then returns with loaded
// true. That counts as a use of the entry, but not in Stats.
func (c *Cache[K, V]) SetIfAbsent(key K, value V) (actual V, loaded bool, err error) {
	var present erased.Var[V]
	loaded, err = c.engine.setIfAbsent(erased.To(&erased.Var[K]{V: key}), erased.To(&erased.Var[V]{V: value}), erased.To(&present))
	switch {
	case loaded:
		actual = present.V
	case err == nil:
		actual = value
	}
	return actual, loaded, err
}

// Update atomically replaces the key's value with what fn makes of it, and returns the key's value
// afterwards. A present entry keeps its deadline and options. If fn returns false, nothing changes.
//
// It holds no lock while fn runs, and runs fn again if the value changed meanwhile. After a few such
// tries, other writers of that key wait for it, for about twice as long as fn has taken.
func (c *Cache[K, V]) Update(key K, fn func(old V, found bool) (V, bool)) (V, error) {
	var v erased.Var[V]
	err := c.engine.update(erased.To(&erased.Var[K]{V: key}), erased.To(&v), func(found bool) bool {
		value, write := fn(v.V, found)
		if write {
			v.V = value
		}
		return write
	})
	if err != nil {
		v = erased.Var[V]{}
	}
	return v.V, err
}

// Touch gives a live entry a new deadline, ttl from now, and reports whether there was one. The ttl
// reads as Options.TTL does, and becomes the entry's own: it slides by it, and a reload keeps it. A negative
// one removes the entry. Touch does not put off a refresh.
func (c *Cache[K, V]) Touch(key K, ttl time.Duration) bool {
	return c.engine.touch(erased.To(&erased.Var[K]{V: key}), erased.To(&erased.Var[V]{}), ttl)
}

// Delete removes the key, and reports whether it had a live value. It also forgets a negative entry
// and a stale value, and a load of the key that is under way will not be cached.
func (c *Cache[K, V]) Delete(key K) bool { return c.engine.delete(erased.To(&erased.Var[K]{V: key})) }

// DeleteIf atomically removes the key if its live value matches, and returns that value. Where nothing
// matches, nothing changes, and a load under way is still kept. It runs match as Update runs its
// function.
func (c *Cache[K, V]) DeleteIf(key K, match func(V) bool) (V, bool) {
	var v erased.Var[V]
	deleted := c.engine.deleteIf(erased.To(&erased.Var[K]{V: key}), erased.To(&v), ifLive, func() bool { return match(v.V) })
	if !deleted {
		v = erased.Var[V]{}
	}
	return v.V, deleted
}

// DeleteFunc removes the entries that match, stale ones too, and returns how many were live. Loads
// under way and negative entries have no value to match, so it supersedes or forgets them all.
func (c *Cache[K, V]) DeleteFunc(match func(K, V) bool) int {
	return c.engine.deleteFunc(func(key, value erased.Ptr) bool { return match(*erased.At[K](key), *erased.At[V](value)) })
}

// InvalidateTag deletes every entry that carries one of the tags, at a cost in proportion to their
// number. That includes the result of a load that began before it and names the tag only when it
// ends; a caller who joins such a load afterwards loads anew.
func (c *Cache[K, V]) InvalidateTag(tags ...string) { c.engine.invalidateTags(tags) }

// Clear removes everything that was stored before it, and supersedes every load under way.
func (c *Cache[K, V]) Clear() { c.engine.clear() }

// Close empties the cache and cancels its loads. It runs OnRemove, but waits for no loader or save.
// Afterwards reads miss, and writes and loads get ErrClosed. It always returns nil.
//
// Close is optional: a cache that is dropped is collected, and an idle one has no goroutine.
func (c *Cache[K, V]) Close() error {
	c.engine.close()
	return nil
}

// Save writes the cache's values to w, with their deadlines and options. Every later
// release can restore them. A key or value that the default codec would damage is an error.
//
// It holds no lock while it encodes or writes, so the cache stays in use. Each key that stays present
// is saved once, with a value that it had during the call. Save before Close, which empties the cache.
func (c *Cache[K, V]) Save(w io.Writer) error { return during("saving a snapshot", c.engine.save(w)) }

// SaveFile is Save to a file, which it replaces atomically: after any failure the file is whole,
// either the old or the new. A new file is private to its owner. Its directory must exist.
func (c *Cache[K, V]) SaveFile(path string) error { return c.engine.saveFile(path) }

// Restore adds the entries of a snapshot that Save wrote, and reads nothing past its end. Deadlines
// are absolute, so the time since Save counts. An entry with no TTL or ExpiresAt of its own lives no
// longer than one that this cache stores now.
//
// It skips a key that is present, even as stale, being loaded or saved, or remembered as not found. It
// undoes no write, Delete or InvalidateTag made while it runs; Clear, DeleteFunc, or more writes or
// invalidations than it can remember, stop it with an error.
//
// Pinned entries come first. Entries that the cache could evict take only free room, and the rest of
// them are left out. If others do not fit, Restore goes on, and returns ErrFull or ErrTooLarge.
//
// A snapshot that is cut, corrupt, newer or of other types is an error, as is a value that cannot be weighed. The entries restored before
// the fault stay: each has passed a checksum.
func (c *Cache[K, V]) Restore(r io.Reader) error {
	return during("restoring a snapshot", c.engine.restore(r))
}

// RestoreFile is Restore from a file. If there is none, as on a first start, the error is
// fs.ErrNotExist by errors.Is.
func (c *Cache[K, V]) RestoreFile(path string) error { return c.engine.restoreFile(path) }

// Len returns the number of values held, including expired ones that are not yet swept.
func (c *Cache[K, V]) Len() int { return int(c.engine.capacity.values()) }

// Stats returns the current figures. It takes each shard's lock in turn.
func (c *Cache[K, V]) Stats() Stats { return c.engine.stats() }

// RunningLoads yields the keys whose loaders are under way, with how long each has run. It is for finding loads that are stuck.
func (c *Cache[K, V]) RunningLoads() iter.Seq2[K, time.Duration] {
	return func(yield func(K, time.Duration) bool) {
		c.engine.loads.Running(func(key erased.Ptr, took time.Duration) bool { return yield(*erased.At[K](key), took) })
	}
}

// Observe adds an observer, until stop is called.
func (c *Cache[K, V]) Observe(o Observer[K]) (stop func()) {
	return observe.Add(&c.engine.observers, o.Miss, o.Load)
}

// Forecast estimates the recent hit ratio at five or more caps, from a quarter to four times the
// present one, in rising order. A cache with both caps has both scaled. It returns nil without
// Config.Forecast or a cap, or before there is enough traffic.
func (c *Cache[K, V]) Forecast() []Estimate { return c.engine.estimates() }

// Config returns the cache's configuration, with its current caps and with defaults filled in.
func (c *Cache[K, V]) Config() Config[K, V] {
	cfg := c.cfg
	cfg.MaxEntries, cfg.MaxBytes, cfg.MaxWeight = c.engine.caps()
	return cfg
}

// MaxBytes returns the present cap in bytes, which package autosize may be changing. It is 0 for a cache
// that was made without one.
func (c *Cache[K, V]) MaxBytes() int64 {
	_, maxBytes, _ := c.engine.caps()
	return maxBytes
}

// SetMaxEntries changes the MaxEntries that New was given, and evicts down to it. If more than n
// entries may not be evicted, it returns ErrFull and leaves everything as it was.
func (c *Cache[K, V]) SetMaxEntries(n int) error { return c.engine.setMaxEntries(n) }

// SetMaxBytes changes the MaxBytes that New was given, and evicts down to it. If more than n bytes
// may not be evicted, it returns ErrFull and leaves everything as it was.
func (c *Cache[K, V]) SetMaxBytes(n int64) error {
	return c.engine.setMaxSize("MaxBytes", c.cfg.MaxBytes, n)
}

// SetMaxWeight is SetMaxBytes for MaxWeight.
func (c *Cache[K, V]) SetMaxWeight(n int64) error {
	return c.engine.setMaxSize("MaxWeight", c.cfg.MaxWeight, n)
}
