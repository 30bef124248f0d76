// Example runs two instances of a shop's price cache in one process, with nothing shared but Redis and
// the database.
//
//	go run ./redistier/example                   # on a built-in stand-in for Redis
//	go run ./redistier/example -redis host:port  # on your own server
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier"
)

func main() {
	addr := flag.String("redis", "", "the address of a Redis or Valkey server")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *addr); err != nil {
		log.Fatal(err)
	}
}

// A database has one price, and takes its time to answer.
type database struct{ cents, queries atomic.Int64 }

func (db *database) price(context.Context, string) (int64, error) {
	db.queries.Add(1)
	defer time.Sleep(50 * time.Millisecond)
	return db.cents.Load(), nil
}

// An instance is what each machine of the fleet would have.
type instance struct {
	client *redis.Client
	prices *redistier.Tier[int64]
}

func newInstance(addr string) (*instance, error) {
	local, err := defter.New(defter.Config[string, int64]{MaxEntries: 10_000})
	if err != nil {
		return nil, err
	}
	client := redis.NewClient(&redis.Options{Addr: addr})
	prices, err := redistier.New(local, client, redistier.Config{Namespace: "example", TTL: time.Minute, Timeout: 10 * time.Second})
	return &instance{client, prices}, err
}

func (in *instance) close() error { return errors.Join(in.prices.Close(), in.client.Close()) }

func run(ctx context.Context, out io.Writer, addr string) (err error) {
	if addr == "" {
		server, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer server.Close()
		addr = server.Addr()
	}
	a, errA := newInstance(addr)
	b, errB := newInstance(addr)
	if err := errors.Join(errA, errB); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.close(), b.close()) }()
	if stats := a.prices.Stats(); stats.Degraded {
		return errors.Join(fmt.Errorf("no answer from Redis at %s", addr), stats.LastError)
	}

	var db database
	db.cents.Store(250)
	var callers sync.WaitGroup
	for range 500 {
		callers.Go(func() { _, _ = a.prices.GetOrLoad(ctx, "tea", db.price) })
		callers.Go(func() { _, _ = b.prices.GetOrLoad(ctx, "tea", db.price) })
	}
	callers.Wait()
	log := log.New(out, "", 0)
	log.Printf("1,000 callers on two instances ask for the price of tea. Queries: %d", db.queries.Load())

	// Change the source first, then tell the fleet.
	db.cents.Store(300)
	if err := a.prices.Delete(ctx, "tea"); err != nil {
		return err
	}
	log.Print("A raises it from 250 to 300, and deletes the key.")

	// B's copy goes when the announcement arrives, a moment later.
	for cents := int64(0); cents != 300; time.Sleep(time.Millisecond) {
		if cents, err = b.prices.GetOrLoad(ctx, "tea", db.price); err != nil {
			return err
		}
	}
	log.Printf("B hears of it, and loads 300. Queries: %d", db.queries.Load())

	cents, err := a.prices.GetOrLoad(ctx, "tea", db.price)
	if err != nil {
		return err
	}
	log.Printf("A finds %d in Redis. Queries: %d", cents, db.queries.Load())
	return a.prices.Clear(ctx) // so that the next run starts cold
}
