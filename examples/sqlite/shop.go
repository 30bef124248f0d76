package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/batch"
	"github.com/defter/defter/writebehind"
)

// Database is what a Shop needs of its source.
type Database interface {
	Prices(ctx context.Context, skus []string) (map[string]int, error)
	SetPrice(ctx context.Context, sku string, cents int) error
	Page(ctx context.Context, page string) ([]Product, error)
	Views(ctx context.Context, sku string) (int, error)
	AddViews(ctx context.Context, views map[string]int) error
}

// Shop puts caches in front of a Database. It needs no lock of its own.
type Shop struct {
	db       Database
	snapshot string // where prices are kept between runs

	prices     *defter.Cache[string, int]
	priceLoads *batch.Batcher[string, int]
	pages      *defter.Cache[string, []Product] // tagged with the SKUs that they show
	views      *writebehind.Queue[string, int]
	sessions   *defter.Cache[string, string] // from token to user
}

// cacheOfRows returns a cache that remembers a missing row, and keeps answering through an outage.
func cacheOfRows[V any]() (*defter.Cache[string, V], error) {
	return defter.New(defter.Config[string, V]{
		MaxBytes:     16 << 20,
		TTL:          time.Minute,
		Jitter:       0.1,
		NotFound:     func(err error) bool { return errors.Is(err, sql.ErrNoRows) },
		NegativeTTL:  10 * time.Second,
		StaleIfError: time.Hour,
		ErrorBackoff: time.Second,
	})
}

// OpenShop starts with the prices that the last Close left at snapshot, if there are any.
func OpenShop(db Database, snapshot string) (*Shop, error) {
	prices, err := cacheOfRows[int]()
	if err != nil {
		return nil, err
	}
	priceLoads, err := batch.New(db.Prices, batch.Config{MaxKeys: 500})
	if err != nil {
		return nil, err
	}
	pages, err := cacheOfRows[[]Product]()
	if err != nil {
		return nil, err
	}
	counts, err := cacheOfRows[int]()
	if err != nil {
		return nil, err
	}
	views, err := writebehind.New(counts, writebehind.Config[string, int]{
		Merge:    func(older, newer int) int { return older + newer },
		Save:     db.AddViews,
		Interval: 5 * time.Second,
	})
	if err != nil {
		return nil, err
	}
	sessions, err := defter.New(defter.Config[string, string]{
		MaxEntries: 100_000,
		Policy:     defter.NoEviction, // a session cannot be loaded again
		TTL:        30 * time.Minute,
		Sliding:    true,
	})
	if err != nil {
		return nil, err
	}

	if err := prices.RestoreFile(snapshot); err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("the price snapshot is unusable", "error", err)
	}
	// A snapshot is good for one start. After a crash it would bring back prices changed since.
	if err := os.Remove(snapshot); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &Shop{db, snapshot, prices, priceLoads, pages, views, sessions}, nil
}

// Price is cache-aside. Callers who miss at about the same time share one query.
func (s *Shop) Price(ctx context.Context, sku string) (cents int, err error) {
	return s.prices.GetOrLoad(ctx, sku, s.priceLoads.Load)
}

// Prices takes any number of SKUs, and leaves out those that do not exist.
func (s *Shop) Prices(ctx context.Context, skus []string) (map[string]int, error) {
	return s.prices.GetOrLoadMany(ctx, skus, s.priceLoads.LoadMany)
}

// Page returns the products on a page. Callers share the slice, and must not modify it.
func (s *Shop) Page(ctx context.Context, page string) ([]Product, error) {
	entry, err := s.pages.GetOrLoadWith(ctx, page, func(ctx context.Context, page string) ([]Product, defter.Options, error) {
		products, err := s.db.Page(ctx, page)
		var opts defter.Options
		for _, p := range products {
			opts.Tags = append(opts.Tags, p.SKU)
		}
		return products, opts, err
	})
	return entry.Value, err
}

// SetPrice commits, then deletes. A load that read the old price before the commit is turned away
// by the deletion, so no read that begins after SetPrice returns can see that price.
func (s *Shop) SetPrice(ctx context.Context, sku string, cents int) error {
	err := s.db.SetPrice(ctx, sku, cents)
	// Delete after an error too: a commit can succeed and still be reported as cancelled.
	s.prices.Delete(sku)
	s.pages.InvalidateTag(sku)
	return err
}

// CountView notes a view, which reaches the database with the next batch.
func (s *Shop) CountView(ctx context.Context, sku string) error {
	return s.views.Write(ctx, sku, 1)
}

// Views includes the views that the database has yet to hear of.
func (s *Shop) Views(ctx context.Context, sku string) (int, error) {
	return s.views.GetOrLoad(ctx, sku, s.db.Views)
}

// SignIn starts a session, which ends after 30 idle minutes, and after 8 hours at the latest.
func (s *Shop) SignIn(user string) (token string, err error) {
	token = rand.Text()
	return token, s.sessions.SetWith(token, user, defter.Options{NotAfter: time.Now().Add(8 * time.Hour)})
}

// User returns whose session it is, and keeps it alive.
func (s *Shop) User(token string) (user string, ok bool) {
	return s.sessions.Get(token)
}

// SignOut ends a session, if it is the user's own.
func (s *Shop) SignOut(user, token string) (ended bool) {
	_, ended = s.sessions.DeleteIf(token, func(owner string) bool { return owner == user })
	return ended
}

// Close saves the pending views and the cached prices. Call it once requests have stopped.
func (s *Shop) Close(ctx context.Context) error {
	left, err := s.views.Close(ctx)
	if len(left) > 0 {
		err = fmt.Errorf("unsaved views %+v: %w", left, err)
	}
	return errors.Join(err, s.prices.SaveFile(s.snapshot))
}
