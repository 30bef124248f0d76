package pgnotify

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/tier"
)

// A Listener applies a channel's invalidations to one cache, and announces its own. It is safe for concurrent use.
type Listener[K comparable] struct{ f *follower }

// New empties local, and keeps it right until Close. It opens a connection of its own with the pool's settings,
// and takes none from the pool. It fails if the server is out of reach, or if notifications do not arrive.
func New[K comparable, V any](local *defter.Cache[K, V], pool *pgxpool.Pool, cfg Config) (*Listener[K], error) {
	if local == nil {
		return nil, errNilCache
	}
	f, err := follow(local, pool, cfg)
	if err != nil {
		return nil, err
	}
	return &Listener[K]{f}, nil
}

// Delete removes the keys from every cache on the channel, this one included. If db is a transaction, that
// happens if and when it commits. Call [Listener.Sync] after the commit to wait for it here.
func (l *Listener[K]) Delete(ctx context.Context, db DB, keys ...K) error {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = l.f.keys.text(erased.To(&erased.Var[K]{V: key}))
	}
	return l.f.announce(ctx, db, fleet.Invalidation{Kind: fleet.OfKeys, Names: names})
}

// InvalidateTag is Delete for the entries that have any of the tags.
func (l *Listener[K]) InvalidateTag(ctx context.Context, db DB, tags ...string) error {
	return l.f.announce(ctx, db, fleet.Invalidation{Kind: fleet.OfTags, Names: tags})
}

// Clear is Delete for every entry.
func (l *Listener[K]) Clear(ctx context.Context, db DB) error {
	return l.f.announce(ctx, db, everything)
}

// Sync returns once this cache has applied every invalidation that was committed before the call. In an outage it
// waits for one attempt to listen again, and returns its error. After Close it returns [defter.ErrClosed].
//
// Invalidations wait for OnRemove, so OnRemove must not call Sync.
func (l *Listener[K]) Sync(ctx context.Context) error { return l.f.sync(ctx) }

// Stats sets Errors, Resyncs, Degraded and LastError. It makes a Listener a [tier.Source], which the dashboard
// and the metrics modules take.
func (l *Listener[K]) Stats() tier.Stats { return l.f.stats() }

// Close stops listening, so nothing keeps the cache right from then on. It closes neither the cache nor the
// pool, and the Listener can still announce.
func (l *Listener[K]) Close() error {
	l.f.close()
	return nil
}
