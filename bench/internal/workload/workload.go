// Package workload defines the traffic that the benchmarks and the comparison send to a cache.
package workload

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/defter/defter/bench/internal/contender"
)

// A Workload is a stream of requests for keys of Zipf(1.01) popularity. A request is an overwrite,
// or a Get that is followed by a Set if it misses.
type Workload struct {
	Name       string
	Keys       int
	Capacity   int
	Overwrites int // of every four requests
	TTL        time.Duration
	MaxBytes   int64 // if set, it is the cap, values vary in size, and Capacity is about how many fit
}

// The workloads.
var (
	Read       = Workload{"read", 32 << 10, 64 << 10, 0, 0, 0}
	ReadTTL    = Workload{"read-ttl", 32 << 10, 64 << 10, 0, time.Hour, 0}
	MixedTTL   = Workload{"mixed-ttl", 32 << 10, 64 << 10, 1, time.Hour, 0}
	WriteTTL   = Workload{"write-ttl", 32 << 10, 64 << 10, 4, time.Hour, 0}
	ChurnTTL   = Workload{"churn-ttl", 1 << 20, 32 << 10, 0, time.Hour, 0}
	LargeTTL   = Workload{"large-ttl", 1 << 20, 2 << 20, 0, time.Hour, 0}
	ChurnBytes = Workload{"churn-bytes", 1 << 20, 32 << 10, 0, time.Hour, 32 << 20}

	All = []Workload{Read, ReadTTL, MixedTTL, WriteTTL, ChurnTTL, LargeTTL, ChurnBytes}
)

// Contenders lists every library, in each configuration that may suit the workload.
func (w Workload) Contenders() []contender.Contender {
	all := slices.Insert(slices.Clone(contender.Caches), 1, contender.DefterStats)
	all = append(all, contender.Xsync)
	if w.MaxBytes > 0 {
		all = slices.DeleteFunc(all, func(who contender.Contender) bool {
			return who.Class == contender.PlainLRU || who.Class == contender.Limit
		})
	}
	if w.TTL > 0 {
		all = append(all, contender.OtterCoarse)
	}
	if w.Keys > w.Capacity {
		all = append(all, contender.TheinePool) // it reuses evicted entries
	}
	return all
}

// KeyBytes is the length of a Key.
const KeyBytes = 25

// Key returns a fresh copy of the key with the number n.
func Key(n int) string {
	var key [KeyBytes]byte
	return string(PutKey(key[:], n))
}

// PutKey writes the key with the number n over KeyBytes bytes, and returns them.
func PutKey(key []byte, n int) []byte {
	copy(key, "catalog:item:000000000000")
	for i := KeyBytes - 1; n > 0; i, n = i-1, n/10 {
		key[i] += byte(n % 10)
	}
	return key
}

// The lengths of the values under MaxBytes.
const (
	ShortestValue = 40
	LongestValue  = 2000
)

var longestValue = strings.Repeat("v", LongestValue)

// value returns the key itself or, under MaxBytes, a string whose length is a uniform hash of the
// key. It allocates nothing, so that the cache is measured and not the making of values.
func (w *Workload) value(key string) string {
	if w.MaxBytes == 0 {
		return key
	}
	return longestValue[:valueLength(binary.LittleEndian.Uint64([]byte(key[KeyBytes-8:])), LongestValue)]
}

func valueLength(keyEnd uint64, longest int) int {
	return ShortestValue + int(uint32(keyEnd*0x9e3779b97f4a7c15>>32)%uint32(longest-ShortestValue+1))
}

// A Stream is a workload's requests, drawn in advance. Every request has its own copy of its key, so
// that no cache can compare keys by their address. The length is a power of two.
type Stream struct {
	Workload
	requests []string
}

// Stream draws the requests, which are the same every time.
func (w Workload) Stream() Stream {
	const part = 1 << 18
	requests := make([]string, max(1<<20, w.Capacity))
	var wg sync.WaitGroup
	for first := 0; first < len(requests); first += part {
		wg.Go(func() {
			zipf := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(first))), 1.01, 1, uint64(w.Keys-1))
			for i := first; i < first+part; i++ {
				requests[i] = Key(w.scatter(int(zipf.Uint64())))
			}
		})
	}
	wg.Wait()
	return Stream{w, requests}
}

// Len returns the number of requests, after which a client begins again.
func (s Stream) Len() int { return len(s.requests) }

// Distinct counts the keys that the stream asks for. Many of the unpopular ones are never drawn.
func (s Stream) Distinct() int {
	seen := map[string]bool{}
	for _, key := range s.requests {
		seen[key] = true
	}
	return len(seen)
}

// scatter permutes the keys, so that the popular ones are not stored side by side.
func (w Workload) scatter(rank int) int { return int(uint32(rank+1)*2654435761) & (w.Keys - 1) }

// A Client sends requests to a cache from one goroutine.
type Client struct {
	Requests, Misses int

	stream Stream
	cache  contender.Cache[string, string]
	next   int
	_      [64]byte // keeps clients off each other's cache lines
}

// Start fills a contender's cache and returns a client for each core, spread evenly over the stream.
// The caller closes the cache.
func (s Stream) Start(who contender.Contender) (contender.Cache[string, string], []*Client, error) {
	cache, err := contender.NewStrings(who, contender.Config{Capacity: s.Capacity, TTL: s.TTL, MaxBytes: s.MaxBytes})
	if err != nil {
		return cache, nil, err
	}
	cache.Fill(min(s.Keys, s.Capacity), func(i int) (string, string) {
		key := Key(i)
		return key, s.value(key)
	})
	clients := make([]*Client, runtime.GOMAXPROCS(0))
	for i := range clients {
		clients[i] = &Client{stream: s, cache: cache, next: i * len(s.requests) / len(clients)}
	}
	return cache, clients, nil
}

// Send makes the next n requests.
func (c *Client) Send(n int) {
	requests, overwrites, get, set := c.stream.requests, c.stream.Overwrites, c.cache.Get, c.cache.Set
	for i, end := c.next, c.next+n; i < end; i++ {
		key := requests[i&(len(requests)-1)]
		if i&3 < overwrites {
			set(key, c.stream.value(key))
		} else if _, ok := get(key); !ok {
			c.Misses++
			set(key, c.stream.value(key))
		}
	}
	c.next += n
	c.Requests += n
}

// Together runs work for all clients at once. It returns their requests, and how many of them missed.
func Together(clients []*Client, work func(*Client)) (requests, misses int) {
	var wg sync.WaitGroup
	for _, c := range clients {
		c.Requests, c.Misses = 0, 0
		wg.Go(func() { work(c) })
	}
	wg.Wait()
	for _, c := range clients {
		requests += c.Requests
		misses += c.Misses
	}
	return requests, misses
}
