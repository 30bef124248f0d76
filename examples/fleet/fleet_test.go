package fleet

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier"
	"github.com/defter/defter/tier"
)

type Product struct{ Cents int }

// A database has one product.
type database struct{ product Product }

func (db *database) Load(context.Context, string) (Product, error) { return db.product, nil }

func (db *database) Update(_ context.Context, _ string, product Product) error {
	db.product = product
	return nil
}

func TestFirstSteps(t *testing.T) {
	ctx, addr, db, id := t.Context(), miniredis.RunT(t).Addr(), &database{Product{450}}, "42"

	local, err := defter.New(defter.Config[string, Product]{MaxBytes: 64 << 20, NegativeTTL: time.Minute})
	require.NoError(t, err)
	client := redis.NewClient(&redis.Options{Addr: addr}) // or a cluster or Sentinel client
	products, err := redistier.New(local, client, redistier.Config{Namespace: "products", TTL: time.Hour})
	require.NoError(t, err)

	product, err := products.GetOrLoad(ctx, id, db.Load) // L1, then Redis, then one query for the fleet
	require.NoError(t, err)

	product.Cents = 500
	err = db.Update(ctx, id, product) // change the source first,
	require.NoError(t, err)
	err = products.Delete(ctx, id) // then tell the fleet

	require.True(t, err == nil || errors.Is(err, redistier.ErrPending), err) // a busy machine may miss the default Timeout
	product, err = products.GetOrLoad(ctx, id, db.Load)
	require.NoError(t, err)
	require.Equal(t, Product{500}, product)
	_, _ = products.Close(), client.Close()
}

func start[V any](t *testing.T, client *redis.Client, cfg redistier.Config) *redistier.Tier[V] {
	local, err := defter.New(defter.Config[string, V]{MaxEntries: 10})
	require.NoError(t, err)
	cfg.Timeout = time.Minute
	started, err := redistier.New(local, client, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = started.Close() })
	return started
}

func newClient(t *testing.T) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr(), ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestShapeOfProductIsKnown(t *testing.T) {
	require.Equal(t, "6d5fcca1ba6e7da4", tier.ShapeOf[Product]())
}

func TestProtobufIsShared(t *testing.T) {
	client := newClient(t)
	cfg := redistier.Config{Namespace: "methods", TTL: time.Hour, Codec: ProtoCodec{}, Shape: "proto-1"}
	a, b := start[*apipb.Method](t, client, cfg), start[*apipb.Method](t, client, cfg)
	for key, want := range map[string]*apipb.Method{"full": {Name: "Get", RequestStreaming: true}, "empty": {}} {
		for _, in := range []*redistier.Tier[*apipb.Method]{a, b} {
			got, err := in.GetOrLoad(t.Context(), key, func(context.Context, string) (*apipb.Method, error) { return want, nil })
			require.NoError(t, err)
			require.True(t, proto.Equal(want, got), key)
		}
	}
	require.Equal(t, tier.Stats{SharedHits: 2}, b.Stats())
	require.ErrorContains(t, a.Set(t.Context(), "nil", nil, defter.Options{}), "is nil")
}

func TestHeartbeatIsNotTraced(t *testing.T) {
	filtered, all := tracetest.NewSpanRecorder(), tracetest.NewSpanRecorder()
	scripts := func(spans *tracetest.SpanRecorder) (n int) {
		for _, span := range spans.Started() {
			if span.Name() == "eval" || span.Name() == "evalsha" {
				n++
			}
		}
		return n
	}
	otel.SetTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(filtered)))
	client := newClient(t)
	require.NoError(t, Trace(client))
	require.NoError(t, redisotel.InstrumentTracing(client, redisotel.WithTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(all)))))

	products := start[Product](t, client, redistier.Config{Namespace: "products", TTL: time.Hour, Heartbeat: 5 * time.Millisecond})
	require.Eventually(t, func() bool { return scripts(all) > 5 }, time.Minute, time.Millisecond)
	require.Zero(t, scripts(filtered))

	require.NoError(t, products.Delete(t.Context(), "42"))
	require.Positive(t, scripts(filtered))
}
