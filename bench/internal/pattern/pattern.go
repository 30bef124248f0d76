// Package pattern generates traffic that is hard on an eviction policy. Each pattern is scaled to the
// capacity of the cache, and makes the same requests every time.
package pattern

import "math/rand/v2"

// A Pattern is a kind of traffic.
type Pattern struct {
	Name  string
	About string // sizes and lengths are in capacities
	// start returns a function that makes the next few requests.
	start func(c *client) (step func())
}

// A run makes this many reads for each entry of the cache, and no fewer than leastReads.
const (
	readsPerEntry = 60
	leastReads    = 60_000
)

// MaxCapacity keeps a run's keys within 32 bits.
const MaxCapacity = 1_000_000

// HitRatio plays the pattern on an empty cache, and returns the per cent of its reads that hit.
func (p Pattern) HitRatio(capacity int, get func(key uint64) bool, set func(key uint64)) float64 {
	c := &client{Rand: rand.New(rand.NewPCG(1, 2)), capacity: capacity, get: get, set: set}
	step := p.start(c)
	for c.reads < max(readsPerEntry*capacity, leastReads) {
		step()
	}
	return 100 * float64(c.hits) / float64(c.reads)
}

// A client makes requests of a cache, and counts its hits.
type client struct {
	*rand.Rand
	capacity    int
	get         func(uint64) bool
	set         func(uint64)
	reads, hits int
	used        int // the keys below this have been handed out
}

// times returns a multiple of the capacity.
func (c *client) times(factor float64) int { return int(factor * float64(c.capacity)) }

func (c *client) write(key int) { c.set(uint64(key)) }

// read reports whether it hit.
func (c *client) read(key int) bool {
	c.reads++
	hit := c.get(uint64(key))
	if hit {
		c.hits++
	}
	return hit
}

// fetch reads the key, and writes it if that missed.
func (c *client) fetch(key int) {
	hit := c.read(key)
	if !hit {
		c.write(key)
	}
}

// keys are n consecutive keys.
type keys struct{ first, n int }

func (c *client) newKeys(n int) keys {
	c.used += n
	return keys{c.used - n, n}
}

// loop fetches the keys in order, so many times.
func (c *client) loop(k keys, passes int) {
	for i := range passes * k.n {
		c.fetch(k.first + i%k.n)
	}
}

// uniform fetches keys at random.
func (c *client) uniform(k keys, requests int) {
	for range requests {
		c.fetch(k.first + c.IntN(k.n))
	}
}

// zipf returns a function that fetches from 50 capacities of new keys, of which a few are popular.
func (c *client) zipf() func(requests int) {
	k := c.newKeys(c.times(50))
	ranks := rand.NewZipf(c.Rand, 1.01, 1, uint64(k.n-1))
	return func(requests int) {
		for range requests {
			c.fetch(k.first + int(ranks.Uint64()))
		}
	}
}

// handOver writes n new keys, and then reads each once. What misses is not written again.
func (c *client) handOver(n int) {
	k := c.newKeys(n)
	for i := range n {
		c.write(k.first + i)
	}
	for i := range n {
		c.read(k.first + i)
	}
}
