package bloom_test

import (
	"context"
	"fmt"
	"log"

	"github.com/defter/defter"
	"github.com/defter/defter/bloom"
)

func Example() {
	ids, err := bloom.New[int64](1_000_000, 0.01)
	if err != nil {
		log.Fatal(err)
	}
	ids.Add(7)

	cache, err := defter.New(defter.Config[int64, string]{MaxEntries: 10_000, Guard: ids.MayContain})
	if err != nil {
		log.Fatal(err)
	}
	for id := range int64(1000) {
		_, _ = cache.GetOrLoad(context.Background(), id, func(_ context.Context, id int64) (string, error) {
			fmt.Println("query for", id)
			return "tea", nil
		})
	}
	// Output: query for 7
}

func ExampleFilter_Rebuild() {
	names, err := bloom.New[string](1000, 0.01)
	if err != nil {
		log.Fatal(err)
	}
	names.Add("deleted since")

	err = names.Rebuild(2000, func(add func(string)) error {
		for _, name := range []string{"tea", "salt"} { // SELECT name FROM products
			add(name)
		}
		return nil
	})
	fmt.Println(names.MayContain("tea"), names.MayContain("deleted since"), err)
	// Output: true false <nil>
}
