package writebehind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// Config describes a [Queue]. Only Save is required.
//
// Save, OnError and the cache's OnRemove run as part of a flush. They hold no lock, but must not
// wait for the queue, which is waiting for them.
type Config[K comparable, V any] struct {
	// Save writes a batch to the store. Calls never overlap. It must not modify the values, which
	// readers share, nor use the batch after it returns.
	//
	// After an error or a panic it is given the writes again, perhaps in smaller batches, so it should
	// write all or nothing, as a transaction does. Where it cannot, it should delete from the batch
	// each key that it has written, or that it gives up on: only the rest are retried.
	Save func(ctx context.Context, batch map[K]V) error

	// Merge combines two writes to a key, or a stored value and a write. For counters it adds.
	// Nil means that a write replaces what came before it.
	//
	// It must be associative and must not modify its arguments. It holds no lock, and runs again
	// if the key changed meanwhile.
	Merge func(older, newer V) V

	BatchSize  int           // this many keys start a flush, and no batch has more; 0 means 1,000
	Interval   time.Duration // a write this old starts a flush; 0 means one second
	MaxPending int           // the bound on Len, and so on BatchSize; 0 means 100,000

	SaveTimeout time.Duration // ends the context of each call of Save; 0 means one minute
	Backoff     time.Duration // the first pause before a retry, which then doubles; 0 means 100 ms
	MaxBackoff  time.Duration // the longest pause; 0 means 30 seconds, or Backoff if that is longer

	// OnError hears of each failed Save, and of a panic as an error that wraps a
	// *defter.PanicError. Where one write is at fault, the error is a *RefusedError[K, V].
	// Nil logs them with log/slog.
	OnError func(err error)
}

func (c Config[K, V]) validate() error {
	if c.Save == nil {
		return errors.New("writebehind: Config.Save is nil")
	}
	if c.MaxBackoff > 0 && c.MaxBackoff < c.Backoff {
		return fmt.Errorf("writebehind: Config.MaxBackoff (%v) is below Backoff (%v)", c.MaxBackoff, c.Backoff)
	}
	return errors.Join(
		notNegative("BatchSize", c.BatchSize),
		notNegative("Interval", c.Interval),
		notNegative("MaxPending", c.MaxPending),
		notNegative("SaveTimeout", c.SaveTimeout),
		notNegative("Backoff", c.Backoff),
		notNegative("MaxBackoff", c.MaxBackoff),
	)
}

func notNegative[T int | time.Duration](field string, value T) error {
	if value < 0 {
		return fmt.Errorf("writebehind: Config.%s is negative (%v)", field, value)
	}
	return nil
}

func (c Config[K, V]) withDefaults() Config[K, V] {
	c.MaxPending = cmp.Or(c.MaxPending, 100_000)
	c.BatchSize = min(cmp.Or(c.BatchSize, 1000), c.MaxPending)
	c.Interval = cmp.Or(c.Interval, time.Second)
	c.SaveTimeout = cmp.Or(c.SaveTimeout, time.Minute)
	c.MaxBackoff = cmp.Or(c.MaxBackoff, max(c.Backoff, 30*time.Second))
	c.Backoff = min(cmp.Or(c.Backoff, 100*time.Millisecond), c.MaxBackoff)
	if c.OnError == nil {
		c.OnError = logError
	}
	return c
}
