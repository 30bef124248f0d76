package compat

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	dgraph "github.com/dgraph-io/ristretto/v2"
	"github.com/dgraph-io/ristretto/v2/z"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/compat/ristretto"
)

// ristrettoCache has every method of the original's, as TestRistrettoHasTheWholeAPI checks.
type ristrettoCache[K, V any] interface {
	Get(K) (V, bool)
	GetTTL(K) (time.Duration, bool)
	Set(K, V, int64) bool
	SetWithTTL(K, V, int64, time.Duration) bool
	Del(K)
	Wait()
	IterValues(func(V) bool)
	Clear()
	Close()
	MaxCost() int64
	UpdateMaxCost(int64)
	RemainingCost() int64
}

// settled makes each of the original's writes complete, and its methods fit for pair.call.
type settled[K any] struct{ ristrettoCache[K, int] }

func (s settled[K]) Set(key K, value int, cost int64) bool {
	defer s.Wait()
	return s.ristrettoCache.Set(key, value, cost)
}

func (s settled[K]) SetWithTTL(key K, value int, cost int64, ttl time.Duration) bool {
	defer s.Wait()
	return s.ristrettoCache.SetWithTTL(key, value, cost, ttl)
}

func (s settled[K]) Del(key K) {
	defer s.Wait()
	s.ristrettoCache.Del(key)
}

func (s settled[K]) Values() (values []int) {
	s.IterValues(func(value int) bool {
		values = append(values, value)
		return false
	})
	slices.Sort(values)
	return values
}

func (s settled[K]) VisitsBeforeStop() (visits int) {
	s.IterValues(func(int) bool {
		visits++
		return visits == 2
	})
	return visits
}

func TestRistrettoMatches(t *testing.T) {
	type (
		name  string
		blob  []byte
		small byte
		wide  int64 // since the arguments are told apart by their types
		id    int
	)
	for seed := range 8 {
		ristrettoMatches(t, seed, "", "a", "b", "ab", strings.Repeat("long", 50))
		ristrettoMatches(t, seed, nil, []byte{}, []byte{0}, []byte{0, 0}, []byte(strings.Repeat("long", 50)))
		ristrettoMatches[uint64](t, seed, 0, 1, 2, 1<<32, math.MaxUint64)
		ristrettoMatches[int32](t, seed, 0, 1, -1, math.MinInt32, math.MaxInt32)
		ristrettoMatches[id](t, seed, 0, -1, math.MaxInt)
		ristrettoMatches[wide](t, seed, 0, -1, math.MinInt64)
		ristrettoMatches[uint](t, seed, 0, 1, math.MaxUint)
		ristrettoMatches[uint32](t, seed, 0, 1, math.MaxUint32)
		ristrettoMatches[name](t, seed, "", "a", "b")
		ristrettoMatches(t, seed, blob("a"), blob("b"), blob("c"))
		ristrettoMatches[small](t, seed, 0, 1, 255)
	}
}

