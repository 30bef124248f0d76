package defter

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"runtime"
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/codec"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// Config describes a cache. Only a cap is required.
type Config[K comparable, V any] struct {
	// MaxEntries caps the number of entries. Set it, MaxBytes or MaxWeight; for no cap, ask for Unlimited.
	MaxEntries int
	// MaxBytes caps the heap that the cache keeps alive, its own bookkeeping included.
	MaxBytes int64
	// MaxWeight caps the sum of the entries' weights, in your own units, with nothing added for
	// bookkeeping. An entry weighs its Options.Weight, or else what Size returns, or else 1. It takes the
	// place of MaxBytes.
	MaxWeight int64
	// Size reports the heap that key and value point to, or under MaxWeight their weight.
	// If it is nil, a cache with MaxBytes weighs them itself,
	// and they must be plain data, which leads to no lock or channel; see ErrCannotWeigh. A field with the
	// tag `defter:"-"` is neither read nor charged. docs/usage.md lists what weighing cannot see.
	Size func(key K, value V) int64
	// Policy chooses what to evict.
	Policy Policy
	// LearnCosts makes the time that a load took its entry's Cost, unless the loader names one. The keys
	// of a bulk load share its time.
	LearnCosts bool
	// Forecast keeps the estimates that Cache.Forecast returns. Their memory counts toward MaxBytes.
	Forecast bool
	// Shards is the number of parts that have a lock each. It is a hint, except that 1 is obeyed; 0 chooses from the
	// cap and GOMAXPROCS.
	Shards int

	// TTL is how long an entry lives. With 0, entries do not expire.
	TTL time.Duration
	// Jitter, from 0 to 1, lengthens every TTL and NegativeTTL: 0.1 adds a uniform 0 to 10%.
	Jitter float64
	// Sliding makes every hit renew the TTL.
	Sliding bool
	// NegativeTTL is how long a loader's ErrNotFound is remembered. With 0, it is not.
	NegativeTTL time.Duration
	// ExactClock reads the system clock on every hit, and so does not rely on the processor's counter to tell
	// that the last reading is recent. Expiry is exact either way.
	ExactClock bool

	// LoadTimeout limits a load, from the moment that its loader starts. 0 means one minute.
	LoadTimeout time.Duration
	// MaxLoads limits the loads under way at once, nested ones aside; more wait their turn. 0 means
	// 10,000.
	MaxLoads int
	// InlineLoads runs a load on the goroutine of the caller who missed, with that caller's context,
	// which is faster. If that context ends, a waiting caller takes the load over, with its own.
	// Background reloads and KeepWarm are unchanged.
	InlineLoads bool
	// NotFound reports whether a loader's error means that the key does not exist, as sql.ErrNoRows
	// does. Callers then get an error that is both that one and ErrNotFound.
	NotFound func(err error) bool
	// ErrorBackoff is how long a failed load's error answers for its key. With 0, it does not.
	ErrorBackoff time.Duration

	// RefreshBefore makes a loading hit this near its deadline start one background reload. A value
	// that is stored this near its deadline first lives half its time. It counts from the deadline
	// that the value had when it was stored, so Sliding and Touch do not put it off.
	RefreshBefore time.Duration
	// RefreshAfter makes a loading hit start one background reload once the entry is this old. Age counts
	// from the write, so it needs no TTL, and sliding does not put it off. Beside RefreshBefore, the sooner
	// wins. Both apply to a remembered ErrNotFound too.
	RefreshAfter time.Duration
	// StaleWhileRevalidate is how long past its deadline a value is served while it reloads behind.
	StaleWhileRevalidate time.Duration
	// StaleIfError is how long past its deadline a value is served if the load fails, or if the
	// caller's deadline passes first.
	StaleIfError time.Duration
	// SoftTimeout is the longest that a caller waits for a load while a stale value could answer, within
	// StaleIfError. The load goes on, so even under InlineLoads it has a goroutine of its own.
	SoftTimeout time.Duration
	// Guard is asked before a key that is not cached is loaded. If it returns false, the caller gets
	// ErrNotFound, with no load and no negative entry.
	Guard func(key K) bool

	// OnRemove runs once for each value that leaves, on the goroutine that caused the removal and
	// before that call returns, so calls may overlap. A panic in a sweep or after a load is recovered
	// and logged. It also runs for each value that a loader returns and the cache does not keep.
	OnRemove func(key K, value V, cause Cause)
	// Codec encodes keys and values for snapshots. The default round-trips exactly, or returns an
	// error.
	Codec Codec
	// DisableStats stops the counting of hits and misses.
	DisableStats bool
}

