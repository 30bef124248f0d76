package dashboard_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/defter/defter"
	"github.com/defter/defter/dashboard"
)

func Example() {
	mux := http.NewServeMux()
	cache, err := defter.New(defter.Config[string, int]{MaxBytes: 64 << 20})
	if err != nil {
		log.Fatal(err)
	}
	board, err := dashboard.New(cache, dashboard.Config[string]{
		Name: "shop",
		Group: func(key string) string {
			kind, _, _ := strings.Cut(key, ":")
			return kind
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/debug/cache", board) // open this in a browser
	mux.Handle("/debug/cache/", board)

	for _, key := range []string{"price:1", "price:2", "stock:1"} {
		cache.Get(key)
	}

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/debug/cache?format=json", nil))
	var report struct{ Misses json.RawMessage }
	if err := json.Unmarshal(response.Body.Bytes(), &report); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", report.Misses)
	// Output: {"Total":3,"Exact":true,"Groups":[{"Name":"price","Misses":2},{"Name":"stock","Misses":1}]}
}
