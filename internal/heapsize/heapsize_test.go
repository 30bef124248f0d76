package heapsize

import (
	"container/list"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/big"
	"net/http"
	"net/netip"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func skipUnderRace(t *testing.T) {
	t.Helper()
	info, _ := debug.ReadBuildInfo()
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector changes what is allocated")
	}
}

// tryWeighing does what a cache does.
func tryWeighing[T any](v T) (int64, *NotPlainError) {
	w := For(reflect.TypeFor[T]())
	if err := w.Check(); err != nil {
		return 0, err
	}
	return w.Weigh(unsafe.Pointer(&v))
}

func weighing[T any](v T) int64 {
	bytes, err := tryWeighing(v)
	if err != nil {
		panic(err)
	}
	return bytes
}

// agrees checks the weight of many values against the heap that they really take.
func agrees[T any](t *testing.T, name string, build func(i int) T) {
	t.Helper()
	skipUnderRace(t)
	measure := weighing[T]
	values := make([]T, 40+1<<20/max(100, measure(build(0))))
	var weight int64
	before := liveHeap()
	for i := range values {
		values[i] = build(i)
		weight += measure(values[i])
	}
	assert.InEpsilon(t, liveHeap()-before, weight, 0.06, name)
	runtime.KeepAlive(values)
}

func text(n int) string { return strings.Repeat("x", n) }

type tree struct {
	parent   *tree
	children []*tree
	label    string
}

func newTree(parent *tree, depth int) *tree {
	node := &tree{parent: parent, label: text(40)}
	for range depth {
		node.children = append(node.children, newTree(node, depth-1))
	}
	return node
}

func TestPlainTypesAgreeWithTheHeap(t *testing.T) {
	type line struct {
		name  string
		price *[40]float64
	}
	type order struct {
		when  time.Time
		lines []line
		notes [2]string
	}
	agrees(t, "string", func(int) string { return text(1025) })
	agrees(t, "bytes", func(int) []byte { return make([]byte, 1, 33_000) })
	agrees(t, "a header tips it into the next class", func(int) []*int { return make([]*int, 128) })
	agrees(t, "flat", func(int) line { return line{text(300), new([40]float64)} })
	agrees(t, "nested", func(int) *order {
		lines := append(make([]line, 0, 9), line{text(300), new([40]float64)}, line{name: "a literal"})
		return &order{time.Now(), lines, [2]string{1: text(700)}}
	})
	agrees(t, "a tail", func(int) []string { return []string{text(100), text(200), text(300), text(400)}[:1] })
	agrees(t, "small neighbors", func(int) []*int32 {
		numbers := make([]*int32, 100)
		for i := range numbers {
			numbers[i] = new(int32)
		}
		return numbers
	})
	agrees(t, "substrings", func(int) []string {
		whole := text(1000)
		return []string{whole[500:], whole, whole[3:9], whole}
	})
}

func TestGraphsAgreeWithTheHeap(t *testing.T) {
	agrees(t, "tree", func(int) *tree { return newTree(nil, 4) })
	agrees(t, "leaf", func(int) *tree { return newTree(nil, 3).children[0] })
	agrees(t, "pointers into a slice", func(int) []tree {
		nodes := make([]tree, 50)
		for i := range nodes {
			nodes[i] = tree{parent: &nodes[(i+1)%len(nodes)], label: text(20)}
		}
		return nodes
	})
	agrees(t, "list", func(i int) *list.List {
		l := list.New()
		for j := range 20 {
			l.PushBack(i + j)
		}
		return l
	})
	agrees(t, "a map and a slice that hold themselves", func(int) any {
		m, s := map[string]any{}, make([]any, 2)
		m["m"], m["s"], s[0], s[1] = m, s, m, s
		return m
	})
	agrees(t, "interfaces", func(i int) []fmt.Stringer {
		return []fmt.Stringer{big.NewInt(0).Lsh(big.NewInt(1), 999), time.Duration(i), nil, netip.AddrFrom4([4]byte{byte(i)})}
	})
	agrees(t, "a struct of one pointer in an interface", func(int) any { return struct{ p *tree }{newTree(nil, 2)} })
	agrees(t, "JSON", func(i int) (doc map[string]any) {
		const format = `{"id":%d,"name":"Product %[1]d","live":true,"none":null,"sizes":[1.5,2,3,4],"maker":{"id":7,"tags":["a","bc"]}}`
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, format, i), &doc))
		return doc
	})
	agrees(t, "literals", func(i int) map[string]any { return map[string]any{"id": 7, "state": "active", "name": text(30 + i%2)} })
}

