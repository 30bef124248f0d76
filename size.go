package defter

import (
	"fmt"

	"github.com/defter/defter/internal/heapsize"
	"github.com/defter/defter/internal/table"
)

// SizeOf returns the heap that v keeps alive, as MaxBytes counts it. It is for a Config.Size that
// weighs only part of a value.
//
// That is what v points to, without v itself: a number weighs nothing, and a slice weighs its array
// and all that the elements point to. No other goroutine may be changing any of it. docs/usage.md
// lists what cannot be seen.
func SizeOf(v any) int64 { return heapsize.Unboxed(v) }

// A sizer weighs what keys and values point to, in a cache that counts bytes: one with MaxBytes or Size.
// The table weighs the rest.
type sizer[K comparable, V any] struct {
	key   func(K) int64 // nil for a type that points to nothing
	value func(V) int64 // the same, and if Config.Size weighs both

	extra    int64 // what the policy spends on an entry outside the table
	negative int64 // what a negative entry takes by itself
}

// newSizer returns nil for a cache that does not count bytes.
func newSizer[K comparable, V any](cfg *Config[K, V]) *sizer[K, V] {
	if cfg.MaxBytes == 0 && cfg.Size == nil {
		return nil
	}
	s := &sizer[K, V]{negative: negativeBytes[K]()}
	if cfg.Size == nil {
		s.key, s.value = heapsize.Measurer[K](), heapsize.Measurer[V]()
	} else {
		// Size cannot weigh the key of a negative entry, which has no value to go with it. Nor has its
		// user promised that what a key points to stays unchanged.
		s.key = heapsize.Shallow[K]()
	}
	if cfg.Policy == VolatileTTL {
		s.extra = table.HeapItemBytes
	}
	return s
}

func measure[T any](measurer func(T) int64, v T) int64 {
	if measurer == nil {
		return 0
	}
	return measurer(v)
}

// maxSize is beyond any real heap, and leaves room to add without overflow.
const maxSize = 1 << 50

// weigh sets the bytes of a change that stores a value, or refuses it. It may run user code.
func (r *rules[K, V]) weigh(ch *change[K, V]) {
	ch.bytes = r.sizer.extra
	if r.cfg.Size == nil {
		ch.bytes += measure(r.sizer.key, ch.key) + measure(r.sizer.value, ch.value)
		return
	}
	switch size := r.cfg.Size(ch.key, ch.value); {
	case size < 0:
		ch.refuse(fmt.Errorf("defter: Size returned %d; it must not be negative", size))
	case size > maxSize:
		ch.refuse(ErrTooLarge)
	default:
		ch.bytes += size
	}
}
