package main

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

var skus = []string{"tea", "olives", "salt"}

func newStore(t *testing.T) (db *store, snapshot string) {
	t.Helper()
	dir := t.TempDir()
	db, err := openStore(t.Context(), filepath.Join(dir, "my shop #1 100%.db"))
	require.NoError(t, err)
	require.FileExists(t, filepath.Join(dir, "my shop #1 100%.db"))
	t.Cleanup(func() { assert.NoError(t, db.db.Close()) })
	return db, filepath.Join(dir, "prices.snapshot")
}

func newShop(t *testing.T, db Database, snapshot string) *Shop {
	t.Helper()
	shop, err := OpenShop(db, snapshot)
	require.NoError(t, err)
	return shop
}

func price(t *testing.T, shop *Shop, sku string) int {
	t.Helper()
	cents, err := shop.Price(t.Context(), sku)
	assert.NoError(t, err)
	return cents
}

// distant delays each reply as a network would, so that reads are often overtaken by writes.
type distant struct{ *store }

func lag() { time.Sleep(rand.N(2 * time.Millisecond)) }

func (d distant) Prices(ctx context.Context, skus []string) (map[string]int, error) {
	defer lag()
	return d.store.Prices(ctx, skus)
}

func (d distant) Page(ctx context.Context, page string) ([]Product, error) {
	defer lag()
	return d.store.Page(ctx, page)
}

func (d distant) Views(ctx context.Context, sku string) (int, error) {
	defer lag()
	return d.store.Views(ctx, sku)
}

func (d distant) SetPrice(ctx context.Context, sku string, cents int) error {
	lag()
	return d.store.SetPrice(ctx, sku, cents)
}

func (d distant) AddViews(ctx context.Context, views map[string]int) error {
	defer lag()
	return d.store.AddViews(ctx, views)
}

// race runs write once for each SKU, and read again and again on six goroutines until the writers
// are done or the test has failed.
func race(t *testing.T, write func(sku string), read func()) {
	var writers, readers sync.WaitGroup
	var done atomic.Bool
	for range 6 {
		readers.Go(func() {
			for !done.Load() && !t.Failed() {
				read()
				lag()
			}
		})
	}
	for _, sku := range skus {
		writers.Go(func() { write(sku) })
	}
	writers.Wait()
	done.Store(true)
	readers.Wait()
	read()
}

func counters() map[string]*atomic.Int64 {
	m := map[string]*atomic.Int64{}
	for _, sku := range skus {
		m[sku] = new(atomic.Int64)
	}
	return m
}

// Each product has one writer, and its price only rises. So an older price is a lower one.
func TestNoReaderSeesAPriceOlderThanTheLastUpdate(t *testing.T) {
	db, snapshot := newStore(t)
	shop := newShop(t, distant{db}, snapshot)
	updated := counters() // the last price for which SetPrice returned

	race(t, func(sku string) {
		for cents := 1000; cents < 1200; cents++ {
			assert.NoError(t, shop.SetPrice(t.Context(), sku, cents))
			updated[sku].Store(int64(cents))
			lag()
		}
	}, func() {
		sku := skus[rand.N(len(skus))]
		floor := int(updated[sku].Load())
		assert.GreaterOrEqual(t, price(t, shop, sku), floor, sku)

		floors := map[string]int{}
		for _, sku := range skus {
			floors[sku] = int(updated[sku].Load())
		}
		page := []string{"front", "breakfast", "spices"}[rand.N(3)]
		products, err := shop.Page(t.Context(), page)
		assert.NoError(t, err)
		for _, p := range products {
			assert.GreaterOrEqual(t, p.Cents, floors[p.SKU], "%s on page %s", p.SKU, page)
		}
	})

	assert.Positive(t, shop.prices.Stats().Hits, "the race must exercise the cache")
	assert.Positive(t, shop.pages.Stats().Hits, "the race must exercise the cache")
}

func TestViewsAreExactWhileBatchesAreSaved(t *testing.T) {
	const views = 200
	db, snapshot := newStore(t)
	shop := newShop(t, distant{db}, snapshot)
	begun, returned := counters(), counters()

	race(t, func(sku string) {
		for i := range views {
			begun[sku].Add(1)
			assert.NoError(t, shop.CountView(t.Context(), sku))
			returned[sku].Add(1)
			if i%3 == 0 {
				assert.NoError(t, shop.views.Flush(t.Context()))
			}
		}
	}, func() {
		sku := skus[rand.N(len(skus))]
		least := int(returned[sku].Load())
		seen, err := shop.Views(t.Context(), sku)
		assert.NoError(t, err)
		assert.GreaterOrEqual(t, seen, least, "a view was missed")
		assert.LessOrEqual(t, seen, int(begun[sku].Load()), "a view was counted twice")
	})

	require.NoError(t, shop.Close(t.Context()))
	for _, sku := range skus {
		stored, err := db.Views(t.Context(), sku)
		require.NoError(t, err)
		assert.Equal(t, views, stored, sku)
	}
}

