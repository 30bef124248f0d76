// Command consumer is the program that .ci/consume runs against this module, outside the checkout.
package main

import (
	"context"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier"
)

func main() {
	server := must(miniredis.Run())

	loads := 0
	length := func(_ context.Context, name string) (int, error) {
		loads++
		return len(name), nil
	}
	for range 2 {
		local := must(defter.New(defter.Config[string, int]{MaxEntries: 100}))
		client := redis.NewClient(&redis.Options{Addr: server.Addr()})
		tier := must(redistier.New(local, client, redistier.Config{Namespace: "names", TTL: time.Hour, Timeout: time.Minute}))
		if n := must(tier.GetOrLoad(context.Background(), "tea", length)); n != 3 || loads != 1 {
			log.Fatalf("got %d, after %d loads", n, loads)
		}
	}
	log.Print("two instances shared one load")
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
