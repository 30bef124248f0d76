package batch_test

import (
	"context"
	"fmt"
	"log"

	"github.com/defter/defter"
	"github.com/defter/defter/batch"
)

func Example() {
	// In a real program: SELECT id, name FROM users WHERE id IN (...).
	selectUsers := func(_ context.Context, ids []int) (map[int]string, error) {
		fmt.Println("query for", ids)
		names := map[int]string{}
		for _, id := range ids {
			if id < 100 {
				names[id] = fmt.Sprint("user ", id)
			}
		}
		return names, nil
	}
	users, err := batch.New(selectUsers, batch.Config{MaxKeys: 2})
	if err != nil {
		log.Fatal(err)
	}
	cache, err := defter.New(defter.Config[int, string]{MaxEntries: 1000})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()

	// Gets that come together share a query. A lone one does not wait.
	name, err := cache.GetOrLoad(ctx, 1, users.Load)
	fmt.Println(name, err)
	// The keys that are not cached are split into queries of at most MaxKeys.
	names, err := cache.GetOrLoadMany(ctx, []int{1, 2, 3, 4, 404}, users.LoadMany)
	fmt.Println(names, err)

	// Unordered output:
	// query for [1]
	// user 1 <nil>
	// query for [2 3]
	// query for [4 404]
	// map[1:user 1 2:user 2 3:user 3 4:user 4] <nil>
}
