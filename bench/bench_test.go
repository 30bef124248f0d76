package bench

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

// BenchmarkWorkload runs the comparison's workloads, one goroutine to a core. Unlike the comparison,
// it runs the contenders in one process, so select one when you profile.
func BenchmarkWorkload(b *testing.B) {
	for _, w := range workload.All {
		b.Run(w.Name, func(b *testing.B) { benchmark(b, w, w.Contenders()...) })
	}
}

// BenchmarkParallelHit reads entries that have a TTL, and are all present.
func BenchmarkParallelHit(b *testing.B) {
	benchmark(b, workload.ReadTTL, contender.Defter, contender.Otter, contender.OtterCoarse)
}

func benchmark(b *testing.B, w workload.Workload, contenders ...contender.Contender) {
	for _, who := range contenders {
		// The cache is filled once, not for every b.N, and only if the benchmark is selected.
		var stop func()
		var clients []*workload.Client
		b.Run(who.Name, func(b *testing.B) {
			if clients == nil {
				var err error
				clients, stop, err = w.Start(who)
				require.NoError(b, err)
			}
			b.ReportAllocs()
			b.ResetTimer()
			requests, misses := workload.Together(clients, func(c *workload.Client) {
				c.Send((b.N + len(clients) - 1) / len(clients))
			})
			b.ReportMetric(100*float64(misses)/float64(requests), "%miss")
		})
		if clients != nil {
			stop()
		}
	}
}

// BenchmarkLoadingHit is a hit through GetOrLoad.
func BenchmarkLoadingHit(b *testing.B) {
	cache, err := defter.New(defter.Config[string, string]{MaxEntries: 1 << 10, TTL: workload.ReadTTL.TTL})
	require.NoError(b, err)
	require.NoError(b, cache.Set(workload.Key(0), "value"))
	load := func(context.Context, string) (string, error) { return "", defter.ErrNotFound }
	ctx, key := b.Context(), workload.Key(0)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := cache.GetOrLoad(ctx, key, load); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkLoadingMiss loads keys that no one else wants. Making each key costs one allocation.
func BenchmarkLoadingMiss(b *testing.B) {
	for _, who := range workload.Loaders {
		b.Run(who.Name, func(b *testing.B) {
			get, err := workload.NewReadThrough(b.Context(), who, func(key string) string { return key })
			require.NoError(b, err)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if _, err := get(workload.Key(i)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkStampede sends 100,000 callers for one absent key.
func BenchmarkStampede(b *testing.B) {
	for _, who := range workload.Coalescers {
		b.Run(who.Name, func(b *testing.B) {
			for b.Loop() {
				_, err := workload.RunStampede(who, 100_000)
				require.NoError(b, err)
			}
		})
	}
}

// BenchmarkGrowth sets new keys in a cache that never fills. Try -benchtime=10000000x.
func BenchmarkGrowth(b *testing.B) {
	for _, who := range []contender.Contender{contender.Defter, contender.Otter, contender.Xsync} {
		b.Run(who.Name, func(b *testing.B) {
			cfg := contender.Config{Capacity: 1 << 30, TTL: workload.LargeTTL.TTL, Grow: true}
			cache, err := contender.NewNumbers(who, cfg)
			require.NoError(b, err)
			defer cache.Close()
			runtime.GC()
			b.ReportAllocs()
			for key := uint64(0); b.Loop(); key++ {
				cache.Set(key, key)
			}
		})
	}
}
