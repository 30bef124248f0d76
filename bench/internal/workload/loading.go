package workload

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/singleflight"

	"github.com/defter/defter"
	"github.com/defter/defter/bench/internal/contender"
)

// The contenders that only load.
var (
	// DefterInline has InlineLoads.
	DefterInline = contender.Contender{Name: "defter-inline", Library: "defter-inline", Class: contender.Ours}
	// Singleflight coalesces loads, but keeps nothing.
	Singleflight = contender.Contender{Name: "singleflight", Library: "singleflight", Class: contender.Limit}
	// Handoff is the least that a load on a goroutine of its own can cost. It coalesces nothing.
	Handoff = contender.Contender{Name: "handoff", Library: "handoff", Class: contender.Limit}
)

var (
	// Coalescers lists the Loaders that make one load for many callers, in their usual configurations.
	Coalescers = []contender.Contender{contender.Defter, contender.Otter, Singleflight}
	// Loaders lists the contenders that NewReadThrough knows.
	Loaders = []contender.Contender{contender.Defter, DefterInline, Handoff, contender.Otter, contender.OtterCoarse, Singleflight}
)

// A ReadThrough returns a key's value, from its source if need be.
type ReadThrough func(key string) (string, error)

// NewReadThrough puts one of the Loaders, with room for 32K entries of an hour, in front of source.
// Every call passes ctx.
func NewReadThrough(ctx context.Context, who contender.Contender, source func(key string) string) (ReadThrough, error) {
	load := func(_ context.Context, key string) (string, error) { return source(key), nil }
	switch who {
	case contender.Defter, DefterInline:
		c, err := newDefter(who)
		return func(key string) (string, error) { return c.GetOrLoad(ctx, key, load) }, err
	case Handoff:
		c, err := newDefter(who)
		return func(key string) (string, error) { return handOff(ctx, c, key, load) }, err
	case contender.Otter, contender.OtterCoarse:
		opts := otter.Options[string, string]{
			MaximumSize:      ChurnTTL.Capacity,
			InitialCapacity:  ChurnTTL.Capacity,
			ExpiryCalculator: otter.ExpiryWriting[string, string](time.Hour),
		}
		if who == contender.OtterCoarse {
			opts.Clock = otter.NewCoarseClock(contender.CoarseTick) // it stops when the cache is collected
		}
		c, err := otter.New(&opts)
		loader := otter.LoaderFunc[string, string](load)
		return func(key string) (string, error) { return c.Get(ctx, key, loader) }, err
	case Singleflight:
		var group singleflight.Group
		return func(key string) (string, error) {
			value, err, _ := group.Do(key, func() (any, error) { return load(ctx, key) })
			return value.(string), err
		}, nil
	}
	return nil, fmt.Errorf("%s cannot load", who.Name)
}

func newDefter(who contender.Contender) (*defter.Cache[string, string], error) {
	return defter.New(defter.Config[string, string]{
		MaxEntries:  ChurnTTL.Capacity,
		TTL:         time.Hour,
		InlineLoads: who == DefterInline,
	})
}

// handOff has a bare goroutine load and set the key, while the caller waits on a channel and its context.
func handOff(ctx context.Context, c *defter.Cache[string, string], key string, load defter.Loader[string, string]) (string, error) {
	if value, ok := c.Get(key); ok {
		return value, nil
	}
	var loaded struct {
		value string
		err   error
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		loaded.value, loaded.err = load(ctx, key)
		if loaded.err == nil {
			loaded.err = c.Set(key, loaded.value)
		}
	}()
	select {
	case <-done:
		return loaded.value, loaded.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// A Stampede is what happened when many callers asked for one absent key.
type Stampede struct {
	Loads   int
	Gather  time.Duration // from starting the first caller until the last has begun its call
	Release time.Duration // from the end of the load until the last caller has its value
}

// RunStampede holds the first load back until all callers have arrived.
func RunStampede(who contender.Contender, callers int) (Stampede, error) {
	var loads atomic.Int64
	release := make(chan struct{})
	get, err := NewReadThrough(context.Background(), who, func(key string) string {
		loads.Add(1)
		<-release
		return key
	})
	if err != nil {
		return Stampede{}, err
	}

	var arrived, answered sync.WaitGroup
	var wrong atomic.Int64
	key := Key(0)
	arrived.Add(callers)
	start := time.Now()
	for range callers {
		answered.Go(func() {
			arrived.Done()
			if value, err := get(key); err != nil || value != key {
				wrong.Add(1)
			}
		})
	}
	arrived.Wait()
	gather := time.Since(start)

	runtime.GC() // lets the last callers block, and keeps a collection out of the release
	start = time.Now()
	close(release)
	answered.Wait()
	result := Stampede{Loads: int(loads.Load()), Gather: gather, Release: time.Since(start)}
	if n := wrong.Load(); n > 0 {
		return result, fmt.Errorf("%s: %d callers did not get the value", who.Name, n)
	}
	return result, nil
}
