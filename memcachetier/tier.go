package memcachetier

import (
	"context"
	"errors"
	"fmt"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/tier"
)

// ErrPending is wrapped by the error of a write that did not reach Memcached. The write has been applied
// to this instance, and the others will be told as soon as Memcached answers.
var ErrPending = errors.New("memcachetier: the invalidation is pending")

// A Tier joins a local cache to the fleet. It is safe for concurrent use.
//
// The local cache may still be read directly, but a write made to it reaches no other instance. Give
// each tier a cache of its own.
type Tier[V any] struct {
	core  *fleet.Tier[V]
	store *store
}

// Stats describes one instance's dealings with Memcached.
type Stats = tier.Stats

// New starts a tier. It empties local, whose entries may have missed invalidations, and waits up to
// Config.Timeout for Memcached. It succeeds while Memcached is down. The caller still owns local and client.
//
// If the default codec can never encode a V, it logs an error through log/slog, and the tier shares no
// values.
func New[V any](local *defter.Cache[string, V], client *memcache.Client, cfg Config) (*Tier[V], error) {
	if client == nil {
		return nil, errors.New("memcachetier: client is nil")
	}
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("memcachetier: %w", err)
	}
	core, err := fleet.New(local, cfg.shared())
	if err != nil {
		return nil, err
	}
	s := newStore(&core.Member, client, cfg, local.Config().LoadTimeout)
	core.Start(s)
	return &Tier[V]{core, s}, nil
}

// GetOrLoad returns the key's value from L1, or else from Memcached, or else from the loader of one
// instance, which the others wait for. Trouble with Memcached is never an error here: it leaves the loader.
// In all else it is the local cache's GetOrLoad.
func (t *Tier[V]) GetOrLoad(ctx context.Context, key string, load defter.Loader[string, V]) (V, error) {
	return t.core.GetOrLoad(ctx, key, load)
}

// GetOrLoadWith is GetOrLoad with a loader that chooses the entry's options, as for Set. It also tells
// the caller when the value expires from L1, and whether it is stale.
func (t *Tier[V]) GetOrLoadWith(ctx context.Context, key string, load defter.LoaderWith[string, V]) (defter.Entry[string, V], error) {
	return t.core.GetOrLoadWith(ctx, key, load)
}

// GetOrLoadMany is GetOrLoad for many keys, which it reads in one request to each server. It returns the
// values of the keys that exist, and with an error still returns those that it has.
//
// The loader is asked for the keys that no instance has or is loading. It is called again only for
// keys that another instance began and did not finish, or whose result was not kept that long.
func (t *Tier[V]) GetOrLoadMany(ctx context.Context, keys []string, load defter.BulkLoader[string, V]) (map[string]V, error) {
	return t.core.GetOrLoadMany(ctx, keys, load)
}

// GetOrLoadManyWith is GetOrLoadMany with a loader that chooses each entry's options.
func (t *Tier[V]) GetOrLoadManyWith(ctx context.Context, keys []string, load defter.BulkLoader[string, defter.Loaded[V]]) (map[string]defter.Entry[string, V], error) {
	return t.core.GetOrLoadManyWith(ctx, keys, load)
}

// Set stores the value in Memcached and in L1, and removes the old one from the other instances
// within MaxLag.
//
// A value that cannot be encoded, or exceeds MaxRecordBytes or the server's limit (defter.ErrTooLarge),
// is refused and the key deleted, since its old value is outdated.
//
// If Memcached cannot be reached, the value stays in L1 and a Delete is retried for the others; see
// Delete. If ctx ends first, the key may be deleted here too.
//
// Options.Sliding has no effect in a tier, and no life is longer than a year.
func (t *Tier[V]) Set(ctx context.Context, key string, value V, opts defter.Options) error {
	return t.core.Set(ctx, key, value, opts)
}

// Delete removes the key from Memcached and from this instance, and within MaxLag from the others.
// It keeps any load under way from storing the key. Call it after the source has changed.
//
// If Memcached cannot be reached, or ctx ends first, it still takes effect here, is retried, and returns
// an error that wraps ErrPending. The same holds for InvalidateTag and Clear.
func (t *Tier[V]) Delete(ctx context.Context, key string) error {
	return t.core.Delete(ctx, key)
}

// InvalidateTag is Delete for every entry that carries one of the tags. That includes the result of a
// load that began before it, on any instance, and names the tag only when it ends.
func (t *Tier[V]) InvalidateTag(ctx context.Context, tags ...string) error {
	return t.core.InvalidateTag(ctx, tags...)
}

// Clear is Delete for the whole namespace. Its cost does not depend on the number of records, which
// stay in Memcached, never to be served, until they expire.
func (t *Tier[V]) Clear(ctx context.Context) error {
	return t.core.Clear(ctx)
}

// Stats returns the counters, and whether the tier is degraded.
func (t *Tier[V]) Stats() Stats { return t.core.Stats() }

// StatsSource returns the tier's Stats in the form that the metrics modules and the dashboard take.
func (t *Tier[V]) StatsSource() tier.Source { return &t.core.Member }

// Close stops the tier, and closes neither the local cache nor the client. It makes a last attempt to
// send pending invalidations, and returns an error if they are lost. Afterwards the tier's methods
// return defter.ErrClosed.
func (t *Tier[V]) Close() error {
	return t.core.Close()
}
