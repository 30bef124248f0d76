package defter

import (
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
)

// These tests look for a reader that gets parts of two values, another key's value, or a pointer to
// memory that was collected. CI also runs them with -gcflags=all=-d=checkptr, and with
// GODEBUG=clobberfree=1, which overwrites what is freed, and with the sizes in torn_sizes_test.go.

func TestNoTornBytes(t *testing.T) { hammerBytes[[20]byte](t) }

// hammerBytes uses arrays in which each byte differs between versions, and between keys.
func hammerBytes[V comparable](t *testing.T) {
	var arrays [256]V
	for n := range arrays {
		array := reflect.ValueOf(&arrays[n]).Elem().Bytes()
		for i := range array {
			array[i] = byte(n + i)
		}
	}
	hammer(t, func(i int) int32 { return int32(i) }, func(stamp int) V { return arrays[stamp%len(arrays)] }, sameValue)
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
			h.keys, h.values = append(h.keys, newKey(i)), append(h.values, nil)
			h.numbers[newKey(i)] = i
			for version := range keyVersions {
				h.values[i] = append(h.values[i], newValue(i*keyVersions+version))
			}
		}
		eachSeed(t, func(_ *testing.T, seed uint64) {
			h.run(Config[K, V]{MaxEntries: Unlimited, Shards: 1}, seed)
			h.run(Config[K, V]{MaxEntries: coldKeys / 4, Shards: 2, TTL: time.Hour}, seed)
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
		for range scaled(10) {
			for range 1000 {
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
	for i := hotKeys; i < len(h.keys); i++ {
		h.set(i, i%keyVersions)
	}
	for key, value := range h.cache.All() {
		h.check(h.numbers[key], value)
	}
	for _, key := range h.keys[hotKeys:] {
		h.cache.Delete(key)
	}
}

func (h *hammerRun[K, V]) set(i, version int) {
	if err := h.cache.Set(h.newKey(i), h.newValue(i*keyVersions+version)); err != nil {
		h.t.Error(err)
	}
}

func (h *hammerRun[K, V]) call(random *rand.Rand, writes bool) {
	i, dice := random.IntN(hotKeys), random.IntN(16)
	switch {
	case writes && dice == 0:
		h.cache.Delete(h.keys[i])
	case writes:
		h.set(i, dice%keyVersions)
	case dice == 0:
		if e, ok := h.cache.Peek(h.keys[i]); ok {
			h.check(h.numbers[e.Key], e.Value)
		}
	default:
		if dice < 4 {
			i = random.IntN(len(h.keys))
		}
		if value, ok := h.cache.Get(h.keys[i]); ok {
			h.check(i, value)
		}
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
