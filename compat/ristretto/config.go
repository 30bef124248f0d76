package ristretto

import (
	"cmp"
	"errors"
	"reflect"
	"time"
)

// Config describes a cache. Its functions are called with no lock held, and may use the cache.
type Config[K Key, V any] struct {
	// NumCounters must be positive, and tunes nothing.
	NumCounters int64
	// MaxCost caps the sum of the values' costs, in any unit.
	MaxCost int64
	// BufferItems must be positive, and tunes nothing.
	BufferItems int64
	// Metrics fills in Cache.Metrics.
	Metrics bool

	// OnEvict hears of each value that is evicted, expires or is cleared. OnEvict and OnReject run one at a
	// time, on a goroutine of the cache's, where a panic is logged.
	OnEvict func(item *Item[V])
	// OnReject hears of each value that Set does not store, for its cost or because of ShouldUpdate.
	OnReject func(item *Item[V])
	// OnExit hears once of each value that the cache is done with: where OnEvict or OnReject would, just after
	// it, or within the call that overwrites or deletes the value. Calls may overlap.
	OnExit func(val V)

	// ShouldUpdate decides whether cur replaces prev, which is the key's live value. It is asked again if that
	// changes meanwhile.
	ShouldUpdate func(cur, prev V) bool
	// KeyToHash gives the Key and Conflict of an Item. The cache itself compares keys in full.
	KeyToHash func(key K) (uint64, uint64)
	// Cost gives the cost of a value that is set with a cost of 0. It runs within Set, and calls may overlap.
	Cost func(value V) int64
	// IgnoreInternalCost stops the cache from adding to each cost what the original does: 56, or 44 on 32 bits.
	IgnoreInternalCost bool
	// TtlTickerDurationInSec tunes nothing.
	TtlTickerDurationInSec int64 //nolint:revive // the original's name
}

// An Item is a value that was evicted or rejected.
type Item[V any] struct {
	Key        uint64 // an integer key itself, and otherwise a hash that differs between processes
	Conflict   uint64 // 0 for an integer key, and otherwise its xxHash
	Value      V
	Cost       int64
	Expiration time.Time // zero: never
}

// settings are a Config without its types. A function is nil if the Config's is, except for hash.
type settings struct {
	numCounters, maxCost, bufferItems int64
	metrics, ignoreInternalCost       bool
	keyKind                           reflect.Kind

	onEvict, onReject func(Item[any])
	onExit            func(value any)
	shouldUpdate      func(cur, prev any) bool
	hash              func(anyKey) (uint64, uint64)
}

func settingsOf[K Key, V any](config Config[K, V]) *settings {
	s := &settings{
		numCounters: config.NumCounters, maxCost: config.MaxCost, bufferItems: config.BufferItems,
		metrics: config.Metrics, ignoreInternalCost: config.IgnoreInternalCost, keyKind: reflect.TypeFor[K]().Kind(),
		onEvict: takingAny(config.OnEvict), onReject: takingAny(config.OnReject),
	}
	if config.OnExit != nil {
		s.onExit = func(value any) { config.OnExit(valueOf[V](value)) }
	}
	if config.ShouldUpdate != nil {
		s.shouldUpdate = func(cur, prev any) bool { return config.ShouldUpdate(valueOf[V](cur), valueOf[V](prev)) }
	}
	s.hash = anyKey.hash
	if config.KeyToHash != nil {
		s.hash = func(k anyKey) (uint64, uint64) {
			var key K
			k.copyTo(reflect.ValueOf(&key).Elem())
			return config.KeyToHash(key)
		}
	}
	return s
}

func takingAny[V any](callback func(*Item[V])) func(Item[any]) {
	if callback == nil {
		return nil
	}
	return func(item Item[any]) {
		callback(&Item[V]{item.Key, item.Conflict, valueOf[V](item.Value), item.Cost, item.Expiration})
	}
}

// validate has the original's texts.
func (s *settings) validate() error {
	return cmp.Or(positive("NumCounters", s.numCounters), positive("MaxCost", s.maxCost), positive("BufferItems", s.bufferItems))
}

func positive(field string, value int64) error {
	switch {
	case value == 0:
		return errors.New(field + " can't be zero")
	case value < 0:
		return errors.New(field + " can't be negative")
	}
	return nil
}
