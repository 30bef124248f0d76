// Command consumer is the program that .ci/consume runs against this module, outside the checkout.
package main

import (
	"context"
	"log"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/defter/defter"
	"github.com/defter/defter/metrics/otel"
)

func main() {
	cache, err := defter.New(defter.Config[string, int]{MaxEntries: 100})
	if err != nil {
		log.Fatal(err)
	}
	reader := sdk.NewManualReader()
	if _, err := otel.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), "prices", cache); err != nil {
		log.Fatal(err)
	}
	var data metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &data); err != nil || len(data.ScopeMetrics) == 0 {
		log.Fatalf("collected no metrics: %v", err)
	}
	log.Printf("collected %d metrics", len(data.ScopeMetrics[0].Metrics))
}
