// Package batch turns a bulk loader into loaders that merge and split. Keys that are asked for at
// about the same time share one call of it, and no call gets more keys than the source accepts.
//
// A Batcher keeps nothing: pass its Load or LoadMany to a cache. See docs/batch.md.
package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/defter/defter"
)

// Config describes a Batcher. Every field has a default.
type Config struct {
	// MaxKeys is the most keys in one call of the loader. 0 means 500.
	MaxKeys int
	// MaxWait is the longest that a key waits for company. 0 means 10 ms. A lone key on an idle
	// Batcher does not wait.
	MaxWait time.Duration
	// MaxCalls limits the calls of the loader that are under way; more wait their turn, however long
	// that takes. 0 means 8.
	MaxCalls int
	// Context is a hook for tracing. It gets the contexts of a batch's callers, in the order of their
	// arrival, and returns one whose values the loader gets. Without it the loader gets no values, since
	// it serves all the callers and one caller's values must not decide what the others get.
	Context func(callers []context.Context) context.Context
}

// A Batcher merges and splits the keys that it is asked for. It is safe for concurrent use. It needs
// no closing, and an idle one has no goroutine.
type Batcher[K comparable, V any] struct {
	source *source
}

// New returns a Batcher that calls load, or an error that names each field at fault.
//
// The loader runs on a goroutine of its own, and gets each key once. Its context has none of the
// callers' values, and the latest of their deadlines if all have one. It is cancelled when the last caller
// has left.
func New[K comparable, V any](load defter.BulkLoader[K, V], cfg Config) (*Batcher[K, V], error) {
	err := errors.Join(notNegative("MaxKeys", cfg.MaxKeys), notNegative("MaxWait", cfg.MaxWait), notNegative("MaxCalls", cfg.MaxCalls))
	if load == nil {
		err = errors.Join(err, errors.New("batch: loader is nil"))
	}
	if err != nil {
		return nil, err
	}
	cfg.MaxKeys = cmp.Or(cfg.MaxKeys, 500)
	cfg.MaxWait = cmp.Or(cfg.MaxWait, 10*time.Millisecond)
	cfg.MaxCalls = cmp.Or(cfg.MaxCalls, 8)
	return &Batcher[K, V]{newSource(untyped(load), cfg)}, nil
}

func untyped[K comparable, V any](load defter.BulkLoader[K, V]) loader {
	return func(ctx context.Context, keys []any) (values any, missing int, err error) {
		typed := make([]K, len(keys))
		for i, key := range keys {
			typed[i], _ = key.(K) // it is nil if not
		}
		loaded, err := load(ctx, typed)
		for _, key := range keys {
			k, _ := key.(K)
			if _, found := loaded[k]; !found {
				missing++
			}
		}
		return loaded, missing, err
	}
}

func notNegative[T int | time.Duration](field string, value T) error {
	if value < 0 {
		return fmt.Errorf("batch: %s is %v; it must not be negative", field, value)
	}
	return nil
}

// Load is a defter.Loader. Its answer comes from a call of the loader that begins after Load does. A
// key that the loader leaves out is defter.ErrNotFound, and a panic is a *defter.PanicError. If ctx
// ends, Load returns its error, and the other callers are not affected.
func (b *Batcher[K, V]) Load(ctx context.Context, key K) (V, error) {
	values, err := b.LoadMany(ctx, []K{key})
	value, found := values[key]
	if !found && err == nil {
		return value, defter.ErrNotFound
	}
	return value, err
}

// LoadMany is a defter.BulkLoader, and otherwise like Load. It takes any number of keys, and returns
// the values of those that exist. With an error, which is that of the first call to leave one of the
// keys unanswered, it still returns the values that it has.
func (b *Batcher[K, V]) LoadMany(ctx context.Context, keys []K) (map[K]V, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	seen := make(map[K]bool, len(keys))
	distinct := make([]any, 0, len(keys))
	for _, key := range keys {
		if !seen[key] {
			seen[key] = true
			distinct = append(distinct, key)
		}
	}
	values := make(map[K]V, len(distinct))
	err := b.source.fetch(ctx, distinct, func(loaded, key any) bool {
		from, _ := loaded.(map[K]V)
		k, _ := key.(K)
		value, found := from[k]
		if found {
			values[k] = value
		}
		return found
	})
	return values, err
}
