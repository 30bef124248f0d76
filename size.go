package defter

import (
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"unsafe"

	"github.com/defter/defter/internal/heapsize"
	"github.com/defter/defter/internal/table"
)

// SizeOf returns the heap that v keeps alive, as MaxBytes counts it. It is for a Config.Size that
// weighs only part of a value.
//
// That is what v points to, without v itself: a number weighs nothing, and a slice weighs its array
// and all that the elements point to.
//
// A struct that leads to a lock or a channel may be in use. From there on, SizeOf counts strings, the
// targets of pointers, and slices and maps themselves, but not what slices, maps and interfaces hold.
// To count those, take the lock and pass the fields.
func SizeOf(v any) int64 { return heapsize.Unboxed(v) }

// A sizer weighs what keys and values point to, in a cache that counts bytes: one with MaxBytes or Size.
// The table weighs the rest.
type sizer struct {
	key   keyWeigher
	value heapsize.Weigher // unused if Config.Size is set

	extra    int64    // what the policy spends on an entry outside the table
	negative int64    // what a negative entry takes by itself
	logged   sync.Map // each reflect.Type whose refusal has been logged
}

type keyWeigher struct {
	heapsize.Weigher
	plain bool // New has checked the type, since there is no Config.Size
}

// newSizer returns nil for a cache that does not count bytes.
func newSizer[K comparable, V any](cfg *Config[K, V]) *sizer {
	if cfg.MaxBytes == 0 && cfg.Size == nil {
		return nil
	}
	s := &sizer{
		key:      keyWeigher{heapsize.For(reflect.TypeFor[K]()), cfg.Size == nil},
		value:    heapsize.For(reflect.TypeFor[V]()),
		negative: negativeBytes[K](),
	}
	if cfg.Policy == VolatileTTL {
		s.extra = table.HeapItemBytes
	}
	return s
}

// checkPlain returns ErrCannotWeigh for a type that needs Config.Size.
func checkPlain(t reflect.Type) error {
	if cause := heapsize.For(t).Check(); cause != nil {
		return cannotWeigh(cause)
	}
	return nil
}

func cannotWeigh(cause *heapsize.NotPlainError) error {
	return fmt.Errorf("%w: %w; set Config.Size, or leave out a field on the way to it with the tag `defter:\"-\"`", ErrCannotWeigh, cause)
}

// measure weighs the key of a negative entry, which has no value to go with it to Config.Size. A key that
// may not be read in full is no reason to forget the failure.
func measure[K any](w keyWeigher, key K) int64 {
	if w.plain {
		if bytes, cause := w.Weigh(unsafe.Pointer(&key)); cause == nil {
			return bytes
		}
	}
	return w.Shallow(unsafe.Pointer(&key))
}

// adopt gives a key and a value strings of their own, and weighs them.
func (s *sizer) adopt(key, value unsafe.Pointer) (int64, *heapsize.NotPlainError) {
	keyBytes, cause := s.key.Adopt(key)
	if cause != nil {
		return 0, cause
	}
	valueBytes, cause := s.value.Adopt(value)
	return keyBytes + valueBytes, cause
}

// refusal returns the error for an entry that is not plain. Only a write tells its caller, so for a load or a
// save it is logged, once for each type.
func (s *sizer) refusal(cause *heapsize.NotPlainError, by origin) error {
	err := cannotWeigh(cause)
	if by == byWrite {
		return err
	}
	_, logged := s.logged.LoadOrStore(cause.Type, nil)
	if !logged {
		slog.Error("defter: a value was not cached", "error", err)
	}
	return err
}

// maxSize is beyond any real heap, and leaves room to add without overflow.
const maxSize = 1 << 50

// weigh sets the bytes of a change that stores a value, or refuses it. It may run user code.
func (r *rules[K, V]) weigh(ch *change[K, V]) {
	ch.bytes = r.sizer.extra
	if r.cfg.Size == nil {
		bytes, cause := r.sizer.adopt(unsafe.Pointer(&ch.key), unsafe.Pointer(&ch.value))
		ch.bytes += bytes
		if cause != nil {
			ch.refuse(r.sizer.refusal(cause, ch.by))
		}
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