// ristrettoMatches gives both sides room for every key, since their policies differ.
func ristrettoMatches[K ristretto.Key](t *testing.T, seed int, keys ...K) {
	// Time moves in strides that leave both sides time to sweep after any deadline.
	const maxCost, stride = 10_000, 40 * time.Second
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, seed)
		p.anyOrder = []string{"Clear", "Close"}
		guarded, hashed := seed&1 != 0, seed&2 != 0
		config := ristretto.Config[K, int]{NumCounters: 100, MaxCost: maxCost, BufferItems: 64, Metrics: true, IgnoreInternalCost: seed&4 != 0}
		if guarded {
			config.ShouldUpdate = func(cur, prev int) bool { return cur%5 >= prev%5 }
		}
		if hashed {
			config.KeyToHash = func(key K) (uint64, uint64) { return z.MemHashString(fmt.Sprint(key)), 7 }
		}
		if seed%3 == 0 && !guarded {
			config.Cost = func(value int) int64 { return int64(value % 100) }
		}
		keyIsRandom := !hashed && !reflect.ValueOf(keys[0]).CanInt() && !reflect.ValueOf(keys[0]).CanUint()
		var clearing atomic.Bool
		hear := func(s *side, event string, item ristretto.Item[int]) {
			if keyIsRandom {
				item.Key = 0
			}
			if clearing.Load() {
				item.Cost, item.Expiration = 0, time.Time{}
			}
			s.hear(event, item.Key, item.Conflict, item.Value, item.Cost, item.Expiration.UTC().String())
		}
		fromOriginal := func(event string) func(*dgraph.Item[int]) {
			return func(i *dgraph.Item[int]) {
				hear(&p.original, event, ristretto.Item[int]{Key: i.Key, Conflict: i.Conflict, Value: i.Value, Cost: i.Cost, Expiration: i.Expiration})
			}
		}
		original := must(dgraph.NewCache(&dgraph.Config[K, int]{
			NumCounters: 100, MaxCost: maxCost, BufferItems: 64, Metrics: true, IgnoreInternalCost: config.IgnoreInternalCost,
			ShouldUpdate: config.ShouldUpdate, KeyToHash: config.KeyToHash, Cost: config.Cost,
			OnEvict: fromOriginal("evict"), OnReject: fromOriginal("reject"),
			OnExit: func(value int) {
				if value != 0 { // which Del makes up
					p.original.hear("exit", value)
				}
			},
		}))
		config.OnEvict = func(i *ristretto.Item[int]) { hear(&p.dropIn, "evict", *i) }
		config.OnReject = func(i *ristretto.Item[int]) { hear(&p.dropIn, "reject", *i) }
		config.OnExit = func(value int) { p.dropIn.hear("exit", value) }
		dropIn := must(ristretto.NewCache(&config))
		defer original.Close()
		defer dropIn.Close()
		p.original.cache, p.dropIn.cache = settled[K]{original}, settled[K]{dropIn}

		var method string
		p.argument = func(param reflect.Type) any {
			switch {
			case param == reflect.TypeFor[K]():
				return pick(p.rng, keys...)
			case param == reflect.TypeFor[int]():
				return 1 + p.rng.IntN(1e6)
			case param == reflect.TypeFor[time.Duration]():
				return pick(p.rng, -1, 0, time.Second, stride+time.Second, 3*stride+time.Second, 1000*time.Hour)
			case method == "UpdateMaxCost":
				return maxCost + p.rng.IntN(maxCost)
			case guarded: // the original charges the cost of a value that is turned down
				return 5
			default:
				return pick(p.rng, 0, 1, 20, 500)
			}
		}
		methods := p.methods("IterValues", "Close")
		for step := range 300 {
			method = pick(p.rng, "Set", "SetWithTTL", "Get", pick(p.rng, methods...), pick(p.rng, methods...))
			if step >= 280 && method == "UpdateMaxCost" || step == 280 {
				method = "Close"
			}
			clearing.Store(method == "Clear" || method == "Close")
			p.call(method)
			clearing.Store(false)
			if p.rng.IntN(10) == 0 {
				p.sleep(stride)
			}
			p.agree("metrics", sharedMetrics(original.Metrics, guarded), sharedMetrics(dropIn.Metrics, guarded))
			p.agree("lives", describe(original.Metrics.LifeExpectancySeconds().Count), describe(dropIn.Metrics.LifeExpectancySeconds().Count))
		}
	})
}

// sharedMetrics calls the methods that count, except for those that docs/migrating.md says differ.
func sharedMetrics(metrics any, guarded bool) (all string) {
	for m := range reflect.TypeFor[*dgraph.Metrics]().Methods() {
		differs := strings.HasPrefix(m.Name, "Gets") || guarded && m.Name == "KeysUpdated"
		if !differs && !slices.Contains([]string{"Clear", "String", "LifeExpectancySeconds"}, m.Name) {
			all += describe(m.Name, reflect.ValueOf(metrics).MethodByName(m.Name).Call(nil)[0].Interface())
		}
	}
	return all
}

func TestRistrettoHasTheWholeAPI(t *testing.T) {
	exported := func(pointer any) (members []string) {
		spelling := strings.NewReplacer("*z.", "*ristretto.")
		for m, method := range reflect.ValueOf(pointer).Methods() {
			members = append(members, m.Name+" "+spelling.Replace(method.Type().String()))
		}
		for f := range reflect.TypeOf(pointer).Elem().Fields() {
			if f.IsExported() {
				members = append(members, f.Name+" "+f.Type.String())
			}
		}
		return members
	}
	require.Subset(t, exported(&ristretto.Cache[[]byte, int]{}), exported(&dgraph.Cache[[]byte, int]{}))
	require.Equal(t, exported(&dgraph.Config[[]byte, int]{}), exported(&ristretto.Config[[]byte, int]{}))
	require.Equal(t, exported(&dgraph.Item[int]{}), exported(&ristretto.Item[int]{}))
	require.Equal(t, exported(&dgraph.Metrics{}), exported(&ristretto.Metrics{}))
	require.Equal(t, exported(&z.HistogramData{}), exported(&ristretto.HistogramData{}))
	require.Equal(t, reflect.TypeFor[*dgraph.Cache[int, int]]().NumMethod(), reflect.TypeFor[ristrettoCache[int, int]]().NumMethod())
}

