package defter

import (
	"context"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/erased"
)

// These tests look for a reader that gets parts of two values, another key's value, or a pointer to
// memory that was collected. .ci/unsafe also runs them with pointer checks.

// TestNoTornBytes pairs each size of value with another kind of key.
func TestNoTornBytes(t *testing.T) {
	var targets [hotKeys + coldKeys]int
	hammerBytes[[0]byte](t, textKey)
	hammerBytes[[3]byte](t, func(i int) int8 { return int8(i) })
	hammerBytes[[8]byte](t, func(i int) uint16 { return uint16(i) })
	hammerBytes[[12]byte](t, func(i int) uint64 { return uint64(i) << 40 })
	hammerBytes[[20]byte](t, func(i int) int32 { return int32(i) })
	hammerBytes[[33]byte](t, func(i int) float64 { return float64(i) / 4 })
	hammerBytes[[64]byte](t, func(i int) *int { return &targets[i] })
	hammerBytes[[120]byte](t, func(int) struct{} { return struct{}{} })
	hammerBytes[[257]byte](t, func(i int) paddedKey { return paddedKey{uint8(i), int64(i), freshString(i), uint16(i)} })
	hammerBytes[[1000]byte](t, func(i int) largeKey { return largeKey{freshString(i), i, [40]int{39: i}} })
}

// A largeKey is too large to lie in a row.
type largeKey struct {
	Name string
	ID   int
	Rest [40]int
}

// textKey has every length up to past the longest text.
func textKey(i int) string { return strconv.Itoa(i) + strings.Repeat(".", i*11%(erased.MaxText+8)) }

func TestNoTornWords(t *testing.T) {
	hammer(t, intKey, func(n int) [2]int { return [2]int{n, -n} }, sameValue)
}

func TestNoTornPointers(t *testing.T) {
	hammer(t, textKey, func(n int) *int { return &n }, func(got, want *int) bool { return got != nil && *got == *want })
}

func TestNoTornLargeStructs(t *testing.T) {
	type large struct {
		head  padded
		words [40]int
		text  string
		tail  [3]byte
	}
	newLarge := func(n int) large {
		return large{newPadded(n), [40]int{0: n, 20: n, 39: n}, freshString(n), [3]byte{2: byte(n)}}
	}
	hammer(t, freshString, newLarge, func(got, want large) bool {
		return got.head.same(want.head) && got.words == want.words && got.text == want.text && got.tail == want.tail
	})
}

// hammerBytes uses arrays in which each byte differs between versions, and between keys.
func hammerBytes[V, K comparable](t *testing.T, newKey func(int) K) {
	var arrays [256]V
	for n := range arrays {
		array := reflect.ValueOf(&arrays[n]).Elem().Bytes()
		for i := range array {
			array[i] = byte(n + i)
		}
	}
	hammer(t, newKey, func(stamp int) V { return arrays[stamp%len(arrays)] }, sameValue)
}

func TestNoTornStrings(t *testing.T) {
	hammer(t, freshString, freshString, sameValue)
}

func TestNoTornSlices(t *testing.T) {
	hammer(t, intKey, func(n int) []byte { return []byte(freshString(n)) }, slices.Equal)
}

// TestNoTornInterfaces changes the dynamic type with every version, in values and between keys.
func TestNoTornInterfaces(t *testing.T) {
	newKey := func(i int) any { return [...]any{1000 + i, freshString(i), [2]int{i, i}}[i%3] }
	newValue := func(n int) any { return [...]any{freshString(n), new(n), 1000 + n, []int{n, n}}[n%4] }
	hammer(t, newKey, newValue, reflect.DeepEqual)
}

func TestNoTornStructs(t *testing.T) {
	hammer(t, func(i int) [3]byte { return [3]byte{byte(i), byte(i >> 8), byte(i)} }, newPadded, padded.same)
}

// A padded has a pointer between other words and padding.
type padded struct {
	flag   uint8
	target *int
	number uint16
}

func newPadded(n int) padded { return padded{uint8(n), new(n), uint16(n)} }

func (p padded) same(want padded) bool {
	return p.flag == want.flag && p.number == want.number && p.target != nil && *p.target == *want.target
}

func intKey(i int) int { return i }

func sameValue[V comparable](a, b V) bool { return a == b }

// freshString is on the heap, and its length varies with n.
func freshString(n int) string { return strings.Repeat(strconv.Itoa(n)+".", 2+n%5) }

const (
	hotKeys     = 4    // are overwritten and read all the time
	coldKeys    = 2048 // come and go, so that the tables grow and shrink and their places are reused
	keyVersions = 4
)

// A hammerRun reads and writes one cache. Key number i has the values with the stamps from
// i*keyVersions on. Each is made anew for each write, so that only the cache keeps it alive.
type hammerRun[K comparable, V any] struct {
	t        *testing.T
	cache    *Cache[K, V]
	newKey   func(i int) K
	newValue func(stamp int) V
	same     func(got, want V) bool

	hot     int // how many keys are hot
	keys    []K
	numbers map[K]int
	values  [][]V // what each key may have
	hit     atomic.Bool
}

