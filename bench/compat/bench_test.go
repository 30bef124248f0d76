package compat

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	hashicorp "github.com/hashicorp/golang-lru/v2"
	hashicorpexpirable "github.com/hashicorp/golang-lru/v2/expirable"
	patrickmn "github.com/patrickmn/go-cache"

	gocache "github.com/defter/defter/compat/gocache"
	"github.com/defter/defter/compat/localcache"
	"github.com/defter/defter/compat/lru"
	"github.com/defter/defter/compat/lru/expirable"
)

const entries = 1 << 14

var payload = make([]byte, 64)

type subject struct{ get, set func(key string) }

func (s subject) fill(keys []string) {
	for _, key := range keys {
		s.set(key)
	}
}

func lruSubject(c interface {
	Get(string) (int, bool)
	Add(string, int) bool
},
) subject {
	return subject{func(k string) { c.Get(k) }, func(k string) { c.Add(k, 1) }}
}

func goCacheSubject(c goCache) subject {
	return subject{func(k string) { c.Get(k) }, func(k string) { c.Set(k, 1, 0) }}
}

func localSubject(c rediscache.LocalCache) subject {
	// go-redis/cache hands over a new buffer each time.
	return subject{func(k string) { c.Get(k) }, func(k string) { c.Set(k, bytes.Clone(payload)) }}
}

func BenchmarkLRU(b *testing.B) {
	compare(b, true,
		func() subject { return lruSubject(must(hashicorp.New[string, int](entries))) },
		func() subject { return lruSubject(must(lru.New[string, int](entries))) })
}

func BenchmarkExpirable(b *testing.B) {
	compare(b, true,
		func() subject { return lruSubject(hashicorpexpirable.NewLRU[string, int](entries, nil, time.Hour)) },
		func() subject { return lruSubject(expirable.NewLRU[string, int](entries, nil, time.Hour)) })
}

func BenchmarkGoCache(b *testing.B) {
	compare(b, false,
		func() subject { return goCacheSubject(patrickmn.New(time.Hour, time.Minute)) },
		func() subject { return goCacheSubject(gocache.New(time.Hour, time.Minute)) })
}

func BenchmarkLocalCache(b *testing.B) {
	// Their caps have different units, so both get room for every key.
	compare(b, false,
		func() subject { return localSubject(rediscache.NewTinyLFU(2*entries, time.Hour)) },
		func() subject { return localSubject(must(localcache.New(512*entries, time.Hour))) })
}

// compare runs each workload on GOMAXPROCS goroutines, with uniformly random keys, on a cache that
// starts with the first entries keys.
func compare(b *testing.B, evicts bool, original, dropIn func() subject) {
	keys := make([]string, 16*entries)
	for i := range keys {
		keys[i] = "user:" + strconv.Itoa(i)
	}
	run := func(workload string, keys []string, writesInTen uint32) {
		measure := func(open func() subject) func(*testing.B) {
			return func(b *testing.B) {
				s := open()
				s.fill(keys[:entries])
				b.ReportAllocs()
				b.ResetTimer()
				b.RunParallel(func(pb *testing.PB) {
					for pb.Next() {
						r := rand.Uint64()
						if key := keys[uint32(r)%uint32(len(keys))]; uint32(r>>32)%10 < writesInTen {
							s.set(key)
						} else {
							s.get(key)
						}
					}
				})
			}
		}
		b.Run(workload+"/original", measure(original))
		b.Run(workload+"/defter", measure(dropIn))
	}
	run("read", keys[:entries], 0)
	run("mixed", keys[:entries], 1)
	run("overwrite", keys[:entries], 10)
	if evicts {
		run("evict", keys, 10)
	}
	b.Run("memory/original", weigh(original, keys[:entries]))
	b.Run("memory/defter", weigh(dropIn, keys[:entries]))
}

// weigh reports the heap that a full cache keeps alive for each entry, the bytes of its key aside.
func weigh(open func() subject, keys []string) func(*testing.B) {
	return func(b *testing.B) {
		before := liveHeap()
		s := open()
		s.fill(keys)
		b.ReportMetric((liveHeap()-before)/float64(len(keys)), "B/entry")
		b.ReportMetric(0, "ns/op")
		runtime.KeepAlive(s)
	}
}

func liveHeap() float64 {
	// It takes further rounds to free an earlier cache that has a finalizer or a pool.
	for range 3 {
		runtime.GC()
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
