// Command sqlite puts defter in front of a real database, and walks through a shop's day:
// cache-aside reads, batched loads, a price change, view counters, a session, an outage and a restart.
//
// Run it in this directory with "go run .". It works in a temporary directory, which it removes.
// The part to copy is shop.go.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/defter/defter"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "defter-shop")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	t := tour{out: log.New(out, "", 0), snapshot: filepath.Join(dir, "prices.snapshot")}
	if t.store, err = openStore(ctx, filepath.Join(dir, "shop.db")); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.store.db.Close()) }()
	if t.shop, err = OpenShop(t.store, t.snapshot); err != nil {
		return err
	}
	defer func() {
		if t.shop != nil {
			err = errors.Join(err, t.shop.Close(ctx))
		}
	}()

	for _, step := range []func(context.Context) error{t.read, t.batch, t.changePrice, t.countViews, t.session, t.outage, t.restart} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// A tour is the shop's day, one method for each step.
type tour struct {
	out      *log.Logger
	store    *store
	shop     *Shop
	snapshot string
}

func (t *tour) read(ctx context.Context) error {
	t.out.Println("Cache-aside")
	for range 1000 {
		if _, err := t.shop.Price(ctx, "tea"); err != nil {
			return err
		}
	}
	t.out.Println("  queries for 1000 reads:", t.shop.prices.Stats().Loads)
	for range 1000 {
		if _, err := t.shop.Page(ctx, "cellar"); !errors.Is(err, sql.ErrNoRows) || !errors.Is(err, defter.ErrNotFound) {
			return errors.Join(errors.New("the page should be missing"), err)
		}
	}
	t.out.Println("  queries for 1000 reads of a page that does not exist:", t.shop.pages.Stats().Loads)
	return errors.Join(t.showPrice(ctx, "tea"), t.showPages(ctx))
}

func (t *tour) batch(ctx context.Context) error {
	t.out.Println("200 requests at once, each for a price that is not cached")
	unbatched, err := cacheOfRows[int]()
	if err != nil {
		return err
	}
	without, errWithout := t.rush(func(sku string) (int, error) { return unbatched.GetOrLoad(ctx, sku, t.store.Price) })
	with, errWith := t.rush(func(sku string) (int, error) { return t.shop.Price(ctx, sku) })
	t.out.Println("  queries without batching:", without)
	t.out.Println("  queries with batching:", with)
	return errors.Join(errWithout, errWith)
}

// rush asks for 200 prices at once.
func (t *tour) rush(price func(sku string) (int, error)) (queries int64, err error) {
	before, errs := t.store.priceQueries.Load(), make([]error, 200)
	var requests sync.WaitGroup
	for i := range errs {
		requests.Go(func() { _, errs[i] = price(fmt.Sprint("item", i+1)) })
	}
	requests.Wait()
	return t.store.priceQueries.Load() - before, errors.Join(errs...)
}

func (t *tour) changePrice(ctx context.Context) error {
	t.out.Println("A new price for tea reloads only what shows tea")
	if err := t.shop.SetPrice(ctx, "tea", 480); err != nil {
		return err
	}
	return errors.Join(t.showPrice(ctx, "tea"), t.showPages(ctx))
}

func (t *tour) countViews(ctx context.Context) error {
	t.out.Println("500 views wait in memory, as one write")
	for range 500 {
		if err := t.shop.CountView(ctx, "tea"); err != nil {
			return err
		}
	}
	return t.showViews(ctx, "tea")
}

func (t *tour) session(context.Context) error {
	t.out.Println("A session")
	token, err := t.shop.SignIn("user:1")
	if err != nil {
		return err
	}
	t.out.Println("  ended by another user:", t.shop.SignOut("user:2", token))
	user, _ := t.shop.User(token)
	t.out.Println("  ended by its own:", t.shop.SignOut(user, token))
	return nil
}

func (t *tour) outage(ctx context.Context) error {
	t.out.Println("An outage, just as the price of tea expires")
	t.shop.prices.Touch("tea", time.Nanosecond) // rather than wait for the TTL
	time.Sleep(time.Millisecond)

	return t.store.outage(ctx, func() error {
		before := t.shop.prices.Stats().Loads
		for range 1000 {
			if _, err := t.shop.Price(ctx, "tea"); err != nil {
				return err
			}
		}
		t.out.Println("  queries for 1000 reads:", t.shop.prices.Stats().Loads-before)
		_, err := t.shop.Price(ctx, "olives")
		t.out.Println("  olives, never cached:", err)
		_, _ = t.shop.Price(ctx, "olives")
		t.out.Println("  reads that got a remembered error:", t.shop.prices.Stats().ErrorHits)
		return errors.Join(t.showPrice(ctx, "tea"), t.shop.CountView(ctx, "tea"))
	})
}

func (t *tour) restart(ctx context.Context) (err error) {
	t.out.Println("A restart keeps the cached prices, and saves the views")
	if err := errors.Join(t.showPrice(ctx, "salt"), t.shop.Close(ctx)); err != nil {
		return err
	}
	if t.shop, err = OpenShop(t.store, t.snapshot); err != nil {
		return err
	}
	if err := t.showPrice(ctx, "salt"); err != nil {
		return err
	}
	t.out.Println("  price queries since the restart:", t.shop.prices.Stats().Loads)
	return t.showViews(ctx, "tea")
}

func (t *tour) showPrice(ctx context.Context, sku string) error {
	cents, err := t.shop.Price(ctx, sku)
	if err != nil {
		return err
	}
	entry, _ := t.shop.prices.PeekStale(sku)
	t.out.Printf("  %s costs %d (stale: %t)\n", sku, cents, entry.Stale)
	return nil
}

func (t *tour) showPages(ctx context.Context) error {
	for _, page := range []string{"front", "breakfast", "spices"} {
		_, cached := t.shop.pages.Peek(page)
		products, err := t.shop.Page(ctx, page)
		if err != nil {
			return err
		}
		t.out.Printf("  page %s: %v (was cached: %t)\n", page, products, cached)
	}
	return nil
}

func (t *tour) showViews(ctx context.Context, sku string) error {
	seen, err := t.shop.Views(ctx, sku)
	if err != nil {
		return err
	}
	stored, err := t.store.Views(ctx, sku)
	if err != nil {
		return err
	}
	t.out.Printf("  views of %s: the shop shows %d, the database has %d\n", sku, seen, stored)
	return nil
}
