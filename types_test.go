package defter

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// The engine holds keys and values whose types it does not know. These tests see that it treats them as Go would.

func TestKeysAreEqualAsInAMap(t *testing.T) {
	negativeZero, one, another := math.Copysign(0, -1), new(1), new(1)
	var texts []string
	for length := range 2 * erased.MaxText {
		texts = append(texts, strings.Repeat("\x00", length), nearlyEqual(length, length), nearlyEqual(length, length))
	}
	actsAsAMap(t, false, true, true)
	actsAsAMap[int8](t, 0, 1, -1, math.MinInt8, math.MaxInt8)
	actsAsAMap[uint16](t, 0, 1, 1<<8, 1<<15, math.MaxUint16)
	actsAsAMap[int32](t, 0, 1, -1, 1<<16, math.MinInt32)
	actsAsAMap[uint64](t, 0, 1, 1<<32, 1<<32+1, 1<<63, math.MaxUint64)
	actsAsAMap(t, 0, float32(negativeZero), 1, float32(math.NaN()))
	actsAsAMap(t, 0, negativeZero, math.Inf(1), math.Inf(-1), math.NaN())
	actsAsAMap(t, texts...)
	actsAsAMap(t, nil, one, another, one)
	actsAsAMap(t, struct{}{}, struct{}{})
	actsAsAMap[any](t, nil, 0, int8(0), 0.0, negativeZero, math.NaN(), [1]float64{math.NaN()}, "", freshString(1), freshString(1), one, another)
	actsAsAMap(t, paddedKey{}, paddedKey{Region: 1}, paddedKey{Name: freshString(1)}, withDirtyPadding(paddedKey{Name: freshString(1)}))
	actsAsAMap(t, largeKey{}, largeKey{Rest: [40]int{39: 1}}, largeKey{Name: freshString(1)}, largeKey{Name: freshString(1)})
}

func withDirtyPadding(key paddedKey) paddedKey {
	raw := (*[unsafe.Sizeof(key)]byte)(unsafe.Pointer(&key))
	raw[1], raw[len(raw)-1] = 0xff, 0xff
	return key
}

// actsAsAMap stores the keys, some of which may be equal, and deletes them again. It does so with and without a hash
// that tells them apart.
func actsAsAMap[K comparable](t *testing.T, keys ...K) {
	t.Run(reflect.TypeFor[K]().String(), func(t *testing.T) {
		for _, hashMask := range []uint64{0, math.MaxUint64} {
			c, want := mustNew(t, Config[K, int]{MaxEntries: 1000, Shards: 1}), map[K]int{}
			setHashMask(c, hashMask)
			for i, key := range keys {
				if !sameValue(key, key) {
					require.ErrorIs(t, c.Set(key, i), ErrInvalidKey)
					continue
				}
				require.NoError(t, c.Set(key, i))
				want[key] = i
			}
			require.Len(t, want, c.Len())
			require.True(t, maps.Equal(want, maps.Collect(c.All())))
			for _, key := range keys {
				value, present := want[key]
				got, found := c.Get(key)
				require.True(t, got == value && found == present, "key %v has %d, %v", key, got, found)
				require.Equal(t, present, c.Delete(key), "key %v", key)
				delete(want, key)
			}
			require.NoError(t, c.checkInvariants())
		}
	})
}

func TestTheShortPathHashesAsTheGeneralOneDoes(t *testing.T) {
	for length := range 2 * erased.MaxText {
		hashesAlike(t, nearlyEqual(length, length), length <= 32)
	}
	hashesAlike(t, int8(-1), true)
	hashesAlike(t, uint16(1<<15), true)
	hashesAlike(t, int32(-1), true)
	hashesAlike(t, new(1), true)
}

func hashesAlike[K comparable](t *testing.T, key K, hasShortPath bool) {
	c := mustNew(t, Config[K, int]{MaxEntries: 1})
	want := keyOf(c, key)
	got := c.engine.hits.Find(want.Ptr, erased.To(new(erased.Var[int])))
	if hasShortPath || got.Progress != table.Untried {
		assert.Equal(t, table.Lookup{Hash: want.Hash, Progress: table.Absent}, got, "key %v", key)
	}
}

func TestNoFreedKeyOrValue(t *testing.T) {
	keepsAlive(t, func(n int) *int { return &n }, func(key *int) int { return *key })
	keepsAlive(t, func(n int) any { return &n }, func(key any) int { return *key.(*int) })
	keepsAlive(t, func(n int) string { return strings.Repeat("k", n) }, func(key string) int { return strings.Count(key, "k") })
	keepsAlive(t, func(n int) paddedKey { return paddedKey{Name: strings.Repeat("k", n)} }, func(key paddedKey) int { return strings.Count(key.Name, "k") })
	keepsAlive(t, func(n int) largeKey { return largeKey{Name: strings.Repeat("k", n)} }, func(key largeKey) int { return strings.Count(key.Name, "k") })
}

