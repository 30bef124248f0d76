package bench

import (
	"context"
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier"
	"github.com/defter/defter/redistier/internal/redistest"
)

var (
	program = flag.String("server", "", "the redis-server or valkey-server to measure on; without it, miniredis shows only that the benchmarks run")

	ctx   = context.Background()
	value = strings.Repeat("0123456789", 10)
)

const (
	instances = 8
	keyCount  = 1024
	l1Entries = 10 * keyCount
)

var keys = func() (keys [keyCount]string) {
	for i := range keys {
		keys[i] = "product:" + strconv.Itoa(i)
	}
	return keys
}()

func check(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}

func load(context.Context, string) (string, error) { return value, nil }

// A rig makes instances of either library on one server. All have default options.
type rig struct {
	*testing.B
	*redistest.Deployment
}

func newRig(b *testing.B) rig {
	d, err := redistest.Deploy(*program, "single")
	check(b, err)
	b.Cleanup(d.Stop)
	return rig{b, d}
}

func (r rig) client() redis.UniversalClient {
	client := redis.NewUniversalClient(r.Options())
	r.Cleanup(func() { _ = client.Close() })
	return client
}

func (r rig) tier(onRemove func(key, value string, cause defter.Cause)) (*redistier.Tier[string], *defter.Cache[string, string]) {
	return r.tierWith(defter.Config[string, string]{OnRemove: onRemove}, 0)
}

func (r rig) tierWith(cfg defter.Config[string, string], directTimeout time.Duration) (*redistier.Tier[string], *defter.Cache[string, string]) {
	cfg.MaxEntries = l1Entries
	local, err := defter.New(cfg)
	check(r.B, err)
	tier, err := redistier.New(local, r.client(), redistier.Config{Namespace: "bench", TTL: time.Hour, DirectTimeout: directTimeout})
	check(r.B, err)
	r.Cleanup(func() { _ = tier.Close() })
	return tier, local
}

func (r rig) peer() *cache.Cache {
	return cache.New(&cache.Options{Redis: r.client(), LocalCache: cache.NewTinyLFU(l1Entries, time.Hour)})
}

func once(peer *cache.Cache, key string, load defter.Loader[string, string]) (got string, err error) {
	err = peer.Once(&cache.Item{Key: key, Value: &got, Do: func(*cache.Item) (any, error) { return load(ctx, key) }})
	return got, err
}

// A contender reads one key.
type contender struct {
	name   string
	read   func(key string) (string, error)
	forget func(key string) // if set, it is called for every key before a turn, and is not timed
}

