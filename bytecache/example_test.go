package bytecache_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/defter/defter/bytecache"
	"github.com/defter/defter/dashboard"
)

var _ dashboard.Cache[string, []byte] = (*bytecache.Cache)(nil)

func Example() {
	cache, err := bytecache.New(bytecache.Config{MaxBytes: 1 << 30, TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = cache.Close() }()

	render := func(_ context.Context, key []byte) ([]byte, error) {
		fmt.Println("rendering")
		return fmt.Appendf(nil, "<h1>%s</h1>", key), nil
	}
	var buf []byte
	for range 2 {
		buf, err = cache.GetOrLoad(context.Background(), buf[:0], []byte("home"), render)
		fmt.Println(string(buf), err)
	}
	// Output:
	// rendering
	// <h1>home</h1> <nil>
	// <h1>home</h1> <nil>
}
