package defter

import (
	"fmt"
	"log/slog"
	"reflect"
	"sync"

	"github.com/defter/defter/internal/erased"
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
// The table weighs the rest. Under MaxWeight it gives the weights.
type sizer struct {
	key, value heapsize.Weigher

	extra  int64    // what the policy spends on an entry outside the table
	logged sync.Map // each reflect.Type whose refusal has been logged
}

// newSizer returns nil for a cache that counts neither bytes nor weights.
func newSizer(cfg *settings, keys *erased.Keys, values *erased.Type) *sizer {
	if cfg.maxBytes == 0 && cfg.maxWeight == 0 && !cfg.hasSize {
		return nil
	}
	s := &sizer{key: heapsize.For(keys.Reflect()), value: heapsize.For(values.Reflect())}
	if cfg.policy == VolatileTTL && cfg.maxWeight == 0 {
		s.extra = table.HeapEntryBytes
	}
	return s
}

// countsHeap reports whether the tables, tags and shards count toward a cap too.
func (st *storage) countsHeap() bool { return st.sizer != nil && st.cfg.maxWeight == 0 }

// keptWeight returns the weight of a value that takes over from one with a weight. That was of the old value, so it
// stays only where the cache has no way to weigh the new.
func (st *storage) keptWeight(old int64) int64 {
	if st.cfg.maxWeight == 0 || st.cfg.hasSize {
		return 0
	}
	return old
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

// store makes ch store the value. The key and value are the caller's own copies. It may run user code.
func (st *storage) store(ch *change, key, value erased.Ptr) {
	ch.op = opStore
	if st.sizer == nil {
		return
	}
	if !st.cfg.hasSize {
		st.adoptKey(key)
	}
	st.weigh(ch, key, value)
}

// adoptKey gives a key strings of its own, if the table will keep them and bytes are counted. A string that was cut
// from a longer one would keep all of that alive.
func (st *storage) adoptKey(key erased.Ptr) {
	if st.countsHeap() && !st.valueConfig.IsText(key) {
		st.sizer.key.CopyStrings(key.Unsafe())
	}
}

// maxSize is beyond any real heap, and leaves room to add without overflow.
const maxSize = 1 << 50

// weigh sets the bytes of a change that stores a value, or refuses it. It may run user code.
func (st *storage) weigh(ch *change, key, value erased.Ptr) {
	var size int64
	var cause *heapsize.NotPlainError
	switch {
	case ch.weight != 0:
		size = ch.weight
		if st.countsHeap() && !st.cfg.hasSize {
			st.sizer.value.CopyStrings(value.Unsafe())
		}
	case st.cfg.hasSize:
		size = st.adapter.size(key.Lend(), value.Lend())
	case st.cfg.maxWeight != 0:
		size = 1
	default:
		size, cause = st.weighPair(key, value)
	}
	switch {
	case cause != nil:
		ch.refuse(st.sizer.refusal(cause, ch.by))
	case ch.weight < 0:
		ch.refuse(fmt.Errorf("defter: Weight is %d; it must not be negative", size))
	case size < 0:
		ch.refuse(fmt.Errorf("defter: Size returned %d; it must not be negative", size))
	case size > maxSize:
		ch.refuse(ErrTooLarge)
	default:
		ch.bytes = st.sizer.extra + size
	}
}

func (st *storage) weighPair(key, value erased.Ptr) (int64, *heapsize.NotPlainError) {
	keyBytes, cause := st.weighKey(key)
	if cause != nil {
		return 0, cause
	}
	valueBytes, cause := st.sizer.value.Adopt(value.Unsafe())
	return keyBytes + valueBytes, cause
}

func (st *storage) weighKey(key erased.Ptr) (int64, *heapsize.NotPlainError) {
	if st.valueConfig.IsText(key) {
		return 0, nil
	}
	return st.sizer.key.Weigh(key.Unsafe())
}

// weighNegative weighs a negative entry, whose key has no value to go with it to Config.Size. A key that
// may not be read in full is no reason to forget the failure.
func (st *storage) weighNegative(key erased.Ptr, err error) int64 {
	if !st.countsHeap() {
		return st.capacity.meanWeight() // whatever the units, a flood of them is then as bounded as one of values
	}
	bytes := st.negativeConfig.EntryBytes()
	if err != ErrNotFound { //nolint:errorlint // only the very sentinel is shared
		bytes += heapsize.Error(err)
	}
	if !st.cfg.hasSize {
		if keyBytes, cause := st.weighKey(key); cause == nil {
			return bytes + keyBytes
		}
	}
	return bytes + st.sizer.key.Shallow(key.Unsafe())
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
