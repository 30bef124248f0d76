package defter

import (
	"cmp"
	"context"
	"fmt"
	"iter"
)

// WarmConfig paces Warm.
type WarmConfig struct {
	BatchSize   int // keys for each call of the loader; 0 means 500
	Concurrency int // batches under way at once; 0 means 4
	// Progress, if set, is told after each batch how many keys are done, found or not. It runs on
	// Warm's own goroutine.
	Progress func(done int)
}

// Warm loads those of the keys that are not cached, in batches, as GetOrLoadMany does. It reads the
// keys no further ahead than it loads them. After an error it starts no more batches, waits for
// those under way, and returns the error; what was loaded stays.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq[K], load BulkLoader[K, V], cfg WarmConfig) error {
	return c.warm(ctx, keys, plainBulk(load), cfg)
}

// WarmWith is Warm with a loader that chooses each entry's options.
func (c *Cache[K, V]) WarmWith(ctx context.Context, keys iter.Seq[K], load BulkLoader[K, Loaded[V]], cfg WarmConfig) error {
	return c.warm(ctx, keys, bulkWithOptions(load), cfg)
}

func (c *Cache[K, V]) warm(ctx context.Context, keys iter.Seq[K], load bulkSource[K, V], cfg WarmConfig) error {
	switch {
	case load == nil:
		return errNilLoader
	case cfg.BatchSize < 0:
		return fmt.Errorf("defter: BatchSize is %d; it must not be negative", cfg.BatchSize)
	case cfg.Concurrency < 0:
		return fmt.Errorf("defter: Concurrency is %d; it must not be negative", cfg.Concurrency)
	}

	type report struct {
		keys int
		err  error
	}
	reports := make(chan report)
	returned := make(chan struct{}) // frees the batches if keys or Progress panics
	defer close(returned)
	run := func(batch []K) {
		r := report{keys: len(batch)}
		ended := false
		defer func() {
			if !ended { // in a Guard
				r.err = newPanicError(recover())
			}
			select {
			case reports <- r:
			case <-returned:
			}
		}()
		_, r.err = c.loadMany(ctx, batch, load)
		ended = true
	}

	var failure error
	active, done := 0, 0
	collect := func() {
		r := <-reports
		active--
		failure = cmp.Or(failure, r.err)
		if r.err == nil && cfg.Progress != nil {
			done += r.keys
			cfg.Progress(done)
		}
	}
	for batch := range batches(keys, cmp.Or(cfg.BatchSize, 500)) {
		failure = ctx.Err()
		if failure != nil {
			break
		}
		go run(batch)
		active++
		if active == cmp.Or(cfg.Concurrency, 4) {
			collect()
		}
		if failure != nil {
			break
		}
	}
	for active > 0 {
		collect()
	}
	return failure
}

func batches[K any](keys iter.Seq[K], size int) iter.Seq[[]K] {
	return func(yield func([]K) bool) {
		var batch []K
		for key := range keys {
			batch = append(batch, key)
			if len(batch) == size {
				if !yield(batch) {
					return
				}
				batch = nil
			}
		}
		if len(batch) > 0 {
			yield(batch)
		}
	}
}
