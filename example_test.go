package defter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/defter/defter"
)

func mustNew[K comparable, V any](cfg defter.Config[K, V]) *defter.Cache[K, V] {
	cache, err := defter.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	return cache
}

func Example() {
	cache, err := defter.New(defter.Config[string, int]{MaxBytes: 64 << 20, TTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	if err := cache.Set("tea", 30); err != nil {
		log.Fatal(err)
	}
	fmt.Println(cache.Get("tea"))
	fmt.Println(cache.Get("salt"))
	// Output:
	// 30 true
	// 0 false
}

func ExampleCache_GetOrLoad() {
	cache := mustNew(defter.Config[string, int]{MaxEntries: 1000, NegativeTTL: time.Minute})
	load := func(_ context.Context, name string) (int, error) {
		fmt.Println("query for", name)
		if name != "tea" {
			return 0, defter.ErrNotFound
		}
		return 30, nil
	}
	for _, name := range []string{"tea", "tea", "unicorn", "unicorn"} {
		fmt.Println(cache.GetOrLoad(context.Background(), name, load))
	}
	// Output:
	// query for tea
	// 30 <nil>
	// 30 <nil>
	// query for unicorn
	// 0 defter: not found
	// 0 defter: not found
}

// A value that has expired still answers while its source is down.
func ExampleCache_GetOrLoadWith() {
	cache := mustNew(defter.Config[string, int]{MaxEntries: 1000, StaleIfError: time.Hour})
	if err := cache.SetWith("tea", 30, defter.Options{ExpiresAt: time.Now().Add(-time.Minute)}); err != nil {
		log.Fatal(err)
	}
	entry, err := cache.GetOrLoadWith(context.Background(), "tea", func(context.Context, string) (int, defter.Options, error) {
		return 0, defter.Options{}, errors.New("the database is down")
	})
	fmt.Println(entry.Value, entry.Stale, err)
	// Output: 30 true <nil>
}

func ExampleCache_GetOrLoadMany() {
	cache := mustNew(defter.Config[int, int]{MaxEntries: 1000})
	squares := func(_ context.Context, ids []int) (map[int]int, error) {
		fmt.Println("query for", ids)
		rows := map[int]int{}
		for _, id := range ids {
			rows[id] = id * id
		}
		return rows, nil
	}
	fmt.Println(cache.GetOrLoadMany(context.Background(), []int{1, 2}, squares))
	fmt.Println(cache.GetOrLoadMany(context.Background(), []int{2, 3}, squares))
	// Output:
	// query for [1 2]
	// map[1:1 2:4] <nil>
	// query for [3]
	// map[2:4 3:9] <nil>
}

func ExampleCache_Warm() {
	cache := mustNew(defter.Config[int, string]{MaxEntries: 1000})
	load := func(_ context.Context, ids []int) (map[int]string, error) {
		rows := map[int]string{}
		for _, id := range ids {
			rows[id] = fmt.Sprint("product ", id)
		}
		return rows, nil
	}
	err := cache.Warm(context.Background(), slices.Values([]int{1, 2, 3, 4}), load, defter.WarmConfig{
		BatchSize: 2,
		Progress:  func(done int) { fmt.Println(done, "done") },
	})
	fmt.Println(cache.Len(), err)
	// Output:
	// 2 done
	// 4 done
	// 4 <nil>
}

func ExampleCache_Refresh() {
	cache := mustNew(defter.Config[string, int]{MaxEntries: 1000})
	for _, price := range []int{30, 35} {
		if _, err := cache.Refresh(context.Background(), "tea", func(context.Context, string) (int, error) { return price, nil }); err != nil {
			log.Fatal(err)
		}
		fmt.Println(cache.Get("tea"))
	}
	// Output:
	// 30 true
	// 35 true
}

func ExampleCache_InvalidateTag() {
	cache := mustNew(defter.Config[string, string]{MaxEntries: 1000})
	for path, tags := range map[string][]string{"/": {"tea", "salt"}, "/tea": {"tea"}, "/salt": {"salt"}} {
		if err := cache.SetWith(path, "<html>", defter.Options{Tags: tags}); err != nil {
			log.Fatal(err)
		}
	}
	cache.InvalidateTag("tea")
	for path := range cache.All() {
		fmt.Println(path)
	}
	// Output: /salt
}

func ExampleCache_Update() {
	attempts := mustNew(defter.Config[string, int]{MaxEntries: 1000, TTL: time.Minute})
	for range 2 {
		fmt.Println(attempts.Update("login:7", func(n int, _ bool) (int, bool) { return n + 1, true }))
	}
	// Output:
	// 1 <nil>
	// 2 <nil>
}

func ExampleCache_WriteThrough() {
	cache := mustNew(defter.Config[string, int]{MaxEntries: 1000})
	save := func(_ context.Context, name string, price int) error {
		fmt.Println("saved", name, price)
		return nil
	}
	if err := cache.WriteThrough(context.Background(), "tea", 35, save); err != nil {
		log.Fatal(err)
	}
	fmt.Println(cache.Get("tea"))
	// Output:
	// saved tea 35
	// 35 true
}

func ExampleOptions_pinned() {
	cache := mustNew(defter.Config[string, int]{
		MaxEntries: 2,
		Policy:     defter.LRU,
		OnRemove:   func(key string, _ int, cause defter.Cause) { fmt.Println(key, cause) },
	})
	err := errors.Join(cache.SetWith("rates", 1, defter.Options{Pinned: true}), cache.Set("tea", 30), cache.Set("salt", 5))
	if err != nil {
		log.Fatal(err)
	}
	// Output: tea Evicted
}
