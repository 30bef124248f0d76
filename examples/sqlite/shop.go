package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/writebehind"
)

// Database is what a Shop needs of its source.
type Database interface {
	Price(ctx context.Context, sku string) (cents int, err error)
	SetPrice(ctx context.Context, sku string, cents int) error
	Page(ctx context.Context, page string) ([]Product, error)
	Views(ctx context.Context, sku string) (int, error)
	AddViews(ctx context.Context, views map[string]int) error
}

// Shop puts caches in front of a Database. It needs no lock of its own.
type Shop struct {
	db       Database
	snapshot string // where prices are kept between runs

	prices *defter.Cache[string, int]
	pages  *defter.Cache[string, []Product] // tagged with the SKUs that they show
	views  *writebehind.Queue[string, int]
}

// OpenShop starts with the prices that the last Close left at snapshot, if there are any.
func OpenShop(db Database, snapshot string, ttl time.Duration) (*Shop, error) {
	prices, err := defter.New(defter.Config[string, int]{
		MaxEntries:   100_000,
		TTL:          ttl,
		Jitter:       0.1,
		NegativeTTL:  10 * time.Second,
		StaleIfError: time.Hour,
		ErrorBackoff: time.Second,
	})
	if err != nil {
		return nil, err
	}
	pages, err := defter.New(defter.Config[string, []Product]{MaxBytes: 16 << 20, TTL: ttl, StaleIfError: time.Hour})
	if err != nil {
		return nil, err
	}
	counts, err := defter.New(defter.Config[string, int]{MaxEntries: 100_000, TTL: ttl, StaleIfError: time.Hour})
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

	if err := prices.RestoreFile(snapshot); err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("the price snapshot is unusable", "error", err)
	}
	// A snapshot is good for one start. After a crash it would bring back prices changed since.
	if err := os.Remove(snapshot); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &Shop{db, snapshot, prices, pages, views}, nil
}

// Price is cache-aside. The price is stale only if it has expired and the database is failing.
func (s *Shop) Price(ctx context.Context, sku string) (cents int, stale bool, err error) {
	entry, err := s.prices.GetOrLoadWith(ctx, sku, func(ctx context.Context, sku string) (int, defter.Options, error) {
		cents, err := s.db.Price(ctx, sku)
		return cents, defter.Options{}, err
	})
	return entry.Value, entry.Stale, err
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

// Close saves the pending views and the cached prices. Call it once requests have stopped.
func (s *Shop) Close(ctx context.Context) error {
	left, err := s.views.Close(ctx)
	if len(left) > 0 {
		err = fmt.Errorf("unsaved views %+v: %w", left, err)
	}
	return errors.Join(err, s.prices.SaveFile(s.snapshot))
}