func mapsAgree[K comparable, V any](t *testing.T, key func(int) K) {
	t.Helper()
	for _, n := range []int{0, 1, 8, 9, 14, 15, 100, 896, 897, 3000, 7168} {
		agrees(t, fmt.Sprintf("%T of %d", map[K]V{}, n), func(int) map[K]V {
			m := map[K]V{}
			for i := range n {
				m[key(i)] = *new(V)
			}
			return m
		})
	}
}

func TestMapsAgreeWithTheHeap(t *testing.T) {
	mapsAgree[int, struct{}](t, func(i int) int { return i })
	mapsAgree[uint16, int64](t, func(i int) uint16 { return uint16(i) })
	mapsAgree[string, [200]byte](t, func(i int) string { return text(20) + strconv.Itoa(i) })
}

func TestAZoneIsChargedToItsFirstValue(t *testing.T) {
	measure := weighing[[2]time.Time]
	own := time.Unix(0, 0).In(time.FixedZone("", 19800))
	weight := measure([2]time.Time{own, own})
	assert.InDelta(t, 160, weight, 64)
	assert.Equal(t, weight, measure([2]time.Time{own}), "the same value, stored again")
	assert.Zero(t, measure([2]time.Time{own.Add(1)}), "another value")
	for range maxRepeats {
		measure([2]time.Time{own})
	}
	assert.Zero(t, measure([2]time.Time{own}), "a time that many values share")
	assert.Zero(t, measure([2]time.Time{time.Now(), time.Now().UTC()}))

	for i := range 2000 { // a zone may come to lie where a collected one did
		if i%500 == 0 {
			runtime.GC()
		}
		require.Equal(t, weight, measure([2]time.Time{time.Unix(int64(i), 0).In(time.FixedZone("", 19800))}))
	}
}

var global = tree{label: text(1000)}

func TestWhatTheProgramSharesIsFree(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	made := reflect.ArrayOf(77, reflect.TypeFor[tree]())
	for _, v := range []any{nil, 7, "a literal", "!", "~", &global, io.EOF, made, ctx, slog.Default(), &http.Client{}, cancel} {
		assert.Zero(t, weighing[any](v), "%T", v)
	}
	assert.Zero(t, weighing(netip.MustParseAddr("fe80::1%eth0")))
}

func TestUnboxedIsTheWeigher(t *testing.T) {
	node := newTree(nil, 2)
	assert.Equal(t, weighing(node), Unboxed(node))
	assert.Equal(t, weighing(node.children), Unboxed(node.children))
	assert.Equal(t, weighing("abc"), Unboxed("abc"))
	assert.EqualValues(t, 112, Unboxed(make(json.RawMessage, 1, 100)))
	assert.Equal(t, Unboxed(node.label)+Of[string](), weighing[any](node.label))
	assert.Zero(t, Unboxed(nil)+Unboxed(1<<20)+Unboxed((*tree)(nil))+Unboxed(map[int]int(nil)))
}

func TestDepthNeedsNoStack(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(1 << 20))
	const depth = 100_000
	var chain *tree
	var boxes, maps any
	for range depth {
		chain, boxes, maps = &tree{parent: chain}, [2]any{boxes}, map[int]any{0: maps}
	}
	assert.Equal(t, depth*Of[tree](), Unboxed(chain))
	assert.InEpsilon(t, depth*Of[[2]any](), weighing[any](boxes), 0.001)
	assert.Equal(t, depth*weighing[any](map[int]any{0: nil}), weighing[any](maps))
}

