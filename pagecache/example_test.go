package pagecache_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/defter/defter/pagecache"
)

func Example() {
	pages, err := pagecache.New(pagecache.Config{MaxBytes: 64 << 20})
	if err != nil {
		log.Fatal(err)
	}
	price := 30
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, r *http.Request) {
		pagecache.Tag(r.Context(), "product:"+r.PathValue("id"))
		w.Header().Set("Cache-Control", "max-age=60, stale-while-revalidate=30")
		_, _ = fmt.Fprintf(w, "%d lira", price)
	})
	site := pages.Handler(mux) // pass this to http.ListenAndServe

	visit := func() {
		w := httptest.NewRecorder()
		site.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/products/tea", nil))
		status, _, _ := strings.Cut(w.Header().Get("Cache-Status"), "; ttl")
		fmt.Printf("%s (%s)\n", w.Body, status)
	}
	visit()
	price = 35
	visit()
	pages.InvalidateTag("product:tea")
	visit()
	// Output:
	// 30 lira (defter; fwd=uri-miss; stored)
	// 30 lira (defter; hit)
	// 35 lira (defter; fwd=uri-miss; stored)
}

// Most visitors carry some cookie. Here only the session cookie keeps them from the cache.
func ExampleConfig_allowCredentials() {
	pages, err := pagecache.New(pagecache.Config{
		MaxBytes: 64 << 20,
		AllowCredentials: func(r *http.Request) bool {
			return len(r.CookiesNamed("session")) == 0 && r.Header.Get("Authorization") == ""
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	site := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		_, _ = fmt.Fprint(w, "Welcome")
	}))
	for _, cookie := range []string{"analytics=1", "session=2"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Cookie", cookie)
		site.ServeHTTP(w, r)
		fmt.Println(w.Header().Get("Cache-Status"))
	}
	// Output:
	// defter; fwd=uri-miss; stored
	// defter; fwd=bypass
}
