package defter_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata" // for hosts without zone files

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/race"
)

// Most of these tests share one type of cache, since each type takes long to compile.
type (
	anyConfig = defter.Config[any, any]
	anyCache  = defter.Cache[any, any]
)

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties pools
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

type capped interface{ MaxBytes() int64 }

// heapOver returns the heap of the cache that fill returns, as a multiple of its cap.
func heapOver(t *testing.T, fill func() capped) float64 {
	if race.Enabled {
		t.Skip("the race detector changes how small objects are allocated")
	}
	before := heapInUse()
	c := fill()
	ratio := (heapInUse() - before) / float64(c.MaxBytes())
	t.Logf("keeps %.3f of its cap alive", ratio)
	return ratio
}

// keepsItsCap fills a cache twice over, and checks its live heap against S3.
func keepsItsCap[V any](t *testing.T, name string, build func(i int) V) {
	t.Run(name, func(t *testing.T) {
		build(0) // what it sets up once is not the cache's
		ratio := heapOver(t, func() capped {
			c := mustNew(defter.Config[int, V]{MaxBytes: 2 << 20})
			for i := 0; i <= 2*c.Len(); i++ {
				require.NoError(t, c.Set(i, build(i)))
			}
			return c
		})
		assert.InDelta(t, 0.95, ratio, 0.10)
	})
}

func TestS3TimeZones(t *testing.T) {
	load := func() *time.Location {
		zone, err := time.LoadLocation("America/New_York")
		require.NoError(t, err)
		return zone
	}
	for _, offset := range []string{"Z", "+02:00", "+05:30"} {
		keepsItsCap(t, "parsed with "+offset, func(int) time.Time {
			when, err := time.Parse(time.RFC3339, "2026-03-01T10:00:00"+offset)
			require.NoError(t, err)
			return when
		})
	}
	keepsItsCap(t, "a zone each", func(int) time.Time { return time.Now().In(load()) })

	zone, now := load(), time.Now()
	keepsItsCap(t, "one zone", func(int) time.Time { return time.Now().In(zone) })
	keepsItsCap(t, "one time", func(int) time.Time { return now.In(zone) })
	zones := make([]*time.Location, 300)
	for i := range zones {
		zones[i] = load()
	}
	keepsItsCap(t, "many shared zones", func(i int) time.Time { return time.Now().In(zones[i%len(zones)]) })
}

func TestS3Slices(t *testing.T) {
	keepsItsCap(t, "the head of a longer slice", func(int) []string {
		all := make([]string, 20)
		for i := range all {
			all[i] = strings.Repeat("x", 100)
		}
		return all[:2]
	})
	keepsItsCap(t, "pointers to small numbers", func(int) []*int32 {
		numbers := make([]*int32, 50)
		for i := range numbers {
			numbers[i] = new(int32)
		}
		return numbers
	})
}

func TestS3AnyType(t *testing.T) {
	keepsItsCap(t, "decoded JSON", func(i int) (doc map[string]any) {
		const format = `{"id":%d,"name":"Product %[1]d","live":true,"sizes":[1.5,2,3],"maker":{"id":7,"tags":["a","bc"]}}`
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, format, i), &doc))
		return doc
	})
	keepsItsCap(t, "a map of literals", func(i int) any { return map[string]any{"id": i, "state": "active", "live": true} })

	type node struct {
		parent, next *node
		children     []*node
	}
	keepsItsCap(t, "a tree with cycles", func(i int) *node {
		root := new(node)
		for range i % 30 {
			child := &node{parent: root}
			child.next = child
			root.children = append(root.children, child)
		}
		return root
	})
}

func TestS3Atomics(t *testing.T) {
	type holder struct {
		pointer atomic.Pointer[[]byte]
		value   atomic.Value
	}
	keepsItsCap(t, "behind atomics", func(int) any {
		h := new(holder)
		h.pointer.Store(new(make([]byte, 4096)))
		h.value.Store(make([]byte, 4096))
		return h
	})
}

type cutRow struct{ Name string }

func loaderOf(value any, err error) defter.Loader[any, any] {
	return func(context.Context, any) (any, error) { return value, err }
}

func saveNothing(context.Context, any, any) error { return nil }

// writers are the ways to store a value, other than Restore. Those that are silent report no refusal.
var writers = map[string]struct {
	silent bool
	write  func(c *anyCache, key, value any) error
}{
	"Set": {false, (*anyCache).Set},
	"SetIfAbsent": {false, func(c *anyCache, key, value any) error {
		_, _, err := c.SetIfAbsent(key, value)
		return err
	}},
	"Update": {false, func(c *anyCache, key, value any) error {
		_, err := c.Update(key, func(any, bool) (any, bool) { return value, true })
		return err
	}},
	"WriteThrough": {true, func(c *anyCache, key, value any) error {
		return c.WriteThrough(context.Background(), key, value, saveNothing)
	}},
	"GetOrLoad": {true, func(c *anyCache, key, value any) error {
		got, err := c.GetOrLoad(context.Background(), key, loaderOf(value, nil))
		if err == nil && got != value {
			return fmt.Errorf("the load answered %v", got)
		}
		return err
	}},
}