// Each of these would take hours if shared parts were read again.
func TestSharedPartsAreReadOnce(t *testing.T) {
	var diamonds *tree
	for range 100 {
		diamonds = &tree{children: []*tree{diamonds, diamonds}}
	}
	assert.Equal(t, 100*(Of[tree]()+Of[[2]*tree]()), Unboxed(diamonds))

	const n = 1 << 19
	words, tails := make([]string, n), make([][]string, n)
	for i := range words {
		tails[i] = words[n-1-i:]
	}
	words[0] = text(64)
	assert.Equal(t, Of[[n]string]()+Of[[n][]string]()+64, Unboxed(tails))
}

type connection struct {
	pending map[int]string
	state   any
}

type connectionError struct {
	conn    *connection
	peer    any
	pending map[int]string
	body    []byte
	cause   error
}

func (*connectionError) Error() string { panic("must not be called") }

func TestAnErrorIsNotFollowedIntoWhatChanges(t *testing.T) {
	conn := &connection{pending: map[int]string{}}
	var writer sync.WaitGroup
	var stop atomic.Bool
	writer.Go(func() {
		for i := 0; !stop.Load(); i++ {
			conn.pending[i%100], conn.state = text(100), i
			runtime.Gosched()
		}
	})
	defer writer.Wait()
	defer stop.Store(true)

	err := &connectionError{conn, conn, conn.pending, make([]byte, 4096), errors.New(text(1024))}
	want := Of[connectionError]() + Of[connection]() + 4096 + Of[string]() + 1024
	for range 1000 {
		require.Equal(t, want, Error(err))
		require.Equal(t, want, Unboxed(struct{ err error }{err}))
		require.Equal(t, Of[connection](), For(reflect.TypeOf(conn)).Shallow(unsafe.Pointer(&conn)))
	}
	assert.Zero(t, Error(nil))
	assert.Greater(t, Error(errors.Join(io.EOF, fmt.Errorf("a: %w", errors.New(text(5000))))), int64(10_000))
}

type product struct {
	id          int
	name, maker string
	photo       []byte
	added       time.Time
}

func allocations[T any](v T) float64 {
	measure := weighing[T]
	return testing.AllocsPerRun(100, func() { measure(v) })
}

func TestWeighingDoesNotAllocate(t *testing.T) {
	skipUnderRace(t)
	p := product{1, text(20), text(3), make([]byte, 100), time.Now()}
	assert.Zero(t, allocations(p.name))
	assert.Zero(t, allocations(p.photo))
	assert.Zero(t, allocations(p))
	assert.Zero(t, allocations(&p))
	assert.Zero(t, allocations[any](p))
	assert.Zero(t, allocations(newTree(nil, 3)))
}

func benchmark[T any](b *testing.B, name string, v T) {
	w := For(reflect.TypeFor[T]())
	b.Run(name, func(b *testing.B) {
		for b.Loop() {
			_, _ = w.Weigh(unsafe.Pointer(&v))
		}
	})
}

func BenchmarkWeigh(b *testing.B) {
	p := product{1, text(20), text(3), make([]byte, 100), time.Now()}
	benchmark(b, "string", p.name)
	benchmark(b, "struct", p)
	benchmark(b, "pointer", &p)
	benchmark(b, "map", map[string]any{"id": 1000, "name": p.name, "tags": []any{p.maker, p.name}})
	for _, depth := range []int{6, 9} {
		benchmark(b, fmt.Sprint("tree of depth ", depth), newTree(nil, depth)) // 1,957 and 986,410 nodes
	}
}

func TestFitFillsTheAllocation(t *testing.T) {
	for n := 1; n < 1000; n++ {
		fit := int64(Fit(n, 64))
		require.Equal(t, Alloc(int64(n)*64, true), Alloc(fit*64, true), n)
		require.Greater(t, Alloc((fit+1)*64, true), Alloc(fit*64, true), n)
	}
}
