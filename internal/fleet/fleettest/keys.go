package fleettest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/tier"
)

// An OrderKey is a key that is no string.
type OrderKey struct {
	tenant string
	id     int
}

// Order is a key.
var Order = OrderKey{"acme", 7}

// orderName is its name, which a string key may have too.
const orderName = "4:acme,7"

// An OrderTier is a tier with struct keys.
type OrderTier interface {
	GetOrLoad(ctx context.Context, key OrderKey, load defter.Loader[OrderKey, string]) (string, error)
	GetOrLoadMany(ctx context.Context, keys []OrderKey, load defter.BulkLoader[OrderKey, string]) (map[OrderKey]string, error)
	Delete(ctx context.Context, key OrderKey) error
	tier.Source
	Close() error
}

// An OrderInstance has struct keys. Each of them stands for the row "k".
type OrderInstance struct {
	OrderTier
	Local *defter.Cache[OrderKey, string]
	fleet *Fleet
}

// An OrderMaker starts a tier in a fleet's namespace, which hears of writes with no help from Settle.
type OrderMaker func(local *defter.Cache[OrderKey, string]) (OrderTier, error)

// JoinWithOrders starts an instance with struct keys, and waits until it is healthy.
func (f *Fleet) JoinWithOrders(start OrderMaker) *OrderInstance {
	local, err := defter.New(defter.Config[OrderKey, string]{MaxEntries: 100})
	require.NoError(f, err)
	started, err := start(local)
	require.NoError(f, err)
	f.Cleanup(func() { _ = started.Close() })
	f.Until("the instance is healthy", func() bool { return !started.Stats().Degraded })
	return &OrderInstance{started, local, f}
}

// Get loads from the database.
func (in *OrderInstance) Get(key OrderKey) string {
	got, err := in.GetOrLoad(bg, key, func(ctx context.Context, _ OrderKey) (string, error) { return Plain(in.fleet.DB.Load)(ctx, "k") })
	require.NoError(in.fleet, err)
	return got
}

// StructKeys tests a tier whose keys are no strings. It counts allocations, so it must not be parallel.
func StructKeys(f *Fleet, start OrderMaker) {
	a, b := f.JoinWithOrders(start), f.JoinWithOrders(start)
	other := OrderKey{"acme", 8}
	f.DB.Put("k", "old")
	f.Until("a record is shared", func() bool {
		b.Local.Clear()
		return a.Get(Order) == "old" && b.Get(Order) == "old" && b.Stats().SharedHits > 0
	})
	got, err := b.GetOrLoadMany(bg, []OrderKey{Order, other}, func(_ context.Context, keys []OrderKey) (map[OrderKey]string, error) {
		return map[OrderKey]string{keys[0]: "other"}, nil
	})
	require.NoError(f, err)
	require.Equal(f, map[OrderKey]string{Order: "old", other: "other"}, got)

	load := func(context.Context, OrderKey) (string, error) { return "", ErrSource }
	require.Zero(f, testing.AllocsPerRun(10_000, func() { _, _ = b.GetOrLoad(bg, Order, load) }))

	f.DB.Put("k", "new")
	require.NoError(f, a.Delete(bg, Order))
	f.Until("the other instance has heard", func() bool { return b.Get(Order) == "new" })
	require.Equal(f, "other", b.Get(other))
}

// ChangedKeyType tests two releases of a program that call one row by keys of different types.
func ChangedKeyType(f *Fleet, start OrderMaker) {
	before := f.Join()
	before.GetWith(orderName, Returning("of another row", defter.Options{}, nil))
	after := f.JoinWithOrders(start)
	f.DB.Put("k", "first")
	require.Equal(f, "first", after.Get(Order))
	require.Equal(f, "first", before.Get("k"))

	for value, write := range map[string]func() error{
		"by a string": func() error { return before.Delete(bg, "k") },
		"by a struct": func() error { return after.Delete(bg, Order) },
	} {
		f.DB.Put("k", value)
		require.NoError(f, write())
		f.Until("both have the value written "+value, func() bool {
			return f.Backend.CaughtUp(before) && before.Get("k") == value && after.Get(Order) == value
		})
	}
}
