package memcachetier

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/memcachetier/internal/memcachetest"
)

// BenchmarkL1Hit has the bare cache and the tier take turns, while the tier checks at its default pace. It
// reports the median of the rounds' ratios.
func BenchmarkL1Hit(b *testing.B) {
	server, err := memcachetest.Start(*program)
	require.NoError(b, err)
	defer server.Close()
	local, err := defter.New(defter.Config[string, string]{MaxEntries: 10_000})
	require.NoError(b, err)
	shared, err := New(local, memcache.New(server.Addr()), Config{Namespace: "bench", TTL: time.Hour})
	require.NoError(b, err)
	defer shared.Close() //nolint:errcheck // nothing is pending

	var keys [1024]string
	for i := range keys {
		keys[i] = "product:" + strconv.Itoa(i)
	}
	load := func(context.Context, string) (string, error) { return "value", nil }
	const reads = 16 * len(keys)
	turn := func(get func(key string)) float64 {
		began := time.Now()
		for i := range reads {
			get(keys[i%len(keys)])
		}
		return float64(time.Since(began)) / float64(reads)
	}
	bare := func(key string) { _, _ = local.GetOrLoad(bg, key, load) }
	tiered := func(key string) { _, _ = shared.GetOrLoad(bg, key, load) }
	turn(tiered)

	var times, ratios []float64
	for b.Loop() {
		before, took, after := turn(bare), turn(tiered), turn(bare)
		times, ratios = append(times, took), append(ratios, 2*took/(before+after))
	}
	slices.Sort(times)
	slices.Sort(ratios)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2], "tier-ns")
	b.ReportMetric(ratios[len(ratios)/2], "tier/bare")
}
