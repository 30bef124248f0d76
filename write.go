package defter

import "time"

// Set stores the value, in place of any entry and its options. A load of the key that is under way
// will not be cached.
//
// If the value is refused, with ErrTooLarge or ErrFull, no other key is harmed. The key's outdated
// value is removed, unless a pin or the policy protects it.
func (c *Cache[K, V]) Set(key K, value V) error { return c.SetWith(key, value, Options{}) }

// SetWith is Set with options.
func (c *Cache[K, V]) SetWith(key K, value V, opts Options) error {
	ch := change[K, V]{key: key, hash: c.hash(key)}
	if !validKey(key) {
		return ErrInvalidKey
	}
	m := mutation[K, V]{c: c}
	t := m.resolve(&opts)
	c.store(&ch, value, &t)
	m.apply(&ch)
	m.finish()
	return ch.err
}

// SetIfAbsent stores the value unless the key has a live one, which it then returns with loaded
// true. That counts as a use of the entry, but not in Stats.
func (c *Cache[K, V]) SetIfAbsent(key K, value V) (actual V, loaded bool, err error) {
	hash := c.hash(key)
	if !validKey(key) {
		return actual, false, ErrInvalidKey
	}
	for {
		e, slot := c.shardOf(hash).values.Find(hash, key)
		if e = c.use(hash, e, slot); e != nil {
			return e.Value, true, nil
		}
		ch := change[K, V]{key: key, hash: hash, only: ifLive}
		t := c.defaultTraits()
		c.store(&ch, value, &t)
		if c.mutate(&ch); ch.err != nil {
			return actual, false, ch.err
		} else if ch.applied {
			return value, false, nil
		}
	}
}

// Update atomically replaces the key's value with what fn makes of it, and returns the key's value
// afterwards. It holds no lock while fn runs, and runs fn again if the key changed meanwhile. A
// present entry keeps its deadline and options. If fn returns false, nothing changes.
func (c *Cache[K, V]) Update(key K, fn func(old V, found bool) (V, bool)) (V, error) {
	var zero V
	hash := c.hash(key)
	if !validKey(key) {
		return zero, ErrInvalidKey
	}
	for !c.closed.Load() {
		ch := change[K, V]{key: key, hash: hash, only: ifLive, seen: c.peek(hash, key), keepDeadline: true}
		old := zero
		if ch.seen != nil {
			old = ch.seen.Value
		}
		value, write := fn(old, ch.seen != nil)
		if !write {
			return old, nil
		}
		var t traits
		if ch.seen != nil {
			t = traitsOf(ch.seen)
		} else {
			t = c.defaultTraits()
		}
		c.store(&ch, value, &t)
		if c.mutate(&ch); ch.applied && ch.err != nil {
			return zero, ch.err
		} else if ch.applied {
			return value, nil
		}
	}
	return zero, ErrClosed
}

// Touch gives a live entry a new deadline, ttl from now, and reports whether there was one. The ttl
// reads as Options.TTL does. A sliding entry slides by it from then on.
func (c *Cache[K, V]) Touch(key K, ttl time.Duration) bool {
	hash := c.hash(key)
	for !c.closed.Load() {
		e := c.peek(hash, key)
		if e == nil {
			break
		}
		m := mutation[K, V]{c: c}
		t := traitsOf(e)
		t.deadline, t.slide = m.lifetime(ttl, t.slide != 0)
		ch := change[K, V]{key: key, hash: hash, by: byTouch, only: ifLive, seen: e}
		ch.value = c.newEntry(e.Key, e.Value, &t, c.usageOf(e).bytes-c.shellBytes(e))
		m.apply(&ch)
		m.finish()
		if ch.applied {
			return ch.err == nil
		}
	}
	return false
}

// Delete removes the key, and reports whether it had a live value. It also forgets a negative entry,
// a remembered error and a stale value, and a load of the key that is under way will not be cached.
func (c *Cache[K, V]) Delete(key K) bool {
	ch := change[K, V]{key: key, hash: c.hash(key), erase: true}
	c.mutate(&ch)
	return ch.wasLive
}

// DeleteFunc removes the entries that match, stale ones too, and returns how many were live. Loads
// under way, negative entries and remembered errors have no value to match, so it supersedes or
// forgets them all.
func (c *Cache[K, V]) DeleteFunc(match func(K, V) bool) int {
	// Before, so that an older load cannot land behind the scan; and after, for those begun during it.
	c.eachShard((*mutation[K, V]).forgetPending)
	defer c.eachShard((*mutation[K, V]).forgetPending)

	deleted := 0
	for e := range c.held() {
		for e != nil && match(e.Key, e.Value) {
			ch := change[K, V]{key: e.Key, hash: c.hash(e.Key), erase: true, only: ifHeld, seen: e}
			if c.mutate(&ch); ch.wasLive {
				deleted++
			}
			if ch.applied {
				break
			}
			e, _ = c.shardOf(ch.hash).values.Find(ch.hash, ch.key)
		}
	}
	return deleted
}

// Clear removes everything that was stored before it, and supersedes every load under way.
func (c *Cache[K, V]) Clear() {
	c.eachShard(func(m *mutation[K, V], s *shard[K, V]) {
		m.forgetPending(s)
		m.removeAll(s)
	})
}
