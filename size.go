package defter

import (
	"fmt"

	"github.com/defter/defter/internal/heapsize"
)

// A scale weighs the parts of a cache that counts bytes: one with MaxBytes or Size.
type scale[K comparable, V any] struct {
	key   func(*K) int64
	value func(*V) int64 // nil if Config.Size weighs both

	weighed, extended, absence, tagLink, tagHead int64 // what each of these takes by itself
}

// newScale returns nil for a cache that does not count bytes.
func newScale[K comparable, V any](cfg *Config[K, V]) (*scale[K, V], error) {
	if cfg.MaxBytes == 0 && cfg.Size == nil {
		return nil, nil
	}
	s := &scale[K, V]{
		weighed:  heapsize.Of[weighed[K, V]](),
		extended: heapsize.Of[extended[K, V]](),
		absence:  heapsize.Of[absence[K]](),
		tagLink:  heapsize.Of[tagLink[K]](),
		tagHead:  heapsize.Of[tagHead[K]](),
	}
	if cfg.Policy == VolatileTTL {
		s.extended += deadlineHeapBytes
	}

	if cfg.Size == nil {
		s.key, s.value = byPointer(heapsize.Measurer[K]()), byPointer(heapsize.Measurer[V]())
	} else {
		// Size cannot weigh the key of a negative entry, which has no value to go with it. Nor has its
		// user promised that what a key points to stays unchanged.
		s.key = byPointer(heapsize.Shallow[K]())
	}
	return s, nil
}

func byPointer[T any](measure func(T) int64) func(*T) int64 {
	if measure == nil {
		return func(*T) int64 { return 0 }
	}
	return func(v *T) int64 { return measure(*v) }
}

// maxPayload is beyond any real heap, and leaves room to add without overflow.
const maxPayload = 1 << 50

// weigh adds to a new entry the heap that its key and value point to. It may run user code.
func (c *Cache[K, V]) weigh(e *entry[K, V]) error {
	if c.cfg.Size == nil {
		*weightOf(e) += c.scale.key(&e.Key) + c.scale.value(&e.Value)
		return nil
	}
	switch size := c.cfg.Size(e.Key, e.Value); {
	case size < 0:
		return fmt.Errorf("defter: Size returned %d; it must not be negative", size)
	case size > maxPayload:
		return ErrTooLarge
	default:
		*weightOf(e) += size
		return nil
	}
}

// shellBytes returns what an entry takes without its payload.
func (c *Cache[K, V]) shellBytes(e *entry[K, V]) int64 {
	switch x := extensionOf(e); {
	case c.scale == nil:
		return 0
	case x == nil:
		return c.scale.weighed
	default:
		return c.scale.extended + c.scale.tagLink*x.tags.count()
	}
}

// usageOf returns what an entry counts toward the caps.
func (c *Cache[K, V]) usageOf(e *entry[K, V]) usage {
	if c.scale == nil {
		return usage{entries: 1}
	}
	return usage{entries: 1, bytes: *weightOf(e)}
}
