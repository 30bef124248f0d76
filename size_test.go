package defter

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // for hosts without zone files

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

// keepsItsCap fills a cache twice over, and checks its live heap against S3.
func keepsItsCap[V any](t *testing.T, name string, build func(i int) V) {
	t.Run(name, func(t *testing.T) {
		if race.Enabled {
			t.Skip("the race detector changes how small objects are allocated")
		}
		const limit = 2 << 20
		build(0) // what it sets up once is not the cache's
		runtime.GC()
		before := liveHeap()
		c := mustNew(t, Config[int, V]{MaxBytes: limit})
		for i := 0; i <= 2*c.Len(); i++ {
			require.NoError(t, c.Set(i, build(i)))
		}
		runtime.GC()
		ratio := float64(liveHeap()-before) / limit
		t.Logf("keeps %.3f of its cap alive", ratio)
		assert.InDelta(t, 0.95, ratio, 0.10)
		runtime.KeepAlive(c)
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

func TestSizeOfCountsAsMaxBytesDoes(t *testing.T) {
	type config = Config[string, []map[int]string]
	bytes := func(cfg config) int64 {
		c := mustNew(t, cfg)
		require.NoError(t, c.Set("key", []map[int]string{{1: strings.Repeat("x", 5000)}}))
		return c.Stats().Bytes
	}
	size := func(key string, value []map[int]string) int64 { return SizeOf(key) + SizeOf(value) }
	assert.Equal(t, bytes(config{MaxBytes: 1 << 20}), bytes(config{MaxBytes: 1 << 20, Size: size}))
	assert.EqualValues(t, 1024, SizeOf(make([]int64, 1, 128)))
}

// A busyError points to a map that another goroutine writes.
type busyError struct{ pending map[int]int }

func (*busyError) Error() string { return "busy" }

func TestAFailedLoadDoesNotReadWhatIsInUse(t *testing.T) {
	type client struct{ pending map[int]string }
	key, failure := &client{map[int]string{}}, &busyError{map[int]int{}}
	c := mustNew(t, Config[*client, int]{MaxBytes: 1 << 20, ErrorBackoff: time.Hour, Size: func(*client, int) int64 { return 0 }})
	together(2, func(role int) {
		for i := range 2000 {
			if role == 0 {
				key.pending[i], failure.pending[i] = "x", i
				runtime.Gosched()
				continue
			}
			c.Delete(key)
			_, err := c.GetOrLoad(t.Context(), key, func(context.Context, *client) (int, error) { return 0, failure })
			assert.ErrorIs(t, err, failure)
		}
	})
	assert.Less(t, c.Stats().Bytes, int64(10_000))
}
