// Command consumer is the program that .ci/consume runs against this module, outside the checkout.
package main

import (
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/defter/defter"
	"github.com/defter/defter/metrics/prom"
)

func main() {
	cache, err := defter.New(defter.Config[string, int]{MaxEntries: 100})
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	if _, err := prom.Register(registry, "prices", cache); err != nil {
		log.Fatal(err)
	}
	families, err := registry.Gather()
	if err != nil || len(families) == 0 {
		log.Fatalf("gathered %d metrics: %v", len(families), err)
	}
	log.Printf("gathered %d metrics", len(families))
}
