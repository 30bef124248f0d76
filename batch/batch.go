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
}

// A Batcher merges and splits the keys that it is asked for. It is safe for concurrent use. It needs
// no closing, and an idle one has no goroutine.
type Batcher[K comparable, V any] struct {
	load  defter.BulkLoader[K, V]
	cfg   Config
	queue *queue[K, V]
}

// New returns a Batcher that calls load, or an error that names each field at fault.
//
// The loader runs on a goroutine of its own, and gets each key once. Its context has the values of the
// first caller in the batch, and the latest of the callers' deadlines if all have one. It is cancelled
// when the last caller has left.
func New[K comparable, V any](load defter.BulkLoader[K, V], cfg Config) (*Batcher[K, V], error) {
	err := errors.Join(notNegative("MaxKeys", cfg.MaxKeys), notNegative("MaxWait", cfg.MaxWait), notNegative("MaxCalls", cfg.MaxCalls))
	if load == nil {
		err = errors.Join(err, errors.New("batch: loader is nil"))
	}
	if err != nil {
		return nil, err
	}
	b := &Batcher[K, V]{load: load, cfg: Config{
		MaxKeys:  cmp.Or(cfg.MaxKeys, 500),
		MaxWait:  cmp.Or(cfg.MaxWait, 10*time.Millisecond),
		MaxCalls: cmp.Or(cfg.MaxCalls, 8),
	}}
	b.queue = newQueue(b, nil, b.cfg.MaxCalls)
	return b, nil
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
	values := make(map[K]V, len(keys))
	var failure error
	for _, s := range b.queueFor(ctx).add(ctx, distinct(keys)) {
		err := s.collect(ctx, values)
		// Passing on one call's "not found" would say the same of the keys of a call that failed.
		if failure == nil && !errors.Is(err, defter.ErrNotFound) {
			failure = err
		}
	}
	return values, failure
}

// queueFor returns the queue of the batch whose loader is the caller, or else the Batcher's own.
func (b *Batcher[K, V]) queueFor(ctx context.Context) *queue[K, V] {
	if outer, ok := ctx.Value(b).(*batch[K, V]); ok && !outer.answered() {
		return outer.nested()
	}
	return b.queue
}

func distinct[K comparable](keys []K) []K {
	seen := make(map[K]bool, len(keys))
	once := make([]K, 0, len(keys))
	for _, key := range keys {
		if !seen[key] {
			seen[key] = true
			once = append(once, key)
		}
	}
	return once
}
