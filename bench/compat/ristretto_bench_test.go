package compat

import (
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"

	dgraph "github.com/dgraph-io/ristretto/v2"

	"github.com/defter/defter/compat/ristretto"
)

// BenchmarkRistretto draws keys by Zipf's law, on GOMAXPROCS goroutines. In read and quarter-writes every key fits.
// In churn a sixteenth of them do, and each miss is followed by a Set.
//
// The original may drop a Set, which then costs it little, so read the time beside the hit ratio.
func BenchmarkRistretto(b *testing.B) {
	b.Run("string", func(b *testing.B) {
		compareRistrettos(b, func(i uint64) string { return "user:" + strconv.FormatUint(i, 10) })
	})
	b.Run("uint64", func(b *testing.B) { compareRistrettos(b, func(i uint64) uint64 { return i * 0x9e3779b97f4a7c15 }) })
}

func compareRistrettos[K string | uint64](b *testing.B, keyOf func(uint64) K) {
	type cache = ristrettoCache[K, []byte]
	const cost, maxCost = 64, entries * (64 + 56) // with the internal cost
	original := func() cache {
		return must(dgraph.NewCache(&dgraph.Config[K, []byte]{NumCounters: 10 * entries, MaxCost: maxCost, BufferItems: 64}))
	}
	dropIn := func() cache {
		return must(ristretto.NewCache(&ristretto.Config[K, []byte]{NumCounters: 10 * entries, MaxCost: maxCost, BufferItems: 64}))
	}
	run := func(workload string, distinct uint64, writesInFour int) {
		var keys, stream []K
		measure := func(open func() cache) func(*testing.B) {
			return func(b *testing.B) {
				if stream == nil {
					keys, stream = zipfStream(distinct, keyOf)
				}
				c := open()
				defer c.Close()
				for _, key := range keys[:entries] {
					c.Set(key, payload, cost)
				}
				c.Wait()
				var hits, gets atomic.Int64
				b.ReportAllocs()
				b.ResetTimer()
				b.RunParallel(func(pb *testing.PB) {
					var hit, got int64
					for i := rand.IntN(len(stream)); pb.Next(); i++ {
						key := stream[i&(streamLength-1)]
						if i&3 < writesInFour {
							c.Set(key, payload, cost)
							continue
						}
						got++
						if _, ok := c.Get(key); ok {
							hit++
						} else {
							c.Set(key, payload, cost)
						}
					}
					hits.Add(hit)
					gets.Add(got)
				})
				c.Wait()
				b.StopTimer()
				b.ReportMetric(100*float64(hits.Load())/float64(max(gets.Load(), 1)), "hit%")
			}
		}
		b.Run(workload+"/original", measure(original))
		b.Run(workload+"/defter", measure(dropIn))
	}
	run("read", entries, 0)
	run("quarter-writes", entries, 1)
	run("churn", 16*entries, 0)
}

const streamLength = 1 << 20

// zipfStream returns distinct keys in an order that says nothing of their popularity, and requests for them.
func zipfStream[K any](distinct uint64, keyOf func(uint64) K) (keys, stream []K) {
	rng := rand.New(rand.NewPCG(1, 0))
	for i := range distinct {
		keys = append(keys, keyOf(i))
	}
	zipf := rand.NewZipf(rng, 1.01, 1, distinct-1)
	for range streamLength {
		stream = append(stream, keys[zipf.Uint64()])
	}
	rng.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	return keys, stream
}
