package defter

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type (
	userKey  struct{}
	traceKey struct{}
)

// A pooledContext is a server's context, which belongs to another request once it is recycled. It counts
// the calls that it gets from then on.
type pooledContext struct {
	_ struct{}
	context.Context
	recycled atomic.Bool
	lateUses atomic.Int64
}

func (c *pooledContext) use() context.Context {
	if c.recycled.Load() {
		c.lateUses.Add(1)
	}
	return c.Context
}

func (c *pooledContext) Deadline() (time.Time, bool) { return c.use().Deadline() }
func (c *pooledContext) Done() <-chan struct{}       { return c.use().Done() }
func (c *pooledContext) Err() error                  { return c.use().Err() }
func (c *pooledContext) Value(key any) any           { return c.use().Value(key) }

// newRequest returns a context that has a user from the server and a trace from the program.
func newRequest(parent context.Context) (context.Context, *pooledContext) {
	pooled := &pooledContext{Context: context.WithValue(parent, userKey{}, "ann")}
	return context.WithValue(pooled, traceKey{}, "trace"), pooled
}

func valuesOf(ctx context.Context) []any { return []any{ctx.Value(userKey{}), ctx.Value(traceKey{})} }

// useFully calls every method of a context, and has package context do so too.
func useFully(ctx context.Context) {
	child, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	_, _ = ctx.Err(), context.Cause(child)
	valuesOf(child)
}

func TestL3ALoaderNeverReadsARecycledContext(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		ctx, pooled := newRequest(withTimeout(t, time.Second))
		_, err := get(c, ctx, 0, func(ctx context.Context, _ int) (int, error) {
			return c.GetOrLoad(ctx, 1, func(ctx context.Context, _ int) (int, error) {
				assert.Equal(t, []any{"ann", "trace"}, valuesOf(ctx))
				time.Sleep(2 * time.Second)
				assert.Equal(t, []any{nil, "trace"}, valuesOf(ctx))
				useFully(ctx)
				return 7, ctx.Err()
			})
		})
		pooled.recycled.Store(true)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		pass(time.Minute)
		assert.Equal(t, 7, valueOf(c, 0))
		assert.Zero(t, pooled.lateUses.Load())
	})
}

func TestL3ABackgroundReloadNeverReadsARecycledContext(t *testing.T) {
	bothModes(t, func(t *testing.T) {
		eachWay(t, func(t *testing.T, get way) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleWhileRevalidate: time.Hour})
			require.NoError(t, c.Set(0, 1))
			pass(2 * time.Minute)
			ctx, pooled := newRequest(t.Context())
			_, err := get(c, ctx, 0, func(ctx context.Context, _ int) (int, error) {
				assert.Equal(t, []any{nil, "trace"}, valuesOf(ctx))
				time.Sleep(time.Second)
				useFully(ctx)
				return 7, nil
			})
			pooled.recycled.Store(true)
			require.NoError(t, err)
			pass(time.Second)
			assert.Equal(t, 7, valueOf(c, 0))
			assert.Zero(t, pooled.lateUses.Load())
		})
	})
}

func TestL7AContextThatOutlivesItsLoaderLeavesTheCallersAlone(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := newInline(t, Config[int, int]{})
		ctx, pooled := newRequest(withTimeout(t, time.Second))
		var kept context.Context
		_, err := get(c, ctx, 0, func(ctx context.Context, _ int) (int, error) { kept = ctx; return 7, nil })
		pooled.recycled.Store(true)
		require.NoError(t, err)
		useFully(kept)
		assert.Equal(t, context.Canceled, kept.Err())
		pass(time.Hour)
		assert.Zero(t, pooled.lateUses.Load())
	})
}

func TestL3WarmOutlastsItsBatchesWhenItPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		ctx, pooled := newRequest(t.Context())
		load := func(ctx context.Context, key int) (int, error) {
			time.Sleep(time.Duration(key) * time.Second)
			useFully(ctx)
			return 0, nil
		}
		assert.Panics(t, func() {
			_ = c.Warm(ctx, slices.Values([]int{1, 2}), bulkOf(load), WarmConfig{BatchSize: 1, Progress: func(int) { panic("boom") }})
		})
		pooled.recycled.Store(true)
		pass(time.Minute)
		assert.Zero(t, pooled.lateUses.Load())
	})
}

func TestL7TheDeadlineIsTheSoonerOfTheCallersAndLoadTimeout(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := newInline(t, Config[int, int]{LoadTimeout: time.Minute})
		for key, limit := range []time.Duration{time.Second, time.Hour} {
			left, err := get(c, withTimeout(t, limit), key, func(ctx context.Context, _ int) (int, error) {
				deadline, _ := ctx.Deadline()
				return int(time.Until(deadline).Seconds()), nil
			})
			assert.Equal(t, reply{value: int(min(limit, time.Minute).Seconds())}, reply{left, err})
		}
	})
}

func TestL7APanicAfterTheCallerLeftFailsNoOther(t *testing.T) {
	test := func(t *testing.T, get way) {
		c := newInline(t, Config[int, int]{ErrorBackoff: time.Hour})
		_, err := get(c, withTimeout(t, time.Second), 0, func(ctx context.Context, _ int) (int, error) {
			<-ctx.Done()
			panic("no rows to read")
		})
		assert.ErrorAs(t, err, new(*PanicError), "its own caller still hears of it")
		value, err := c.GetOrLoad(t.Context(), 0, seven)
		assert.Equal(t, reply{value: 7}, reply{value, err})
	}
	eachLoad(t, test)
	inBubble(t, "a quick loader", func(t *testing.T) {
		test(t, func(c *Cache[int, int], ctx context.Context, key int, load Loader[int, int]) (int, error) {
			return via(ctx, c, key, load)
		})
	})
}

func TestNestedLoadsUseTheirContextsInLinearTime(t *testing.T) {
	bothModes(t, func(t *testing.T) {
		uses := func(depth int) (n int64) {
			c, layers := mustNew(t, Config[int, int]{MaxEntries: 10}), make([]pooledContext, depth+1)
			var descend Loader[int, int]
			descend = func(ctx context.Context, key int) (int, error) {
				if _, ok := ctx.Deadline(); key == 0 || !ok {
					return 0, nil
				}
				layers[key].Context = ctx
				layers[key].recycled.Store(true) // so that it counts
				return c.GetOrLoad(&layers[key], key-1, descend)
			}
			_, err := c.GetOrLoad(t.Context(), depth, descend)
			require.NoError(t, err)
			for i := range layers {
				n += layers[i].lateUses.Load()
			}
			return n
		}
		assert.Less(t, uses(400), 5*uses(100))
	})
}
