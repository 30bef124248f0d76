package forecast

import (
	"flag"
	"fmt"
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/bench/internal/trace"
)

var traces = flag.String("traces", "", "a `folder` with the public traces")

type (
	config = defter.Config[int32, int32]
	cache  = defter.Cache[int32, int32]
)

// size is from 40 to 3,940 bytes.
func size(key, _ int32) int64 { return 40 + int64(uint32(key)*2654435761>>8%40)*100 }

func TestAccuracyOnTraces(t *testing.T) {
	if *traces == "" {
		t.Skip("needs -traces")
	}
	for _, c := range []struct {
		trace string
		cfg   config
	}{
		{"oltp", config{MaxEntries: 4000}},
		{"oltp", config{MaxEntries: 16_000}},
		{"oltp", config{MaxBytes: 32e6, Size: size}},
		{"orm-busy", config{MaxEntries: 2500}},
		{"orm-busy", config{MaxEntries: 10_000}},
		{"orm-busy", config{MaxBytes: 20e6, Size: size}},
		{"p3", config{MaxEntries: 25_000}},
		{"p3", config{MaxEntries: 100_000}},
		{"shifting", config{MaxEntries: 1000}},
		{"shifting", config{MaxEntries: 2000}},
		{"loop", config{MaxEntries: 750}},
	} {
		t.Run(fmt.Sprintf("%s/%d", c.trace, int64(c.cfg.MaxEntries)+c.cfg.MaxBytes), func(t *testing.T) {
			tr, err := trace.Read(filepath.Join(*traces, c.trace+".u64.gz"))
			require.NoError(t, err)
			mean, worst := replay(t, c.cfg, tr.Requests)
			t.Logf("error in points: mean %.1f, worst %.1f", mean, worst)
			assert.Less(t, mean, 2.0)
		})
	}
}

// replay compares a forecast with real caches after every so many requests, and returns its error in points.
func replay(t *testing.T, cfg config, requests []int32) (mean, worst float64) {
	const every = 100_000
	var witnesses []*witness
	for _, scale := range []float64{0.25, 0.5, 2, 4} {
		scaled := cfg
		scaled.MaxEntries, scaled.MaxBytes = int(float64(cfg.MaxEntries)*scale), int64(float64(cfg.MaxBytes)*scale)
		witnesses = append(witnesses, &witness{cache: newCache(t, scaled), scale: scale})
	}
	cfg.Forecast = true
	c := newCache(t, cfg)

	compared := 0
	for ; len(requests) >= every; requests = requests[every:] {
		// The cache goes first and alone, so that its traffic is as heavy as can be.
		var held []int
		for i, key := range requests[:every] {
			fetch(c, key)
			if i%stretch == 0 {
				held = append(held, c.Len())
			}
		}
		estimates := map[float64]float64{}
		for _, e := range c.Forecast() {
			estimates[e.Scale] = e.HitRatio
		}
		require.NotEmpty(t, estimates)
		for _, w := range witnesses {
			w.replay(requests[:every], held)
			points := 100 * math.Abs(estimates[w.scale]-w.hits/w.lookups)
			mean, worst = mean+points, max(worst, points)
			compared++
		}
	}
	return mean / float64(compared), worst
}

// A witness is a real cache of another size. Its counts fade as docs/sizing.md says that a forecast's do.
type witness struct {
	*cache
	scale         float64
	hits, lookups float64
}

// stretch is the number of requests that fade together.
const stretch = 500

// replay is told how many entries the forecast's cache held in each stretch.
func (w *witness) replay(requests []int32, held []int) {
	for i, entries := range held {
		keep := math.Exp2(-stretch / (10 * float64(max(entries, 1024))))
		w.hits, w.lookups = w.hits*keep, w.lookups*keep+stretch
		for _, key := range requests[i*stretch:][:stretch] {
			hit := fetch(w.cache, key)
			if hit {
				w.hits++
			}
		}
	}
}

func newCache(t testing.TB, cfg config) *cache {
	c, err := defter.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

// fetch uses the cache as a program would, and reports whether it hit.
func fetch(c *cache, key int32) bool {
	_, hit := c.Get(key)
	if !hit {
		_ = c.Set(key, key)
	}
	return hit
}
