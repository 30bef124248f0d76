package otel_test

import (
	"context"
	"fmt"
	"log"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/defter/defter"
	defterotel "github.com/defter/defter/metrics/otel"
)

func ExampleRegister() {
	reader := sdk.NewManualReader() // a service would use an exporter
	provider := sdk.NewMeterProvider(sdk.WithReader(reader))

	cache, err := defter.New(defter.Config[string, int]{MaxEntries: 1000})
	if err != nil {
		log.Fatal(err)
	}
	unregister, err := defterotel.Register(provider, "prices", cache)
	if err != nil {
		log.Fatal(err)
	}

	var data metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &data); err != nil {
		log.Fatal(err)
	}
	for _, m := range data.ScopeMetrics[0].Metrics {
		if m.Name == "defter.cache.entry.limit" {
			point := m.Data.(metricdata.Sum[int64]).DataPoints[0]
			name, _ := point.Attributes.Value("defter.cache.name")
			fmt.Println(name.AsString(), "may hold", point.Value)
		}
	}
	if err := unregister(); err != nil {
		log.Fatal(err)
	}
	// Output: prices may hold 1000
}
