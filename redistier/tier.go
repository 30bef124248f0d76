package redistier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/redis/go-redis/v9"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/tier"
)

// ErrPending is wrapped by the error of a write that did not reach Redis. The write has been applied
// to this instance, and the others will be told as soon as Redis answers.
var ErrPending = errors.New("redistier: the invalidation is pending")

// A Keyed is a tier: it joins a local cache to the fleet. It is safe for concurrent use.
//
// The local cache may still be read directly, but a write made to it reaches no other instance.
type Keyed[K comparable, V any] struct {
	core  *fleet.Keyed[K, V]
	store fleet.Store // its own type would have each package that uses a tier compile parts of go-redis
}

// A Tier has string keys.
type Tier[V any] = Keyed[string, V]

// Stats describes one instance's dealings with Redis.
type Stats = tier.Stats

// New starts a tier. It empties local, whose entries may have missed invalidations, and waits up to
// Config.Timeout for Redis. It succeeds while Redis is down. The caller still owns local and client.
//
// K may be made of strings, numbers, booleans, netip.Addr, arrays and structs. New refuses any other, such as
// a pointer, and a local cache that already has a tier.
//
// It refuses a client that spans independent servers: a Ring or a MultiDBClient. If the default codec
// can never encode a V, it logs an error through log/slog, and the tier shares no values.
func New[K comparable, V any](local *defter.Cache[K, V], client redis.UniversalClient, cfg Config) (*Keyed[K, V], error) {
	if err := cmp.Or(checkClient(client), cfg.validate()); err != nil {
		return nil, fmt.Errorf("redistier: %w", err)
	}
	core, err := fleet.New(local, cfg.shared())
	if err != nil {
		return nil, err
	}
	return &Keyed[K, V]{core, start(&core.Member, client, cfg)}, nil
}

// start is the part of New that need not be compiled again in the caller's package.
func start(m *fleet.Member, client redis.UniversalClient, cfg Config) fleet.Store {
	s := newStore(m, client, cfg)
	if s.direct.timeout > 0 {
		m.Direct, m.DirectTimeout = s.readDirect, s.direct.timeout
	}
	m.Start(s)
	return s
}

// GetOrLoad returns the key's value from L1, or else from Redis, or else from the loader of one
// instance, which the others wait for. Trouble with Redis is never an error here: it leaves the loader.
// In all else it is the local cache's GetOrLoad.
func (t *Keyed[K, V]) GetOrLoad(ctx context.Context, key K, load defter.Loader[K, V]) (V, error) {
	return t.core.GetOrLoad(ctx, key, load)
}

// GetOrLoadWith is GetOrLoad with a loader that chooses the entry's options, as for Set. It also tells
// the caller when the value expires from L1, and whether it is stale.
func (t *Keyed[K, V]) GetOrLoadWith(ctx context.Context, key K, load defter.LoaderWith[K, V]) (defter.Entry[K, V], error) {
	return t.core.GetOrLoadWith(ctx, key, load)
}

