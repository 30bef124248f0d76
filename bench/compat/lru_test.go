package compat

import (
	"math"
	"reflect"
	"strconv"
	"testing"
	"time"

	hashicorp "github.com/hashicorp/golang-lru/v2"
	hashicorpexpirable "github.com/hashicorp/golang-lru/v2/expirable"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/compat/lru"
	"github.com/defter/defter/compat/lru/expirable"
)

// lruPair draws float64 keys, values of type any, and sizes.
func lruPair(t *testing.T, seed int, oddKeys ...float64) *pair {
	p := newPair(t, seed)
	p.anyOrder = []string{"Purge"}
	keys := append([]float64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, oddKeys...)
	p.argument = func(param reflect.Type) any {
		switch param.Kind() {
		case reflect.Float64:
			return pick(p.rng, keys...)
		case reflect.Int:
			return pick(p.rng, -2, 0, 1, 2, 3, 5, 8, 8, 10, 10, 100, math.MaxInt)
		default:
			return pick[any](p.rng, nil, p.rng.Int(), strconv.Itoa(p.rng.Int()))
		}
	}
	return p
}

// step mostly adds and reads, so that caches fill and their order matters.
func (p *pair) step(methods []string) {
	p.call(pick(p.rng, "Add", "Add", "Get", pick(p.rng, methods...)))
	p.call("Keys")
}

// reenter is a callback that reads its cache, and sometimes writes to it.
func reenter(s *side) func(float64, any) {
	return func(key float64, value any) {
		c := s.cache.(interface {
			Add(float64, any) bool
			Keys() []float64
		})
		s.hear(key, value, c.Keys())
		if _, isInt := value.(int); isInt && !s.anyOrder.Load() {
			s.hear(c.Add(key+1, "from the callback"))
		}
	}
}

func TestLRUMatches(t *testing.T) {
	run := func(p *pair, withCallback bool, except ...string) {
		var original, dropIn func(float64, any)
		if withCallback {
			original, dropIn = reenter(&p.original), reenter(&p.dropIn)
		}
		size := 1 + p.rng.IntN(10)
		p.original.cache = must(hashicorp.NewWithEvict(size, original))
		p.dropIn.cache = must(lru.NewWithEvict(size, dropIn))
		requireSameMethods(p.t, p.original.cache, p.dropIn.cache)
		methods := p.methods(except...)
		for range 600 {
			p.step(methods)
		}
	}
	for seed := range 20 {
		run(lruPair(t, seed), seed%4 != 0)
		// The original never forgets a NaN, and shows the leak through Purge and Values.
		run(lruPair(t, seed, math.NaN(), math.NaN()), seed%4 != 0, "Purge", "Values")
	}
}

func TestLRUConstructorsMatch(t *testing.T) {
	require.Equal(t, hashicorp.DefaultEvictedBufferSize, lru.DefaultEvictedBufferSize)
	for _, size := range []int{math.MinInt, -1, 0, 1, math.MaxInt} {
		_, want := hashicorp.New[string, int](size)
		_, got := lru.New[string, int](size)
		require.Equal(t, describe(want), describe(got), "size %d", size)
	}
}

func TestExpirableMatches(t *testing.T) {
	// Within a hundredth of the TTL after a deadline, either side may or may not have swept. Time
	// moves in strides that never end there.
	const ttl, stride = time.Second, 70 * time.Millisecond
	run := func(p *pair, ttl time.Duration, except ...string) {
		size := pick(p.rng, -1, 0, 1, 4, 8)
		// The original calls back under its lock, so these cannot reenter.
		p.original.cache = hashicorpexpirable.NewLRU(size, func(k float64, v any) { p.original.hear(k, v) }, ttl)
		p.dropIn.cache = expirable.NewLRU(size, func(k float64, v any) { p.dropIn.hear(k, v) }, ttl)
		requireSameMethods(p.t, p.original.cache, p.dropIn.cache)
		methods := p.methods(except...)
		for range 500 {
			p.step(methods)
			if p.rng.IntN(4) == 0 {
				p.sleep(pick[time.Duration](p.rng, 1, 1, 2, 5, 14, 15) * stride)
			}
		}
	}
	for seed := range 12 {
		inBubble(t, func(t *testing.T) {
			run(lruPair(t, seed), []time.Duration{ttl, ttl, ttl, 0, -1, math.MaxInt64}[seed%6])
			run(lruPair(t, seed, math.NaN()), 0, "Purge", "Values")
		})
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
