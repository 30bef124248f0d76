package workload

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"sync"

	"github.com/defter/defter/bench/internal/contender"
)

// draw returns the workload's requests, which are the same every time. Their number is a power of two. Each
// has its own copy of its key, so that no cache can compare keys by their address.
func draw[K any](w Workload, key func(n int) K) []K {
	const part = 1 << 18
	requests := make([]K, max(m, w.Capacity))
	var wg sync.WaitGroup
	for first := 0; first < len(requests); first += part {
		wg.Go(func() {
			zipf := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(first))), 1.01, 1, uint64(w.Keys-1))
			for i := first; i < first+part; i++ {
				requests[i] = key(w.scatter(int(zipf.Uint64())))
			}
		})
	}
	wg.Wait()
	return requests
}

// Distinct counts the keys that are asked for. Many of the unpopular ones are never drawn.
func (w Workload) Distinct() int {
	seen := map[int]bool{}
	for _, n := range draw(w, func(n int) int { return n }) {
		seen[n] = true
	}
	return len(seen)
}

// scatter permutes the keys, so that the popular ones are not stored side by side.
func (w Workload) scatter(rank int) int { return int(uint32(rank+1)*2654435761) & (w.Keys - 1) }

// Start fills a contender's cache, and returns a client for each core and a function that closes the cache.
func (w Workload) Start(who contender.Contender) (clients []*Client, stop func(), err error) {
	cfg := contender.Config{Capacity: w.Capacity, TTL: w.TTL, MaxBytes: w.MaxBytes}
	switch {
	case w.Integers:
		cache, err := contender.NewNumbers(who, cfg)
		if err != nil {
			return nil, nil, err
		}
		return start(w, cache, func(n int) uint64 { return uint64(n) }, itself), cache.Close, nil
	case w.MaxBytes > 0:
		cache, err := contender.NewSlices(who, cfg)
		if err != nil {
			return nil, nil, err
		}
		return start(w, cache, Key, sliceOf), cache.Close, nil
	}
	cache, err := contender.NewStrings(who, cfg)
	if err != nil {
		return nil, nil, err
	}
	return start(w, cache, Key, itself), cache.Close, nil
}

// These make a key's value. They allocate nothing, so that the cache is measured and not the making of values.
func itself[K any](key K) K { return key }

func sliceOf(key string) []byte {
	return Value(valueLength(binary.LittleEndian.Uint64([]byte(key[KeyBytes-8:])), LongestValue))
}

// start spreads the clients evenly over the requests.
func start[K contender.Key, V any](w Workload, cache contender.Cache[K, V], key func(int) K, value func(K) V) []*Client {
	requests := draw(w, key)
	cache.Fill(min(w.Keys, w.Capacity), func(i int) (K, V) {
		own := key(i)
		return own, value(own)
	})
	send := sender(requests, w.Overwrites, cache, value)
	clients := make([]*Client, runtime.GOMAXPROCS(0))
	for i := range clients {
		clients[i] = &Client{send: send, next: i * len(requests) / len(clients)}
	}
	return clients
}

// sender returns the loop through which every contender is called. After the last request comes the first.
func sender[K contender.Key, V any](requests []K, overwrites int, cache contender.Cache[K, V], value func(K) V) func(from, to int) int {
	get, set := cache.Get, cache.Set
	return func(from, to int) (misses int) {
		for i := from; i < to; i++ {
			key := requests[i&(len(requests)-1)]
			if i&3 < overwrites {
				set(key, value(key))
			} else if _, ok := get(key); !ok {
				misses++
				set(key, value(key))
			}
		}
		return misses
	}
}

// A Client sends requests to a cache from one goroutine.
type Client struct {
	Requests, Misses int

	send func(from, to int) (misses int)
	next int
	_    [128]byte // keeps clients off each other's cache lines
}

// Send makes the next n requests.
func (c *Client) Send(n int) {
	c.Misses += c.send(c.next, c.next+n)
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
