package redistier_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	server := must(miniredis.Run()) // stands in for Redis
	defer server.Close()
	newInstance := func() *redistier.Tier[string] {
		local := must(defter.New(defter.Config[string, string]{MaxEntries: 10_000}))
		client := redis.NewClient(&redis.Options{Addr: server.Addr()})
		return must(redistier.New(local, client, redistier.Config{Namespace: "products", TTL: time.Hour, Timeout: time.Minute}))
	}
	a, b := newInstance(), newInstance()

	ctx := context.Background()
	load := func(_ context.Context, id string) (string, defter.Options, error) {
		fmt.Println("query for", id)
		return "green tea", defter.Options{Tags: []string{"drinks"}}, nil
	}
	fmt.Println("a:", must(a.GetOrLoadWith(ctx, "42", load)).Value)
	fmt.Println("b:", must(b.GetOrLoadWith(ctx, "42", load)).Value)

	fmt.Println("invalidate:", b.InvalidateTag(ctx, "drinks"))
	fmt.Println("b:", must(b.GetOrLoadWith(ctx, "42", load)).Value)
	fmt.Println("close:", a.Close(), b.Close())
	// Output:
	// query for 42
	// a: green tea
	// b: green tea
	// invalidate: <nil>
	// query for 42
	// b: green tea
	// close: <nil> <nil>
}
