package defter

import (
	"errors"
	"fmt"
	"runtime"
)

// SetMaxEntries changes the MaxEntries that New was given, and evicts down to it. If more than n
// entries may not be evicted, it returns ErrFull and leaves everything as it was.
func (c *Cache[K, V]) SetMaxEntries(n int) error {
	switch {
	case c.cfg.MaxEntries == 0:
		return errors.New("defter: SetMaxEntries needs a cache that was made with MaxEntries")
	case n == Unlimited:
		return c.resize(func(limit *usage) { limit.entries = noLimit })
	case n <= 0:
		return fmt.Errorf("defter: MaxEntries is %d; it must be positive or Unlimited", n)
	}
	return c.resize(func(limit *usage) { limit.entries = int64(n) })
}

// SetMaxBytes changes the MaxBytes that New was given, and evicts down to it. If more than n bytes
// may not be evicted, it returns ErrFull and leaves everything as it was.
func (c *Cache[K, V]) SetMaxBytes(n int64) error {
	switch {
	case c.cfg.MaxBytes == 0:
		return errors.New("defter: SetMaxBytes needs a cache that was made with MaxBytes")
	case n <= 0:
		return fmt.Errorf("defter: MaxBytes is %d; it must be positive", n)
	}
	return c.resize(func(limit *usage) { limit.bytes = n })
}

func (c *Cache[K, V]) resize(edit func(limit *usage)) error {
	if c.closed.Load() {
		return ErrClosed
	}
	m := mutation[K, V]{c: c}
	defer m.finish()
	c.resizing.Lock()
	defer c.resizing.Unlock()

	before := c.room.limit.load()
	limit := before
	edit(&limit)
	for m.sweepSome() {
		m.refund()
	}
	stays := func(overhead int64) usage { return c.protected.load().plus(usage{bytes: overhead}) }
	if !stays(min(c.overhead.Load(), c.protected.overhead.Load())).within(limit) {
		return ErrFull
	}

	c.setLimit(limit)
	for c.absent.overdrawn() || c.room.overdrawn() {
		if !m.evictAnywhere(nil, !c.absent.overdrawn()) {
			if !stays(c.overhead.Load()).within(limit) { // protected entries came in meanwhile
				c.setLimit(before)
				return ErrFull
			}
			runtime.Gosched()
		}
		m.refund()
	}
	return nil
}

func (c *Cache[K, V]) setLimit(limit usage) {
	c.room.limit.store(limit)
	c.absent.limit.store(absentShare(limit))
}
