package writebehind_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/writebehind"
)

func Example() {
	ctx := context.Background()
	loadViews := func(context.Context, string) (int, error) { return 100, nil }
	addViews := func(_ context.Context, batch map[string]int) error {
		fmt.Println("saved:", batch) // UPDATE pages SET views = views + ?, in one transaction
		return nil
	}

	cache, err := defter.New(defter.Config[string, int]{MaxEntries: 10_000})
	if err != nil {
		log.Fatal(err)
	}
	views, err := writebehind.New(cache, writebehind.Config[string, int]{
		Merge:    func(older, newer int) int { return older + newer },
		Save:     addViews,
		Interval: time.Minute,
	})
	if err != nil {
		log.Fatal(err)
	}

	for range 3 {
		if err := views.Write(ctx, "/home", 1); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(views.GetOrLoad(ctx, "/home", loadViews))

	if left, err := views.Close(ctx); err != nil {
		log.Printf("unsaved views: %v: %v", left, err)
	}
	// Output:
	// 103 <nil>
	// saved: map[/home:3]
}
