package snapshot

import (
	"bytes"
	"fmt"
	"io"
	"runtime"
	"testing"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

const (
	entries = 1_000_000
	ttl     = time.Hour
)

// A cache holds up to a million entries, each for an hour.
type cache[K comparable, V any] struct {
	set     func(K, V)
	get     func(K) (V, bool)
	len     func() int
	save    func(io.Writer) error
	restore func(io.Reader) error
}

func newDefter[K comparable, V any](b *testing.B) cache[K, V] {
	c, err := defter.New(defter.Config[K, V]{MaxEntries: entries, TTL: ttl})
	require.NoError(b, err)
	set := func(key K, value V) { require.NoError(b, c.Set(key, value)) }
	return cache[K, V]{set, c.Get, c.Len, c.Save, c.Restore}
}

func newOtter[K comparable, V any](*testing.B) cache[K, V] {
	c := otter.Must(&otter.Options[K, V]{MaximumSize: entries, ExpiryCalculator: otter.ExpiryWriting[K, V](ttl)})
	return cache[K, V]{
		set:     func(key K, value V) { c.Set(key, value) },
		get:     c.GetIfPresent,
		len:     func() int { c.CleanUp(); return c.EstimatedSize() },
		save:    func(w io.Writer) error { return otter.SaveCacheTo(c, w) },
		restore: func(r io.Reader) error { return otter.LoadCacheFrom(c, r) },
	}
}

type product struct {
	ID      int64
	Name    string
	Price   float64
	Sizes   []int32
	Updated time.Time
}

func BenchmarkIntegers(b *testing.B) {
	compare(b, func(i int) (uint64, uint64) { return uint64(i), uint64(i) * 0x9e3779b97f4a7c15 })
}

func BenchmarkStructs(b *testing.B) {
	compare(b, func(i int) (string, product) {
		return fmt.Sprintf("product:%08d", i), product{
			ID: int64(i), Name: fmt.Sprintf("Black tea, blend %d", i), Price: float64(i) / 100,
			Sizes: []int32{100, 250, 500}, Updated: time.Unix(1_700_000_000+int64(i), 0).UTC(),
		}
	})
}

func compare[K comparable, V any](b *testing.B, entry func(i int) (K, V)) {
	b.Run("defter", func(b *testing.B) { measure(b, newDefter[K, V], entry) })
	b.Run("otter", func(b *testing.B) { measure(b, newOtter[K, V], entry) })
}

// measure saves a full cache to memory, so that no disk is timed, and restores it into a new one.
func measure[K comparable, V any](b *testing.B, newCache func(*testing.B) cache[K, V], entry func(i int) (K, V)) {
	c := newCache(b)
	for i := range entries {
		c.set(entry(i))
	}
	require.Equal(b, entries, c.len())
	var data bytes.Buffer
	require.NoError(b, c.save(&data)) // grows the buffer

	b.Run("save", func(b *testing.B) {
		b.ReportAllocs()
		runtime.GC()
		for b.Loop() {
			data.Reset()
			require.NoError(b, c.save(&data))
		}
		b.ReportMetric(float64(data.Len())/entries, "file-B/entry")
	})
	b.Run("restore", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			b.StopTimer()
			c = newCache(b)
			runtime.GC()
			b.StartTimer()
			require.NoError(b, c.restore(bytes.NewReader(data.Bytes())))
		}
		require.Equal(b, entries, c.len())
		key, want := entry(entries / 2)
		got, _ := c.get(key)
		require.Equal(b, want, got)
	})
}