// keepsAlive stores keys and values that nothing else points to, and lets others take their memory if it is free.
func keepsAlive[T comparable](t *testing.T, fresh func(n int) T, numberOf func(T) int) {
	const entries = 300
	c := mustNew(t, Config[T, T]{MaxEntries: Unlimited})
	for n := range entries {
		require.NoError(t, c.Set(fresh(n), fresh(n)))
	}
	runtime.GC()
	var litter [][]byte
	for n := range 10 * entries {
		litter = append(litter, bytes.Repeat([]byte{0xff}, n%entries), bytes.Repeat([]byte{0xff}, 8))
	}
	numbers := map[int]bool{}
	for key, value := range c.All() {
		require.Equal(t, numberOf(key), numberOf(value))
		numbers[numberOf(key)] = true
	}
	assert.Len(t, numbers, entries)
	runtime.KeepAlive(litter)
}

func TestOnlyUpdateAllocates(t *testing.T) {
	countAllocations(t, 1000, 1000)
	countAllocations(t, "a short key", new(1))
	countAllocations(t, strings.Repeat("a long key", 10), "value")
	countAllocations(t, paddedKey{Name: "key"}, []byte("value"))
}

func countAllocations[K comparable, V any](t *testing.T, key K, value V) {
	c := mustNew(t, Config[K, V]{MaxEntries: 10, TTL: time.Hour})
	for name, call := range map[string]func(){
		"Get":         func() { c.Get(key) },
		"Peek":        func() { c.Peek(key) },
		"Set":         func() { _ = c.Set(key, value) },
		"SetIfAbsent": func() { _, _, _ = c.SetIfAbsent(key, value) },
		"Touch":       func() { c.Touch(key, 0) },
		"Update":      func() { _, _ = c.Update(key, func(V, bool) (V, bool) { return value, true }) },
		"Delete":      func() { c.Delete(key) },
	} {
		allocs := testing.AllocsPerRun(100, func() {
			_ = c.Set(key, value)
			call()
		})
		most := map[string]float64{"Update": 1}[name] // its watch
		assert.LessOrEqual(t, allocs, most, "%s of a %T", name, key)
	}
}

// A frame has what a call's arguments point to. It stays on the caller's stack unless the compiler sees that the cache
// may keep some of it.
type frame struct {
	key   [2 * erased.MaxText]byte
	value [len(newText)]byte
	tag   [len(frameTag)]byte
}

const oldText, newText, frameTag = "the old value", "the new value", "the tag"

// keyIn needs a K that is the start of a largeKey.
func keyIn[K comparable](f *frame, name string) K {
	n := copy(f.key[:], name)
	return *erased.At[K](erased.To(&erased.Var[largeKey]{V: largeKey{Name: erased.View(f.key[:n])}}))
}

func (f *frame) newValue() string { return erased.View(f.value[:copy(f.value[:], newText)]) }
func (f *frame) theTag() string   { return erased.View(f.tag[:copy(f.tag[:], frameTag)]) }

// useStack overwrites about so many kilobytes below its caller. A stack that has to grow for that moves.
//
//go:noinline
func useStack(kilobytes int) byte {
	var junk [1024]byte
	for i := range junk {
		junk[i] = 0xaa
	}
	if kilobytes > 1 {
		junk[0] = useStack(kilobytes - 1)
	}
	return junk[kilobytes%len(junk)]
}

// A stackRun makes one call with arguments on the stack, and keeps all that the cache gives to user code.
type stackRun[K comparable] struct {
	cache *Cache[K, string]
	name  string
	moves bool          // user code makes the stack move
	late  chan struct{} // closed once the caller's stack is gone

	mu     sync.Mutex
	keys   []K      // guarded by mu
	values []string // guarded by mu
}

