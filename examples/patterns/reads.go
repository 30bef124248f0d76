package patterns

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/batch"
	"github.com/defter/defter/bloom"
)

type products = defter.Cache[int64, product]

func newProducts() (*products, error) {
	return defter.New(defter.Config[int64, product]{MaxBytes: 64 << 20, TTL: 10 * time.Minute})
}

func getProduct(ctx context.Context, cache *products, db database, id int64) (product, error) {
	return cache.GetOrLoad(ctx, id, db.Product)
}

// batched returns a getProduct whose misses share their queries.
func batched(cache *products, db database) (defter.Loader[int64, product], error) {
	loads, err := batch.New(db.Products, batch.Config{MaxKeys: 500})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, id int64) (product, error) {
		return cache.GetOrLoad(ctx, id, loads.Load)
	}, nil
}

func isNoRows(err error) bool { return errors.Is(err, sql.ErrNoRows) }

func rememberAbsence() (*products, error) {
	return defter.New(defter.Config[int64, product]{
		MaxBytes:    64 << 20,
		TTL:         10 * time.Minute,
		NotFound:    isNoRows,
		NegativeTTL: 30 * time.Second,
	})
}

func guard(ids *bloom.Filter[int64]) (*products, error) {
	return defter.New(defter.Config[int64, product]{
		MaxBytes:    64 << 20,
		TTL:         10 * time.Minute,
		NotFound:    isNoRows,
		NegativeTTL: 30 * time.Second, // for the few that the filter lets through
		Guard:       ids.MayContain,
	})
}

// refill runs before the first request, and then now and again to forget deleted rows.
func refill(ctx context.Context, ids *bloom.Filter[int64], db database) error {
	return ids.Rebuild(1_000_000, func(add func(int64)) error { return db.EachID(ctx, add) })
}

func create(ctx context.Context, cache *products, ids *bloom.Filter[int64], db database, id int64, p product) error {
	err := db.Save(ctx, id, p)
	ids.Add(id)      // after the commit, so that a refill under way cannot miss it
	cache.Delete(id) // forgets a negative entry
	return err
}

func refreshAhead() (*products, error) {
	return defter.New(defter.Config[int64, product]{
		MaxBytes:             64 << 20,
		TTL:                  10 * time.Minute,
		RefreshBefore:        time.Minute,
		StaleWhileRevalidate: 30 * time.Second,
	})
}

// keepFeatured blocks until ctx ends, so give it a goroutine.
func keepFeatured(ctx context.Context, cache *products, db database, id int64) error {
	return cache.KeepWarmWith(ctx, id, time.Minute, func(ctx context.Context, id int64) (product, defter.Options, error) {
		p, err := db.Product(ctx, id)
		return p, defter.Options{Pinned: true}, err
	})
}

func spreadTheLoad() (*products, error) {
	return defter.New(defter.Config[int64, product]{
		MaxBytes:     64 << 20,
		TTL:          10 * time.Minute,
		Jitter:       0.2,                    // expire between 10 and 12 minutes
		MaxLoads:     16,                     // what the database can take from this process
		LoadTimeout:  2 * time.Second,        // a hung query gives its place up
		NotFound:     isNoRows,               // a deleted row is no failure
		ErrorBackoff: 5 * time.Second,        // a failed key is not asked for again at once
		StaleIfError: time.Hour,              // and its old value answers meanwhile,
		SoftTimeout:  100 * time.Millisecond, // or when a query is slow
	})
}