// GetOrLoadMany is GetOrLoad for many keys, with each step in Redis pipelined. It returns the values
// of the keys that exist, and with an error still returns those that it has.
//
// The loader is asked for the keys that no instance has or is loading. It is called again only for
// keys that another instance began and did not finish, or whose result was not kept that long.
func (t *Keyed[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load defter.BulkLoader[K, V]) (map[K]V, error) {
	return t.core.GetOrLoadMany(ctx, keys, load)
}

// GetOrLoadManyWith is GetOrLoadMany with a loader that chooses each entry's options.
func (t *Keyed[K, V]) GetOrLoadManyWith(ctx context.Context, keys []K, load defter.BulkLoader[K, defter.Loaded[V]]) (map[K]defter.Entry[K, V], error) {
	return t.core.GetOrLoadManyWith(ctx, keys, load)
}

// Warm is the local cache's Warm through GetOrLoadMany, so instances that warm the same keys share the loads.
func (t *Keyed[K, V]) Warm(ctx context.Context, keys iter.Seq[K], load defter.BulkLoader[K, V], cfg defter.WarmConfig) error {
	return t.core.Warm(ctx, keys, load, cfg)
}

// WarmWith is Warm with a loader that chooses each entry's options.
func (t *Keyed[K, V]) WarmWith(ctx context.Context, keys iter.Seq[K], load defter.BulkLoader[K, defter.Loaded[V]], cfg defter.WarmConfig) error {
	return t.core.WarmWith(ctx, keys, load, cfg)
}

// Refresh reloads the key now, superseding any load begun before it on any instance, and gives the fleet the
// result. Each L1 keeps the old value meanwhile, and after any failure but ErrNotFound. The entry keeps its
// options. If Redis cannot be reached, it returns the value with an error that wraps ErrPending.
func (t *Keyed[K, V]) Refresh(ctx context.Context, key K, load defter.Loader[K, V]) (V, error) {
	return t.core.Refresh(ctx, key, load)
}

// RefreshWith is Refresh with a loader that chooses the entry's options.
func (t *Keyed[K, V]) RefreshWith(ctx context.Context, key K, load defter.LoaderWith[K, V]) (defter.Entry[K, V], error) {
	return t.core.RefreshWith(ctx, key, load)
}

// WriteThrough saves the value, then gives it to the fleet. The entry keeps its options.
//
// If save fails or panics, or any instance writes the key meanwhile, the key is deleted everywhere, since what
// the source holds is not known. Once the value is saved, the only error is one that wraps ErrPending.
func (t *Keyed[K, V]) WriteThrough(ctx context.Context, key K, value V, save func(context.Context, K, V) error) error {
	return t.core.WriteThrough(ctx, key, value, nil, save)
}

// WriteThroughWith is WriteThrough with options, which replace the entry's.
func (t *Keyed[K, V]) WriteThroughWith(ctx context.Context, key K, value V, opts defter.Options, save func(context.Context, K, V) error) error {
	return t.core.WriteThrough(ctx, key, value, &opts, save)
}

// Set stores the value in Redis and in L1, and removes the old one from the other instances.
//
// A value that cannot be encoded, or exceeds MaxRecordBytes (defter.ErrTooLarge), is refused and the
// key deleted, since its old value is outdated. If Redis cannot be reached, the value stays in L1 and
// a Delete is retried for the others; see Delete. If ctx ends first, the key may be deleted here too.
//
// Options.Sliding has no effect in a tier, and no life is longer than a year.
func (t *Keyed[K, V]) Set(ctx context.Context, key K, value V, opts defter.Options) error {
	return t.core.Set(ctx, key, value, opts)
}

// Delete removes the key from Redis and from every instance, and keeps any load under way from
// storing it. Call it after the source has changed.
//
// If Redis cannot be reached, or ctx ends first, it still takes effect here, is retried, and returns
// an error that wraps ErrPending. The same holds for InvalidateTag and Clear.
func (t *Keyed[K, V]) Delete(ctx context.Context, key K) error {
	return t.core.Delete(ctx, key)
}

// InvalidateTag is Delete for every entry that carries one of the tags. That includes the result of a
// load that began before it, on any instance, and names the tag only when it ends.
func (t *Keyed[K, V]) InvalidateTag(ctx context.Context, tags ...string) error {
	return t.core.InvalidateTag(ctx, tags...)
}

// Clear is Delete for the whole namespace. Its cost does not depend on the number of records, which
// stay in Redis, never to be served, until they expire.
func (t *Keyed[K, V]) Clear(ctx context.Context) error {
	return t.core.Clear(ctx)
}

// Stats returns the counters, and whether the tier is degraded.
func (t *Keyed[K, V]) Stats() Stats { return t.core.Stats() }

// Close stops the tier, and closes neither the local cache nor the client. It makes a last attempt to
// send pending invalidations, and returns an error if they are lost. Afterwards the tier's methods
// return defter.ErrClosed.
func (t *Keyed[K, V]) Close() error {
	return t.core.Close()
}