func (r *stackRun[K]) see(key K, values ...string) {
	if r.moves {
		useStack(64)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keys, r.values = append(r.keys, key), append(r.values, values...)
}

func (r *stackRun[K]) heapKey() K { return keyIn[K](new(frame), r.name) }

func (r *stackRun[K]) load(_ context.Context, key K) (string, error) {
	r.see(key)
	return newText, nil
}

func (r *stackRun[K]) loadWith(ctx context.Context, key K) (string, Options, error) {
	value, err := r.load(ctx, key)
	return value, Options{}, err
}

// rival returns once another Update of the key is under way, which will outlast its caller.
func (r *stackRun[K]) rival() {
	go func() {
		_, _ = r.cache.Update(r.heapKey(), func(old string, _ bool) (string, bool) {
			<-r.late
			return old, false
		})
	}()
	synctest.Wait()
}

// A stackCall has the value that it leaves under a key which was absent, and was being restored with oldText.
type stackCall[K comparable] struct {
	leaves string
	call   func(r *stackRun[K])
}

// stackCalls gives each call a function and a frame of its own, so that what one keeps moves nothing of another's.
func stackCalls[K comparable]() map[string]stackCall[K] {
	ctx := context.Background()
	return map[string]stackCall[K]{
		"Get":    {oldText, func(r *stackRun[K]) { r.cache.Get(keyIn[K](new(frame), r.name)) }},
		"Cached": {oldText, func(r *stackRun[K]) { r.cache.Cached(keyIn[K](new(frame), r.name)) }},
		"Peek":   {oldText, func(r *stackRun[K]) { r.cache.Peek(keyIn[K](new(frame), r.name)) }},
		"Touch":  {oldText, func(r *stackRun[K]) { r.cache.Touch(keyIn[K](new(frame), r.name), time.Hour) }},
		"Delete": {"", func(r *stackRun[K]) { r.cache.Delete(keyIn[K](new(frame), r.name)) }},
		"DeleteIf": {oldText, func(r *stackRun[K]) {
			r.cache.DeleteIf(keyIn[K](new(frame), r.name), func(value string) bool {
				r.see(r.heapKey(), value)
				return true
			})
		}},
		"InvalidateTag": {"", func(r *stackRun[K]) { r.cache.InvalidateTag(new(frame).theTag()) }},
		"Set":           {newText, func(r *stackRun[K]) { _ = r.cache.Set(keyIn[K](new(frame), r.name), new(frame).newValue()) }},
		"SetIfAbsent": {newText, func(r *stackRun[K]) {
			_, _, _ = r.cache.SetIfAbsent(keyIn[K](new(frame), r.name), new(frame).newValue())
		}},
		"SetWith a tag": {newText, func(r *stackRun[K]) {
			_ = r.cache.SetWith(keyIn[K](new(frame), r.name), new(frame).newValue(), Options{Tags: []string{new(frame).theTag()}})
		}},
		"SetWith no life": {"", func(r *stackRun[K]) {
			_ = r.cache.SetWith(keyIn[K](new(frame), r.name), new(frame).newValue(), Options{TTL: -1})
		}},
		"Update": {newText, func(r *stackRun[K]) {
			var f frame
			_, _ = r.cache.Update(keyIn[K](new(frame), r.name), func(string, bool) (string, bool) {
				r.see(r.heapKey())
				r.rival()
				return f.newValue(), true
			})
		}},
		"WriteThrough": {newText, func(r *stackRun[K]) {
			_ = r.cache.WriteThrough(ctx, keyIn[K](new(frame), r.name), new(frame).newValue(), func(_ context.Context, key K, value string) error {
				r.see(key, value)
				r.rival()
				return nil
			})
		}},
		"GetOrLoad": {newText, func(r *stackRun[K]) { _, _ = r.cache.GetOrLoad(ctx, keyIn[K](new(frame), r.name), r.load) }},
		"GetOrLoadVia": {newText, func(r *stackRun[K]) {
			_, _ = r.cache.GetOrLoadVia(ctx, keyIn[K](new(frame), r.name), r.loadWith, r.loadWith)
		}},
		"Refresh": {newText, func(r *stackRun[K]) { _, _ = r.cache.Refresh(ctx, keyIn[K](new(frame), r.name), r.load) }},
		"GetOrLoadMany": {newText, func(r *stackRun[K]) {
			_, _ = r.cache.GetOrLoadMany(ctx, []K{keyIn[K](new(frame), r.name)}, func(_ context.Context, keys []K) (map[K]string, error) {
				r.see(keys[0])
				return map[K]string{keys[0]: newText}, nil
			})
		}},
		"GetOrLoad of no row": {"", func(r *stackRun[K]) {
			_, _ = r.cache.GetOrLoad(ctx, keyIn[K](new(frame), r.name), func(context.Context, K) (string, error) { return "", ErrNotFound })
		}},
		"GetOrLoad, and leave": {newText, func(r *stackRun[K]) {
			impatient, leave := context.WithCancel(ctx)
			defer leave()
			_, _ = r.cache.GetOrLoad(impatient, keyIn[K](new(frame), r.name), func(ctx context.Context, key K) (string, error) {
				leave()
				if !r.cache.cfg.InlineLoads {
					<-r.late
				}
				return r.load(ctx, key)
			})
		}},
	}
}

func TestNoPointerToTheStackIsKept(t *testing.T) {
	type namedID struct {
		Name string
		ID   int
	}
	for _, length := range []int{5, 20, erased.MaxText + 1} {
		keepsNoStack[string](t, length)
	}
	keepsNoStack[namedID](t, 20)
	keepsNoStack[largeKey](t, 20)
}

func keepsNoStack[K comparable](t *testing.T, length int) {
	for name, call := range stackCalls[K]() {
		inBubble(t, fmt.Sprintf("%v/%d/%s", reflect.TypeFor[K](), length, name), func(t *testing.T) {
			for choices := range 8 {
				r := &stackRun[K]{name: nearlyEqual(1, length), moves: choices&1 != 0, late: make(chan struct{})}
				r.open(t, choices&2 != 0)
				r.check(t, call, choices&4 != 0)
			}
		})
	}
}

func (r *stackRun[K]) open(t *testing.T, withCallbacks bool) {
	cfg := Config[K, string]{MaxEntries: 100, NegativeTTL: time.Hour}
	if withCallbacks {
		cfg.MaxBytes, cfg.TTL, cfg.RefreshBefore, cfg.InlineLoads = 1<<20, time.Hour, time.Minute, true
		cfg.OnRemove = func(key K, value string, _ Cause) { r.see(key, value) }
		cfg.Guard = func(key K) bool { r.see(key); return true }
		cfg.Size = func(key K, value string) int64 { r.see(key, value); return 1 }
	}
	r.cache = mustNew(t, cfg)
	r.cache.Observe(Observer[K]{
		Miss: func(key K) { r.see(key) },
		Load: func(keys []K, _ time.Duration, _ error) { r.see(keys[0]) },
	})
}

// check makes the call while a Restore of the key is under way, whose journal must remember what the call did.
func (r *stackRun[K]) check(t *testing.T, c stackCall[K], present bool) {
	key := r.heapKey()
	require.NoError(t, r.cache.SetWith(key, oldText, Options{Tags: []string{frameTag}}))
	var snapshot bytes.Buffer
	require.NoError(t, r.cache.Save(&snapshot))
	if present {
		time.Sleep(time.Hour - time.Second) // so that a loading call starts a reload in the background
	} else {
		r.cache.Delete(key)
	}

	require.NoError(t, r.cache.Restore(io.MultiReader(interlude(func() {
		together(1, func(int) {
			useStack(16) // so that only user code moves the stack during the call
			c.call(r)
			useStack(128)
		})
		close(r.late)
		synctest.Wait()
	}), &snapshot)))

	if !present {
		assert.Equal(t, c.leaves, valueOf(r.cache, key))
	}
	for key, value := range r.cache.All() {
		r.see(key, value)
		for _, tag := range attrsIn(r.cache, key).tags {
			assert.Equal(t, frameTag, tag)
		}
	}
	require.NoError(t, r.cache.checkInvariants())
	require.NoError(t, r.cache.Close())
	assert.Equal(t, slices.Repeat([]K{key}, len(r.keys)), append([]K{}, r.keys...))
	assert.Subset(t, []string{oldText, newText}, r.values)
}

func TestNoPointerToTheStackIsKeptFromALookup(t *testing.T) {
	texts, pointers := mustNew(t, Config[string, int]{MaxEntries: 10}), mustNew(t, Config[*int, int]{MaxEntries: 10})
	interfaces := mustNew(t, Config[any, int]{MaxEntries: 10})
	var missed []any
	texts.Observe(Observer[string]{Miss: func(key string) { missed = append(missed, key) }})
	pointers.Observe(Observer[*int]{Miss: func(key *int) { missed = append(missed, key) }})
	interfaces.Observe(Observer[any]{Miss: func(key any) { missed = append(missed, key) }})
	for _, call := range []func(b []byte){
		func(b []byte) { texts.Get(string(b)) },
		func(b []byte) { pointers.Get(new(len(b))) },
		func(b []byte) { interfaces.Get(string(b)) },
		func(b []byte) { interfaces.Get(new(len(b))) },
		func(b []byte) { interfaces.Get(paddedKey{Name: string(b)}) },
	} {
		together(1, func(int) {
			useStack(16)
			call([]byte("key"))
			useStack(128)
		})
	}
	assert.Equal(t, []any{"key", new(3), "key", new(3), paddedKey{Name: "key"}}, missed)
}