func TestS3WhileValuesPushOutAbsentKeys(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector changes how small objects are allocated")
	}
	before := heapInUse()
	c := mustNew(anyConfig{MaxBytes: 2 << 20, NegativeTTL: time.Hour, InlineLoads: true})
	key := 0
	for ; key <= 2*c.Stats().Negatives; key++ {
		_, _ = c.GetOrLoad(t.Context(), key, func(context.Context, any) (any, error) { return nil, defter.ErrNotFound })
	}
	for ; c.Stats().Evictions == 0; key++ {
		require.NoError(t, c.Set(key, make([]byte, 1000)))
		if key%50 == 0 {
			require.LessOrEqual(t, (heapInUse()-before)/float64(c.MaxBytes()), 1.05, "with %d values", c.Len())
		}
	}
}

func TestS3AFieldDoesNotKeepItsLine(t *testing.T) {
	check := func(name string, store func(t *testing.T, c *anyCache, field string)) {
		t.Run(name, func(t *testing.T) {
			ratio := heapOver(t, func() capped {
				c := mustNew(anyConfig{MaxBytes: 1 << 20, NegativeTTL: time.Hour})
				for i := range 500 {
					store(t, c, fmt.Sprintf("%-16384d", i)[:20])
				}
				require.Equal(t, 500, c.Len()+c.Stats().Negatives)
				return c
			})
			assert.Less(t, ratio, 1.0)
		})
	}
	for name, w := range writers {
		check(name, func(t *testing.T, c *anyCache, field string) { require.NoError(t, w.write(c, field, cutRow{field})) })
	}
	check("a tag", func(t *testing.T, c *anyCache, field string) {
		require.NoError(t, c.SetWith(field, nil, defter.Options{Tags: []string{field}}))
	})
	check("an entry with a weight", func(t *testing.T, c *anyCache, field string) {
		require.NoError(t, c.SetWith(field, cutRow{field}, defter.Options{Weight: 100}))
	})
	check("a negative entry", func(t *testing.T, c *anyCache, field string) {
		_, err := c.GetOrLoad(t.Context(), field, loaderOf(nil, defter.ErrNotFound))
		require.ErrorIs(t, err, defter.ErrNotFound)
	})
}

func TestS3ShardsCountOnceTheCapIsLowered(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(64))
	for name, opts := range map[string]defter.Options{"plain": {}, "tagged": {Tags: []string{"t"}}} {
		for _, size := range []int{100, 4000} {
			t.Run(fmt.Sprint(name, "/", size), func(t *testing.T) {
				ratio := heapOver(t, func() capped {
					const lowered = 8 << 20
					c := mustNew(anyConfig{MaxBytes: 1 << 30})
					for i := range 2 * lowered / size {
						require.NoError(t, c.SetWith(i, make([]byte, size), opts))
						if i == lowered/size {
							require.NoError(t, c.SetMaxBytes(lowered))
						}
					}
					return c
				})
				assert.InDelta(t, 0.95, ratio, 0.10)
			})
		}
	}

	c := mustNew(anyConfig{MaxBytes: 1 << 30})
	require.NoError(t, c.SetMaxBytes(64<<10), "less than the shards take")
	require.NoError(t, c.Set(1, 1))
	assert.LessOrEqual(t, c.Stats().Bytes, c.MaxBytes())
	require.NoError(t, c.SetMaxBytes(1<<30))
	c.Clear()
	assert.Zero(t, c.Stats().Bytes)
}

type Tenant struct { //nolint:errname // it is a tenant first, and an error only to be held by one
	mu     sync.Mutex
	limits map[int]int
	state  any
}

func (*Tenant) Error() string { return "busy" }

type Principal struct{ Tenant *Tenant }

// busyTenant returns one that another goroutine changes, under its lock, until the test ends.
func busyTenant(t *testing.T) *Tenant {
	busy := &Tenant{limits: map[int]int{}}
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; t.Context().Err() == nil; i++ {
			busy.mu.Lock()
			busy.limits[i%100], busy.state = i, []any{i, "idle", busy}[i%3]
			busy.mu.Unlock()
		}
	})
	t.Cleanup(writer.Wait)
	return busy
}