// race has the contenders take turns, so that the machine's moods fall on all alike. An iteration is
// a round of one turn each. It reports the median time for a read, and the median of each round's ratio
// to the first contender.
func race(b *testing.B, readsPerTurn int, contenders ...contender) {
	turn := func(c contender, reads int) float64 {
		for i := 0; c.forget != nil && i < reads; i++ {
			c.forget(keys[i%keyCount])
		}
		began := time.Now()
		for i := range reads {
			if got, err := c.read(keys[i%keyCount]); len(got) != len(value) {
				b.Fatal(c.name, got, err)
			}
		}
		return float64(time.Since(began)) / float64(reads)
	}
	for _, c := range contenders {
		turn(c, readsPerTurn)
	}
	times, ratios := make([][]float64, len(contenders)), make([][]float64, len(contenders))
	for round := 0; b.Loop(); round++ {
		for _, i := range rand.Perm(len(contenders)) { // or one would always pay for another's garbage
			times[i] = append(times[i], turn(contenders[i], readsPerTurn))
		}
		for i := range contenders {
			ratios[i] = append(ratios[i], times[i][round]/times[0][round])
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, c := range contenders {
		b.ReportMetric(percentile(times[i], 50), c.name+"-ns")
		allocs := testing.AllocsPerRun(1, func() { turn(c, readsPerTurn) })
		b.ReportMetric(math.Round(allocs/float64(readsPerTurn)), c.name+"-allocs")
		if i > 0 {
			b.ReportMetric(percentile(ratios[i], 50), c.name+"/"+contenders[0].name)
		}
	}
}

func percentile(samples []float64, p int) float64 {
	slices.Sort(samples)
	return samples[len(samples)*p/100]
}

func BenchmarkL1Hit(b *testing.B) {
	r := newRig(b)
	tier, local := r.tier(nil)
	peer := r.peer()
	for _, key := range keys {
		_, err := tier.GetOrLoad(ctx, key, load)
		check(b, err)
	}
	race(b, 16*keyCount,
		contender{name: "bare", read: func(key string) (string, error) { return local.GetOrLoad(ctx, key, load) }},
		contender{name: "tier", read: func(key string) (string, error) { return tier.GetOrLoad(ctx, key, load) }},
		contender{name: "peer", read: func(key string) (string, error) { return once(peer, key, load) }},
	)
}

func BenchmarkL2Hit(b *testing.B) { l2Hit(b, false) }

func BenchmarkL2HitIntoFullL1(b *testing.B) { l2Hit(b, true) }

func l2Hit(b *testing.B, full bool) {
	const reads = 256
	r := newRig(b)
	tier, local := r.tier(nil)
	others := 0
	forget := func(key string) {
		for local.Delete(key); full && local.Len() < l1Entries; others++ {
			check(b, local.Set(strconv.Itoa(others), value))
		}
	}
	peer, client := r.peer(), r.client()
	for _, key := range keys[:reads] {
		check(b, client.Set(ctx, "bare:"+key, value, time.Hour).Err())
	}
	ctx, cancel := context.WithTimeout(ctx, time.Hour) // like a request's, it can end
	defer cancel()
	race(b, reads,
		contender{"GET", func(key string) (string, error) { return client.Get(ctx, "bare:"+key).Result() }, nil},
		contender{"tier", func(key string) (string, error) { return tier.GetOrLoad(ctx, key, load) }, forget},
		contender{"peer", func(key string) (string, error) { return once(peer, key, load) }, peer.DeleteFromLocalCache},
	)
	if stats := tier.Stats(); stats.SharedHits < uint64(b.N*reads) {
		b.Fatalf("not every read was a shared hit: %+v", stats)
	}
	b.ReportMetric(float64(tier.Stats().Errors), "tier-errors")
}

// BenchmarkDirectReads shows what a shared hit gains from a direct read, and from InlineLoads without one.
func BenchmarkDirectReads(b *testing.B) {
	const reads = 256
	r := newRig(b)
	client := r.client()
	for _, key := range keys[:reads] {
		check(b, client.Set(ctx, "bare:"+key, value, time.Hour).Err())
	}
	ctx, cancel := context.WithTimeout(ctx, time.Hour) // like a request's, it can end
	defer cancel()
	through := func(name string, inline bool, directTimeout time.Duration) contender {
		tier, local := r.tierWith(defter.Config[string, string]{InlineLoads: inline}, directTimeout)
		return contender{name, func(key string) (string, error) { return tier.GetOrLoad(ctx, key, load) }, func(key string) { local.Delete(key) }}
	}
	race(b, reads,
		contender{"GET", func(key string) (string, error) { return client.Get(ctx, "bare:"+key).Result() }, nil},
		through("direct", false, 0), through("inline", true, -1), through("neither", false, -1),
	)
}

// BenchmarkColdKey counts the queries that 1,000 callers on each instance make for a row that takes 50 ms.
func BenchmarkColdKey(b *testing.B) {
	type reader = func(key string, load defter.Loader[string, string]) (string, error)
	run := func(b *testing.B, newInstance func(rig) reader) {
		r := newRig(b)
		var fleet []reader
		for range instances {
			fleet = append(fleet, newInstance(r))
		}
		var queries atomic.Int64
		slow := func(context.Context, string) (string, error) {
			queries.Add(1)
			time.Sleep(50 * time.Millisecond)
			return value, nil
		}
		for n := 0; b.Loop(); n++ {
			var callers sync.WaitGroup
			for i := range 1000 * instances {
				callers.Go(func() {
					if _, err := fleet[i%instances](strconv.Itoa(n), slow); err != nil {
						b.Error(err)
					}
				})
			}
			callers.Wait()
		}
		b.ReportMetric(float64(queries.Load())/float64(b.N), "queries/op")
	}
	b.Run("tier", func(b *testing.B) {
		run(b, func(r rig) reader {
			tier, _ := r.tier(nil)
			return func(key string, load defter.Loader[string, string]) (string, error) {
				return tier.GetOrLoad(ctx, key, load)
			}
		})
	})
	b.Run("peer", func(b *testing.B) {
		run(b, func(r rig) reader {
			peer := r.peer()
			return func(key string, load defter.Loader[string, string]) (string, error) { return once(peer, key, load) }
		})
	})
}

// BenchmarkInvalidation times from the call of Delete on one instance until the last of the others has
// dropped the key. go-redis/cache has no such figure: its other instances are never told.
func BenchmarkInvalidation(b *testing.B) {
	r := newRig(b)
	writer, _ := r.tier(nil)
	dropped := make(chan time.Time, instances)
	var others []*defter.Cache[string, string]
	for range instances - 1 {
		_, local := r.tier(func(string, string, defter.Cause) { dropped <- time.Now() })
		others = append(others, local)
	}
	var lags []float64
	for b.Loop() {
		for _, local := range others {
			check(b, local.Set(keys[0], value))
		}
		began := time.Now()
		check(b, writer.Delete(ctx, keys[0]))
		var lag time.Duration
		for range others {
			lag = max(lag, (<-dropped).Sub(began))
		}
		lags = append(lags, float64(lag.Microseconds()))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentile(lags, 50), "p50-µs")
	b.ReportMetric(percentile(lags, 99), "p99-µs")
}
