package workload

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter/bench/internal/contender"
)

// OfBytes lists the workloads for caches that copy bytes.
var OfBytes = []Workload{
	{Name: "bytes-read", Keys: 32 * k, Capacity: 64 * k, MaxBytes: 64 * m},
	{Name: "bytes-mixed", Keys: 32 * k, Capacity: 64 * k, MaxBytes: 64 * m, Overwrites: 1},
	{Name: "bytes-churn", Keys: m, Capacity: 64 * k, MaxBytes: 64 * m},
}

var filler = bytes.Repeat([]byte{'v'}, 16<<10)

// Value returns n bytes, of at most 16 KiB, that must not be changed.
func Value(n int) []byte { return filler[:n:n] }

// ValueOf returns a Value whose length is a uniform hash of the key, from ShortestValue to longest.
func ValueOf(key []byte, longest int) []byte {
	return Value(valueLength(binary.LittleEndian.Uint64(key[KeyBytes-8:]), longest))
}

// RunBytes fills the cache and warms it, and then has a goroutine for each core send it the stream for
// the duration. It returns the number of their requests.
func (w Workload) RunBytes(cache contender.ByteCache, duration time.Duration) (requests int64) {
	for i := range min(w.Keys, w.Capacity) {
		key := []byte(Key(i))
		cache.Set(key, ValueOf(key, LongestValue))
	}
	keys, clients := []byte(strings.Join(draw(w, Key), "")), runtime.GOMAXPROCS(0)
	drawn := len(keys) / KeyBytes
	runtime.GC()

	var sent atomic.Int64
	var warm, done sync.WaitGroup
	warm.Add(clients)
	for client := range clients {
		done.Go(func() {
			const batch = 1024
			next, buf := client*drawn/clients, make([]byte, 0, LongestValue)
			send := func(n int) {
				for end := next + n; next < end; next++ {
					key := keys[next&(drawn-1)*KeyBytes:][:KeyBytes]
					if next&3 < w.Overwrites {
						cache.Set(key, ValueOf(key, LongestValue))
					} else if _, ok := cache.Get(buf, key); !ok {
						cache.Set(key, ValueOf(key, LongestValue))
					}
				}
			}
			send(1 << 19 / clients)
			warm.Done()
			warm.Wait()
			for start := time.Now(); time.Since(start) < duration; sent.Add(batch) {
				send(batch)
			}
		})
	}
	done.Wait()
	return sent.Load()
}