// Unlimited is the MaxEntries of a cache with no cap on its entries.
const Unlimited = -1

// Forever is the TTL of an entry with no deadline.
const Forever time.Duration = math.MaxInt64

// A Policy chooses which entry to evict from a full cache. Pinned entries are never chosen.
type Policy int

// The policies.
const (
	Adaptive    Policy = iota // learns which entries will be wanted again
	LRU                       // exact order with Shards: 1, which is the default below 1,024 entries
	LFU                       // counts fade, so yesterday's hot keys leave
	VolatileLRU               // only entries that have a deadline are evicted
	VolatileTTL               // the same, nearest deadline first; Shards is 1 unless you set it
	NoEviction                // a full cache refuses new keys with ErrFull
)

func (p Policy) String() string {
	names := [...]string{"Adaptive", "LRU", "LFU", "VolatileLRU", "VolatileTTL", "NoEviction"}
	if p < Adaptive || p > NoEviction {
		return fmt.Sprintf("Policy(%d)", int(p))
	}
	return names[p]
}

// A Codec turns keys and values into bytes and back. Unmarshal gets a pointer to the type that
// Marshal got.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// settings are a Config without its types.
type settings struct {
	maxEntries, shards, maxLoads int
	maxBytes, maxWeight          int64
	policy                       Policy
	jitter                       float64
	notFound                     func(error) bool
	codec                        Codec

	ttl, negativeTTL, loadTimeout, errorBackoff     time.Duration
	refreshBefore, refreshAfter                     time.Duration
	staleWhileRevalidate, staleIfError, softTimeout time.Duration

	learnCosts, forecast, sliding, exactClock, inlineLoads, disableStats bool
	hasSize, hasGuard, hasOnRemove                                       bool
}

func settingsOf[K comparable, V any](cfg *Config[K, V]) *settings {
	return &settings{
		maxEntries: cfg.MaxEntries, shards: cfg.Shards, maxLoads: cfg.MaxLoads, maxBytes: cfg.MaxBytes,
		maxWeight: cfg.MaxWeight, policy: cfg.Policy, jitter: cfg.Jitter, notFound: cfg.NotFound, codec: cfg.Codec,

		ttl: cfg.TTL, negativeTTL: cfg.NegativeTTL, loadTimeout: cfg.LoadTimeout, errorBackoff: cfg.ErrorBackoff,
		refreshBefore: cfg.RefreshBefore, refreshAfter: cfg.RefreshAfter, softTimeout: cfg.SoftTimeout,
		staleWhileRevalidate: cfg.StaleWhileRevalidate, staleIfError: cfg.StaleIfError,

		learnCosts: cfg.LearnCosts, forecast: cfg.Forecast, sliding: cfg.Sliding, exactClock: cfg.ExactClock,
		inlineLoads: cfg.InlineLoads, disableStats: cfg.DisableStats,
		hasSize: cfg.Size != nil, hasGuard: cfg.Guard != nil, hasOnRemove: cfg.OnRemove != nil,
	}
}

