package prom_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/defter/defter"
	"github.com/defter/defter/compat/lru"
	"github.com/defter/defter/metrics/prom"
	"github.com/defter/defter/tier"
)

func ExampleRegister() {
	cache, err := defter.New(defter.Config[string, int]{MaxEntries: 1000})
	if err != nil {
		log.Fatal(err)
	}
	unregister, err := prom.Register(nil, "prices", cache)
	if err != nil {
		log.Fatal(err)
	}
	defer unregister()

	cache.Get("tea")

	printSeries("defter_lookups_total")
	// Output:
	// defter_lookups_total{cache="prices",result="hit"} 0
	// defter_lookups_total{cache="prices",result="miss"} 1
	// defter_lookups_total{cache="prices",result="negative_hit"} 0
	// defter_lookups_total{cache="prices",result="stale_hit"} 0
}

func ExampleRegister_dropIn() {
	type User struct{ Name string }
	c, err := lru.New[string, User](10_000)
	if err != nil {
		log.Fatal(err)
	}
	unregister, err := prom.Register(nil, "users", c)
	if err != nil {
		log.Fatal(err)
	}
	defer unregister()
}

// unreachable stands in for a *redistier.Tier whose server is down.
type unreachable struct{}

func (unreachable) Stats() tier.Stats { return tier.Stats{Degraded: true} }

func ExampleRegisterTier() {
	shared := unreachable{}
	unregister, err := prom.RegisterTier(nil, "products", shared)
	if err != nil {
		log.Fatal(err)
	}
	defer unregister()

	printSeries("defter_tier_degraded")
	// Output: defter_tier_degraded{cache="products"} 1
}

// printSeries prints part of what Prometheus would scrape.
func printSeries(name string) {
	scrape := httptest.NewRecorder()
	promhttp.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, name) {
			fmt.Print(line)
		}
	}
}