// The two Key constraints have the same types.
func _[K dgraph.Key]()    { var _ ristretto.Cache[K, int] }
func _[K ristretto.Key]() { var _ dgraph.Cache[K, int] }

func TestRistrettoConstructorsMatch(t *testing.T) {
	for i := range int64(27) {
		counters, cost, items := i%3-1, i/3%3-1, i/9-1
		original, want := dgraph.NewCache(&dgraph.Config[int, int]{NumCounters: counters, MaxCost: cost, BufferItems: items})
		dropIn, got := ristretto.NewCache(&ristretto.Config[int, int]{NumCounters: counters, MaxCost: cost, BufferItems: items})
		require.Equal(t, describe(want, original == nil), describe(got, dropIn == nil))
		original.Close()
		dropIn.Close()
	}
}

func TestNilRistrettosMatch(t *testing.T) {
	for _, sides := range [][2]any{
		{(*dgraph.Cache[int, int])(nil), (*ristretto.Cache[int, int])(nil)},
		{(*dgraph.Metrics)(nil), (*ristretto.Metrics)(nil)},
	} {
		p := newPair(t, 0)
		p.original.cache, p.dropIn.cache = sides[0], sides[1]
		p.argument = func(reflect.Type) any { return nil }
		for _, method := range p.methods("LifeExpectancySeconds") {
			p.call(method)
		}
	}
	require.Nil(t, (*ristretto.Metrics)(nil).LifeExpectancySeconds())
	require.Equal(t, new(dgraph.Metrics).String(), new(ristretto.Metrics).String())
}

// ristrettos returns both sides with a cap of 10, and the values that each has passed to OnExit.
func ristrettos(t *testing.T, hash func(int) (uint64, uint64)) (original *dgraph.Cache[int, int], dropIn *ristretto.Cache[int, int], exits *[2][]int) {
	exits = new([2][]int)
	original = must(dgraph.NewCache(&dgraph.Config[int, int]{
		NumCounters: 100, MaxCost: 10, BufferItems: 1, Metrics: true, IgnoreInternalCost: true, KeyToHash: hash,
		OnExit: func(value int) { exits[0] = append(exits[0], value) },
	}))
	dropIn = must(ristretto.NewCache(&ristretto.Config[int, int]{
		NumCounters: 100, MaxCost: 10, BufferItems: 1, Metrics: true, IgnoreInternalCost: true, KeyToHash: hash,
		OnExit: func(value int) { exits[1] = append(exits[1], value) },
	}))
	t.Cleanup(original.Close)
	t.Cleanup(dropIn.Close)
	return original, dropIn, exits
}

func TestRistrettoHistogramsMatch(t *testing.T) {
	original, dropIn, _ := ristrettos(t, nil)
	want, got := original.Metrics.LifeExpectancySeconds(), dropIn.Metrics.LifeExpectancySeconds()
	rng := rand.New(rand.NewPCG(1, 0))
	for range 200 {
		share := rng.Float64()
		require.Equal(t, ristretto.HistogramData(*want), *got.Copy())
		require.Equal(t, describe(want.Mean(), want.Percentile(share)), describe(got.Mean(), got.Percentile(share)))
		value := int64(1)<<rng.IntN(19) - rng.Int64N(2)
		want.Update(value)
		got.Update(value)
	}
}

// These show both sides of differences that docs/migrating.md lists.

func TestOnlyTheOriginalMakesUpValuesForOnExit(t *testing.T) {
	original, dropIn, exits := ristrettos(t, nil)
	for _, c := range []settled[int]{{original}, {dropIn}} {
		require.True(t, c.Set(1, 1, 1))
		require.True(t, c.Set(2, 2, 11))
		c.Del(1)
		c.Del(3)
	}
	require.Equal(t, [2][]int{{2, 1, 0, 0, 0}, {2, 1}}, *exits)
}

func TestOnlyTheOriginalConfusesKeysWithOneHash(t *testing.T) {
	original, dropIn, _ := ristrettos(t, func(int) (uint64, uint64) { return 1, 0 })
	settled[int]{original}.Set(1, 1, 1)
	dropIn.Set(1, 1, 1)
	require.Equal(t, describe(1, true), describe(original.Get(2)))
	require.Equal(t, describe(0, false), describe(dropIn.Get(2)))
}

func TestOnlyTheOriginalExceedsMaxCost(t *testing.T) {
	original, dropIn, _ := ristrettos(t, nil)
	for _, c := range []settled[int]{{original}, {dropIn}} {
		c.Set(1, 1, 1)
		c.Set(1, 2, 11)
	}
	require.EqualValues(t, -1, original.RemainingCost())
	require.EqualValues(t, 10, dropIn.RemainingCost())
}
