package bytecache

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"runtime"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/arena"
	"github.com/defter/defter/internal/table"
)

// Config describes a cache. Only MaxBytes is required.
type Config struct {
	// MaxBytes caps the resident memory, the index included. It is from 64 KiB to 1 TiB. Memory is taken
	// as it is needed.
	MaxBytes int64
	// Shards is the number of parts that have a lock each. It is a hint; 0 chooses from the cap and
	// GOMAXPROCS.
	Shards int

	// TTL is how long an entry lives. With 0, entries do not expire.
	TTL time.Duration
	// Jitter, from 0 to 1, lengthens every TTL and NegativeTTL: 0.1 adds a uniform 0 to 10%.
	Jitter float64
	// NegativeTTL is how long a loader's ErrNotFound is remembered. With 0, it is not. Otherwise a fortieth
	// of MaxBytes is set aside for that, on the Go heap.
	NegativeTTL time.Duration
	// ExactClock reads the system clock on every hit.
	ExactClock bool

	// LoadTimeout limits a load, from the moment that its loader starts. 0 means one minute.
	LoadTimeout time.Duration
	// MaxLoads limits the loads under way at once; more wait their turn. 0 means 10,000.
	MaxLoads int
	// NotFound reports whether a loader's error means that the key does not exist, as sql.ErrNoRows does.
	NotFound func(err error) bool
}

// Options apply to one entry.
type Options struct {
	TTL       time.Duration // 0: Config.TTL. Forever: no deadline. Negative: expired at once
	ExpiresAt time.Time     // an exact deadline that never jitters; wins over TTL
}

// Forever is the TTL of an entry with no deadline.
const Forever = defter.Forever

const (
	leastMaxBytes = 64 << 10
	mostMaxBytes  = min(1<<40, math.MaxInt)
	mostEntry     = 1 << 30

	leastChunk = 4 << 10 // a page

	negativesShare = 40 // of MaxBytes, one part in so many is for negative entries
)

// validate reports every field that is at fault.
func (cfg *Config) validate() error {
	var faults []error
	check := func(ok bool, field string, value any, want string) {
		if !ok {
			faults = append(faults, fmt.Errorf("bytecache: %s is %v; it must %s", field, value, want))
		}
	}
	check(cfg.MaxBytes >= leastMaxBytes && cfg.MaxBytes <= mostMaxBytes, "MaxBytes", cfg.MaxBytes,
		fmt.Sprintf("be from %d to %d", leastMaxBytes, int64(mostMaxBytes)))
	check(cfg.Shards >= 0, "Shards", cfg.Shards, "not be negative")
	check(cfg.TTL >= 0, "TTL", cfg.TTL, "not be negative")
	check(cfg.Jitter >= 0 && cfg.Jitter <= 1, "Jitter", cfg.Jitter, "be from 0 to 1")
	check(cfg.NegativeTTL >= 0, "NegativeTTL", cfg.NegativeTTL, "not be negative")
	check(cfg.LoadTimeout >= 0, "LoadTimeout", cfg.LoadTimeout, "not be negative")
	check(cfg.MaxLoads >= 0, "MaxLoads", cfg.MaxLoads, "not be negative")
	return errors.Join(faults...)
}

// shardCount returns a power of two. Each shard must hold enough for the policy to choose from, and far
// less than its arena can number.
func (cfg *Config) shardCount() int {
	const (
		perProc    = 32
		leastBytes = 1 << 20
		mostBytes  = arena.MaxChunks * arena.MaxChunkBytes / 16
	)
	n := int64(cmp.Or(cfg.Shards, perProc*runtime.GOMAXPROCS(0)))
	n = max(min(n, cfg.MaxBytes/leastBytes, table.MaxShards), 1+cfg.MaxBytes/mostBytes)
	return 1 << (bits.Len64(uint64(n)) - 1)
}

// chunkBytes returns a power of two that gives even a small cache many chunks.
func (cfg *Config) chunkBytes() int {
	return 1 << (bits.Len64(uint64(max(leastChunk, min(cfg.MaxBytes/64, arena.MaxChunkBytes)))) - 1)
}

// maxEntry returns the most bytes of key and value that an empty cache is sure to have room for.
func (cfg *Config) maxEntry() int64 { return min(cfg.MaxBytes/8*7, mostEntry) }