func TestNewRefusesWhatItCannotWeigh(t *testing.T) {
	_, valueErr := defter.New(defter.Config[int, *Principal]{MaxBytes: 1 << 20})
	_, keyErr := defter.New(defter.Config[*Principal, int]{MaxBytes: 1 << 20})
	for _, err := range []error{valueErr, keyErr} {
		require.ErrorIs(t, err, defter.ErrCannotWeigh)
		for _, part := range []string{"Principal.Tenant.mu", "Size", `defter:"-"`} {
			assert.ErrorContains(t, err, part)
		}
	}
	mustNew(defter.Config[int, *Principal]{MaxEntries: 1})
}

func TestTheWaysOutOfErrCannotWeigh(t *testing.T) {
	type tagged struct {
		Tenant *Tenant `defter:"-"`
	}
	busy := busyTenant(t)
	byTag := mustNew(defter.Config[int, *tagged]{MaxBytes: 1 << 20})
	bySize := mustNew(defter.Config[int, *Principal]{MaxBytes: 1 << 20, Size: func(_ int, p *Principal) int64 { return defter.SizeOf(p) }})
	for range 2000 {
		require.NoError(t, byTag.Set(0, &tagged{busy}))
		require.NoError(t, bySize.Set(0, &Principal{busy}))
	}
}

func TestWhatAnInterfaceHoldsIsRefusedWhenItIsMet(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	for name, w := range writers {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
			c, busy := mustNew(anyConfig{MaxBytes: 1 << 20}), &Principal{busyTenant(t)}
			for _, err := range []error{w.write(c, 1, busy), w.write(c, busy, 1)} {
				if w.silent {
					require.NoError(t, err)
				} else {
					require.ErrorIs(t, err, defter.ErrCannotWeigh)
				}
			}
			assert.Zero(t, c.Len())
			assert.EqualValues(t, 2, c.Stats().Rejections)
			if w.silent {
				assert.Equal(t, 1, strings.Count(log.String(), "Principal.Tenant.mu"))
			} else {
				assert.Empty(t, log.String())
			}
		})
	}
}

// tenantCodec decodes every value as a new Tenant.
type tenantCodec struct{}

func (tenantCodec) Marshal(any) ([]byte, error) { return []byte{0}, nil }

func (tenantCodec) Unmarshal(_ []byte, v any) error {
	if value, ok := v.(*any); ok {
		*value = new(Tenant)
	}
	return nil
}

func TestRestoreReportsWhatItCannotWeigh(t *testing.T) {
	var snapshot bytes.Buffer
	c := mustNew(defter.Config[int, any]{MaxBytes: 1 << 20, Codec: tenantCodec{}})
	require.NoError(t, c.Set(1, 1))
	require.NoError(t, c.Save(&snapshot))
	c.Clear()
	assert.ErrorIs(t, c.Restore(&snapshot), defter.ErrCannotWeigh)
}

func TestAnHTTP2ResponseIsRefused(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "body") }))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	response, err := server.Client().Get(server.URL)
	require.NoError(t, err)
	_, err = io.Copy(io.Discard, response.Body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, 2, response.ProtoMajor)

	err = mustNew(anyConfig{MaxBytes: 1 << 20}).Set(1, response)
	require.ErrorIs(t, err, defter.ErrCannotWeigh)
	assert.ErrorContains(t, err, "Response.Request.Cancel")
	assert.Positive(t, defter.SizeOf(response))
}

func TestSizeOfCountsAsMaxBytesDoes(t *testing.T) {
	type config = defter.Config[int, []string]
	weight := func(cfg config) int64 {
		c := mustNew(cfg)
		require.NoError(t, c.Set(1, []string{strings.Repeat("x", 5000)}))
		return c.Stats().Bytes
	}
	size := func(key int, value []string) int64 { return defter.SizeOf(key) + defter.SizeOf(value) }
	assert.Equal(t, weight(config{MaxBytes: 1 << 20}), weight(config{MaxBytes: 1 << 20, Size: size}))
	assert.EqualValues(t, 1024, defter.SizeOf(make([]int64, 1, 128)))
}

func TestAFailedLoadDoesNotReadWhatIsInUse(t *testing.T) {
	busy := busyTenant(t)
	for _, size := range []func(any, any) int64{nil, func(any, any) int64 { return 0 }} {
		c := mustNew(anyConfig{MaxBytes: 1 << 20, ErrorBackoff: time.Hour, Size: size})
		for range 200 {
			c.Delete(busy)
			_, err := c.GetOrLoad(t.Context(), busy, loaderOf(nil, busy))
			require.Same(t, busy, err)
		}
		assert.Equal(t, 1, c.Stats().Negatives)
		assert.Less(t, c.Stats().Bytes, int64(10_000))
	}
}
