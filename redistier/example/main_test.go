package main

import (
	"context"
	"fmt"
	"os"
)

func Example() {
	if err := run(context.Background(), os.Stdout, ""); err != nil {
		fmt.Println(err)
	}
	// Output:
	// 1,000 callers on two instances ask for the price of tea. Queries: 1
	// A raises it from 250 to 300, and deletes the key.
	// B hears of it, and loads 300. Queries: 2
	// A finds 300 in Redis. Queries: 2
}
