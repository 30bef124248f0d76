// Command consumer is the program that .ci/consume runs against this module, outside the checkout.
package main

import (
	"context"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/defter/defter"
	"github.com/defter/defter/bloom"
	"github.com/defter/defter/compat/lru"
	"github.com/defter/defter/dashboard"
)

func main() {
	names := must(bloom.New[string](100, 0.01))
	names.Add("tea")
	cache := must(defter.New(defter.Config[string, int]{MaxBytes: 1 << 20, Guard: names.MayContain}))
	length := func(_ context.Context, name string) (int, error) { return len(name), nil }
	if n := must(cache.GetOrLoad(context.Background(), "tea", length)); n != 3 {
		log.Fatalf("loaded %d", n)
	}

	// The page is an embedded file, so it shows whether the module was fetched whole.
	page := httptest.NewRecorder()
	must(dashboard.New(cache, dashboard.Config[string]{})).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	if page.Code != http.StatusOK {
		log.Fatalf("the dashboard answered %d", page.Code)
	}

	dropIn := must(lru.New[string, int](1))
	if dropIn.Add("tea", 3); !dropIn.Add("salt", 4) {
		log.Fatal("the drop-in did not evict")
	}
	log.Printf("loaded a value, and served a page of %d bytes", page.Body.Len())
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