func TestOutageLosesNoViewAndRevivesNoPrice(t *testing.T) {
	db, snapshot := newStore(t)
	shop := newShop(t, db, snapshot)
	price(t, shop, "tea")
	require.NoError(t, shop.SetPrice(t.Context(), "tea", 480))

	require.NoError(t, db.outage(t.Context(), func() error {
		_, err := shop.Price(t.Context(), "tea")
		assert.ErrorContains(t, err, "no such table", "the replaced price must not be served as stale")

		assert.NoError(t, shop.CountView(t.Context(), "tea"))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		assert.Error(t, shop.views.Flush(ctx))
		return nil
	}))

	require.NoError(t, shop.Close(t.Context()))
	stored, err := db.Views(t.Context(), "tea")
	require.NoError(t, err)
	assert.Equal(t, 1, stored)
}

func TestQueriesAreMergedAndSplit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, snapshot := newStore(t)
		shop := newShop(t, distant{db}, snapshot)
		queries, err := (&tour{store: db}).rush(func(sku string) (int, error) { return shop.Price(t.Context(), sku) })
		require.NoError(t, err)
		assert.LessOrEqual(t, queries, int64(3))

		many := make([]string, 40_000)
		for i := range many {
			many[i] = fmt.Sprint("item", i)
		}
		_, err = db.Prices(t.Context(), many)
		require.ErrorContains(t, err, "too many SQL variables")
		shop.prices.Clear()
		prices, err := shop.Prices(t.Context(), many)
		require.NoError(t, err)
		assert.Len(t, prices, 200)
		assert.Equal(t, 7, prices["item7"])
	})
}

func TestADeletedRowIsNotServedStale(t *testing.T) {
	db, snapshot := newStore(t)
	shop := newShop(t, db, snapshot)
	_, err := shop.Page(t.Context(), "spices")
	require.NoError(t, err)
	_, err = db.db.ExecContext(t.Context(), `DELETE FROM listings`)
	require.NoError(t, err)
	require.True(t, shop.pages.Touch("spices", time.Nanosecond))
	require.Eventually(t, func() bool {
		page, _ := shop.pages.PeekStale("spices")
		return page.Stale
	}, time.Minute, time.Millisecond)
	_, err = shop.Page(t.Context(), "spices")
	assert.ErrorIs(t, err, sql.ErrNoRows)
}

func TestASessionInUseEndsAfterEightHours(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop, began := newShop(t, new(store), filepath.Join(t.TempDir(), "snapshot")), time.Now()
		token, err := shop.SignIn("user:1")
		require.NoError(t, err)
		for ok := true; ok && time.Since(began) < 24*time.Hour; _, ok = shop.User(token) {
			time.Sleep(20 * time.Minute)
		}
		assert.Equal(t, 8*time.Hour, time.Since(began))
	})
}

func TestRestartAfterACrashIsCold(t *testing.T) {
	db, snapshot := newStore(t)
	first := newShop(t, db, snapshot)
	price(t, first, "tea")
	require.NoError(t, first.Close(t.Context()))

	crashes := newShop(t, db, snapshot)
	require.Equal(t, 1, crashes.prices.Len())
	require.NoError(t, crashes.SetPrice(t.Context(), "tea", 480))

	assert.Equal(t, 480, price(t, newShop(t, db, snapshot), "tea"))
}

func TestDamagedSnapshotDoesNotStopTheShop(t *testing.T) {
	db, snapshot := newStore(t)
	require.NoError(t, os.WriteFile(snapshot, []byte("not a snapshot"), 0o600))
	assert.Equal(t, 450, price(t, newShop(t, db, snapshot), "tea"))
}

func TestTour(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	rest := out.String()
	for _, want := range []string{ // in order; lines that depend on the machine's speed are left out
		"queries for 1000 reads: 1\n",
		"a page that does not exist: 1\n",
		"tea costs 450 (stale: false)",
		"queries without batching: 200\n",
		"queries with batching: ",
		"tea costs 480 (stale: false)",
		"page front: [{salt 120} {tea 480}] (was cached: false)",
		"page spices: [{salt 120}] (was cached: true)",
		"the shop shows 500,",
		"ended by another user: false",
		"ended by its own: true",
		"no such table",
		"tea costs 480 (stale: true)",
		"price queries since the restart: 0",
		"the shop shows 501, the database has 501",
	} {
		_, after, found := strings.Cut(rest, want)
		require.True(t, found, "no %q in\n%s", want, rest)
		rest = after
	}
}

func TestBadRequests(t *testing.T) {
	db, snapshot := newStore(t)
	shop := newShop(t, db, snapshot)

	_, err := shop.Price(t.Context(), "' OR 1 --")
	assert.ErrorIs(t, err, defter.ErrNotFound)
	_, err = shop.Page(t.Context(), "cellar")
	assert.ErrorIs(t, err, defter.ErrNotFound)
	assert.ErrorIs(t, shop.SetPrice(t.Context(), "saffron", 1), sql.ErrNoRows)
	assert.ErrorContains(t, shop.SetPrice(t.Context(), "tea", -1), "cents > 0")
	assert.Equal(t, 450, price(t, shop, "tea"))
}
