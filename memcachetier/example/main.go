// Example runs three instances of a shop's stock cache in one process, with nothing shared but Memcached
// and the database.
//
//	go run ./memcachetier/example                       # on a built-in stand-in for Memcached
//	go run ./memcachetier/example -memcached host:port  # on your own server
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

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/defter/defter"
	"github.com/defter/defter/memcachetier"
	"github.com/defter/defter/memcachetier/internal/memcachetest"
)

func main() {
	addr := flag.String("memcached", "", "the address of a Memcached server")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *addr); err != nil {
		log.Fatal(err)
	}
}

func newInstance(addr string) (*memcachetier.Tier[int64], error) {
	local, err := defter.New(defter.Config[string, int64]{MaxEntries: 10_000})
	if err != nil {
		return nil, err
	}
	client := memcache.New(addr)
	stock, err := memcachetier.New(local, client, memcachetier.Config{Namespace: "stock", TTL: time.Hour, MaxLag: time.Second})
	if err != nil {
		return nil, err
	}
	if stats := stock.Stats(); stats.Degraded {
		return nil, errors.Join(fmt.Errorf("the tier is degraded on Memcached at %s", addr), stats.LastError, stock.Close())
	}
	return stock, nil
}

func run(ctx context.Context, out io.Writer, addr string) (err error) {
	if addr == "" {
		server, err := memcachetest.Start("")
		if err != nil {
			return err
		}
		defer server.Close()
		addr = server.Addr()
	}
	var fleet [3]*memcachetier.Tier[int64]
	for i := range fleet {
		fleet[i], err = newInstance(addr)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, fleet[i].Close()) }()
	}

	var boxes, queries atomic.Int64 // the database
	boxes.Store(12)
	count := func(context.Context, string) (int64, error) {
		queries.Add(1)
		defer time.Sleep(50 * time.Millisecond)
		return boxes.Load(), nil
	}
	askAll := func() (average int64) {
		var sum atomic.Int64
		var callers sync.WaitGroup
		for i := range 300 {
			callers.Go(func() {
				n, _ := fleet[i%len(fleet)].GetOrLoad(ctx, "green tea", count) // only the loader could fail
				sum.Add(n)
			})
		}
		callers.Wait()
		return sum.Load() / 300
	}
	report := log.New(out, "", 0)
	report.Printf("300 callers on three instances find %d boxes. Queries: %d", askAll(), queries.Load())

	// Change the source first, then tell the fleet.
	boxes.Store(7)
	if err := fleet[0].Delete(ctx, "green tea"); err != nil {
		return err
	}
	report.Print("One instance sells five, and deletes the key.")
	time.Sleep(time.Second)
	report.Printf("After MaxLag, they all find %d. Queries: %d", askAll(), queries.Load())
	return fleet[0].Clear(ctx) // so that the next run starts cold
}