func hammer[K comparable, V any](t *testing.T, newKey func(int) K, newValue func(int) V, same func(got, want V) bool) {
	t.Run(reflect.TypeFor[V]().String(), func(t *testing.T) {
		oversubscribe(t)
		h := hammerRun[K, V]{t: t, newKey: newKey, newValue: newValue, same: same, numbers: map[K]int{}}
		for i := range hotKeys + coldKeys {
			if _, repeats := h.numbers[newKey(i)]; repeats {
				break // the type has no more
			}
			h.keys, h.values = append(h.keys, newKey(i)), append(h.values, nil)
			h.numbers[newKey(i)] = i
			for version := range keyVersions {
				h.values[i] = append(h.values[i], newValue(i*keyVersions+version))
			}
		}
		h.hot = min(hotKeys, len(h.keys))
		onRemove := func(key K, value V, _ Cause) { h.checkEntry(key, value) }
		eachSeed(t, func(_ *testing.T, seed uint64) {
			h.run(Config[K, V]{MaxEntries: Unlimited, Shards: 1}, seed)
			h.run(Config[K, V]{MaxEntries: coldKeys / 4, Shards: 2, TTL: time.Hour}, seed)
			h.run(Config[K, V]{MaxEntries: coldKeys / 4, Shards: 2, OnRemove: onRemove, InlineLoads: true}, seed)
		})
		assert.True(t, h.hit.Load(), "nothing was read")
	})
}

func (h *hammerRun[K, V]) run(cfg Config[K, V], seed uint64) {
	h.cache = mustNew(h.t, cfg)
	var background sync.WaitGroup
	var done atomic.Bool
	for _, churn := range []func(){runtime.GC, h.growAndShrink} {
		background.Go(func() {
			for !done.Load() {
				churn()
			}
		})
	}
	const clients = 64
	together(clients, func(id int) {
		random := rand.New(rand.NewPCG(seed, uint64(id)))
		for range 5 {
			for range scaled(1000) {
				h.call(random, id%4 == 0)
			}
			runtime.Gosched()
		}
	})
	done.Store(true)
	background.Wait()
	require.NoError(h.t, h.cache.checkInvariants())
	require.NoError(h.t, h.cache.Close())
}

func (h *hammerRun[K, V]) growAndShrink() {
	for i := h.hot; i < len(h.keys); i++ {
		h.set(i, i%keyVersions)
	}
	for key, value := range h.cache.All() {
		h.checkEntry(key, value)
	}
	for _, key := range h.keys[h.hot:] {
		h.cache.Delete(key)
	}
}

func (h *hammerRun[K, V]) set(i, version int) {
	if err := h.cache.Set(h.newKey(i), h.newValue(i*keyVersions+version)); err != nil {
		h.t.Error(err)
	}
}

func (h *hammerRun[K, V]) call(random *rand.Rand, writes bool) {
	i, dice := random.IntN(h.hot), random.IntN(16)
	switch {
	case writes && dice == 0:
		h.cache.Delete(h.keys[i])
	case writes && dice == 1:
		_, _ = h.cache.Update(h.newKey(i), func(old V, found bool) (V, bool) {
			h.checkLookup(i, old, found)
			return h.newValue(i * keyVersions), true
		})
	case writes && dice == 2:
		value, err := h.cache.GetOrLoad(context.Background(), h.newKey(i), func(_ context.Context, key K) (V, error) {
			return h.newValue(h.numbers[key] * keyVersions), nil
		})
		h.checkLookup(i, value, err == nil)
	case writes:
		h.set(i, dice%keyVersions)
	case dice == 0:
		if e, ok := h.cache.Peek(h.keys[i]); ok {
			h.checkEntry(e.Key, e.Value)
		}
	default:
		if dice < 4 {
			i = random.IntN(len(h.keys))
		}
		value, ok := h.cache.Get(h.keys[i])
		h.checkLookup(i, value, ok)
	}
}

// checkLookup also sees that a miss gives out nothing of a copy that was discarded.
func (h *hammerRun[K, V]) checkLookup(i int, got V, found bool) {
	if found {
		h.check(i, got)
	} else if !reflect.ValueOf(new(got)).Elem().IsZero() {
		h.t.Errorf("a miss of key %v came with a value", h.keys[i])
	}
}

func (h *hammerRun[K, V]) checkEntry(key K, value V) {
	if i, known := h.numbers[key]; known {
		h.check(i, value)
	} else {
		h.t.Errorf("key %v was never written", key)
	}
}

func (h *hammerRun[K, V]) check(i int, got V) {
	if !h.hit.Load() { // so that readers do not all write one cache line
		h.hit.Store(true)
	}
	if !slices.ContainsFunc(h.values[i], func(want V) bool { return h.same(got, want) }) && !h.t.Failed() {
		h.t.Errorf("key %v has the value %v, which was never written to it", h.keys[i], got)
	}
}