// validate reports every field that is at fault.
func (cfg *settings) validate(keys *erased.Keys, values *erased.Type) error {
	var faults []error
	check := func(ok bool, field string, value any, want string) {
		if !ok {
			faults = append(faults, fmt.Errorf("defter: %s is %v; it must %s", field, value, want))
		}
	}
	check(cfg.maxEntries != 0 || cfg.maxBytes != 0 || cfg.maxWeight != 0, "MaxEntries", 0, "be set unless MaxBytes or MaxWeight is; for no cap, use Unlimited")
	check(cfg.maxEntries >= Unlimited, "MaxEntries", cfg.maxEntries, "be positive or Unlimited")
	check(cfg.maxBytes >= 0, "MaxBytes", cfg.maxBytes, "not be negative")
	check(cfg.maxWeight >= 0, "MaxWeight", cfg.maxWeight, "not be negative")
	check(cfg.maxWeight == 0 || cfg.maxBytes == 0, "MaxWeight", cfg.maxWeight, "not be set beside MaxBytes")
	check(cfg.softTimeout <= 0 || cfg.staleIfError != 0, "SoftTimeout", cfg.softTimeout, "come with StaleIfError, which keeps the values that it serves")
	check(cfg.policy >= Adaptive && cfg.policy <= NoEviction, "Policy", int(cfg.policy), "be one of the package's constants")
	check(cfg.shards >= 0, "Shards", cfg.shards, "not be negative")
	check(cfg.jitter >= 0 && cfg.jitter <= 1, "Jitter", cfg.jitter, "be from 0 to 1")
	check(cfg.maxLoads >= 0, "MaxLoads", cfg.maxLoads, "not be negative")
	duration := func(field string, d time.Duration) { check(d >= 0, field, d, "not be negative") }
	duration("TTL", cfg.ttl)
	duration("NegativeTTL", cfg.negativeTTL)
	duration("LoadTimeout", cfg.loadTimeout)
	duration("ErrorBackoff", cfg.errorBackoff)
	duration("RefreshBefore", cfg.refreshBefore)
	duration("RefreshAfter", cfg.refreshAfter)
	duration("SoftTimeout", cfg.softTimeout)
	duration("StaleWhileRevalidate", cfg.staleWhileRevalidate)
	duration("StaleIfError", cfg.staleIfError)
	if cfg.maxBytes != 0 && !cfg.hasSize {
		faults = append(faults, checkPlain(keys.Reflect()), checkPlain(values.Reflect()))
	}
	return errors.Join(faults...)
}

func (cfg *settings) fillDefaults() {
	cfg.shards = cfg.shardCount()
	cfg.loadTimeout = cmp.Or(cfg.loadTimeout, time.Minute)
	cfg.maxLoads = cmp.Or(cfg.maxLoads, 10_000)
	if cfg.codec == nil {
		cfg.codec = codec.Default{}
	}
}

// heapLimit returns MaxBytes, or budget.NoLimit.
func (cfg *settings) heapLimit() int64 { return cmp.Or(cfg.maxBytes, budget.NoLimit) }

// limit has a weight in the place of bytes, under MaxWeight. So has everything else that counts toward the caps.
func (cfg *settings) limit() budget.Usage {
	limit := budget.Usage{Entries: budget.NoLimit, Bytes: cmp.Or(cfg.maxWeight, cfg.heapLimit())}
	if cfg.maxEntries > 0 {
		limit.Entries = int64(cfg.maxEntries)
	}
	return limit
}

// shardCount returns a power of two. A policy chooses within a shard, so each must hold enough to
// choose from; and a shard's own kilobyte or two should stay negligible.
func (cfg *settings) shardCount() int {
	const (
		perProc     = 16
		wantEntries = 512
		wantBytes   = 1 << 20
		leastBytes  = 256 << 10
		wantWeight  = 4096 // between what suits a count and what suits bytes
	)
	limit := cfg.limit()
	n := min(int64(cfg.shards), limit.Entries, limit.Bytes, cfg.heapLimit()/leastBytes)
	if cfg.shards == 0 && cfg.policy != VolatileTTL {
		n = perProc * int64(runtime.GOMAXPROCS(0))
		if cfg.policy == LRU || cfg.policy == VolatileLRU {
			n *= 4 // their readers take the lock too
		}
		n = min(n, limit.Entries/wantEntries, limit.Bytes/wantWeight, cfg.heapLimit()/wantBytes)
	}
	return 1 << (bits.Len64(uint64(max(1, min(n, table.MaxShards)))) - 1)
}
