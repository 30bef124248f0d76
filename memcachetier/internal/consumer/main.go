// Command consumer is the program that .ci/consume runs against this module, outside the checkout. It has
// no server, so it shows a tier in an outage.
package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/defter/defter"
	"github.com/defter/defter/memcachetier"
)

func main() {
	local, err := defter.New(defter.Config[string, int]{MaxEntries: 100})
	if err != nil {
		log.Fatal(err)
	}
	names, err := memcachetier.New(local, memcache.New("./no-such-socket"), memcachetier.Config{Namespace: "names", TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	n, err := names.GetOrLoad(ctx, "tea", func(_ context.Context, name string) (int, error) { return len(name), nil })
	if n != 3 || !errors.Is(names.Delete(ctx, "tea"), memcachetier.ErrPending) {
		log.Fatalf("got %d, %v; %+v", n, err, names.Stats())
	}
	log.Print("without a server, the read went to the loader and the write is pending")
}
