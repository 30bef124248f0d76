package compat

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// side is an original or its drop-in, with what its callback has heard since the last comparison.
type side struct {
	cache any
	mu    sync.Mutex // guards heard, since sweeps call back on their own goroutines
	heard []string
	// anyOrder is set during a step whose callbacks come in no set order. They must not write then.
	anyOrder atomic.Bool
}

func (s *side) hear(event ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = append(s.heard, describe(event...))
}

// describe tells apart what == would not (types, -0, nil and empty), and equates NaNs.
func describe(values ...any) string {
	var b strings.Builder
	for _, v := range values {
		if err, ok := v.(error); ok {
			v = "error: " + err.Error()
		}
		fmt.Fprintf(&b, "%T(%#[1]v) ", v)
	}
	return b.String()
}

// pair sends the same calls to both sides. It finds the methods by reflection on the original, so
// none can be forgotten.
type pair struct {
	t                *testing.T
	rng              *rand.Rand
	original, dropIn side
	argument         func(reflect.Type) any // a random argument of that type
	anyOrder         []string               // methods whose callbacks come in no set order
	history          []string
}

func newPair(t *testing.T, seed int) *pair {
	return &pair{t: t, rng: rand.New(rand.NewPCG(uint64(seed), 0))}
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// methods lists the original's methods, bar some.
func (p *pair) methods(except ...string) []string {
	var names []string
	for m := range reflect.TypeOf(p.original.cache).Methods() {
		if !slices.Contains(except, m.Name) {
			names = append(names, m.Name)
		}
	}
	return names
}

// call calls a method on both sides with the same random arguments.
func (p *pair) call(method string) {
	signature := reflect.ValueOf(p.original.cache).MethodByName(method).Type()
	var args []reflect.Value
	step := method + " "
	for param := range signature.Ins() {
		arg := reflect.New(param).Elem()
		if v := p.argument(param); v != nil {
			arg.Set(reflect.ValueOf(v).Convert(param))
		}
		args = append(args, arg)
		step += describe(arg.Interface())
	}
	anyOrder := slices.Contains(p.anyOrder, method)
	on := func(s *side) (results string) {
		s.anyOrder.Store(anyOrder)
		for _, result := range reflect.ValueOf(s.cache).MethodByName(method).Call(args) {
			results += describe(result.Interface())
		}
		return results
	}
	p.history = append(p.history, step)
	p.agree("results", on(&p.original), on(&p.dropIn))
	p.compareCallbacks()
}

// sleep lets both sides' timers run. It needs a synctest bubble.
func (p *pair) sleep(d time.Duration) {
	p.history = append(p.history, "sleep "+d.String())
	p.original.anyOrder.Store(true)
	p.dropIn.anyOrder.Store(true)
	time.Sleep(d)
	synctest.Wait()
	p.compareCallbacks()
}

func (p *pair) compareCallbacks() {
	heard := func(s *side) string {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.anyOrder.Load() {
			slices.Sort(s.heard)
		}
		all := strings.Join(s.heard, "\n")
		s.heard = nil
		return all
	}
	p.agree("callbacks", heard(&p.original), heard(&p.dropIn))
}

func (p *pair) agree(what, original, dropIn string) {
	if original != dropIn {
		recent := p.history[max(len(p.history)-30, 0):]
		require.Equal(p.t, original, dropIn, "%s differ after\n%s", what, strings.Join(recent, "\n"))
	}
}

// inBubble is synctest.Test for the originals, whose sweeping goroutines cannot be stopped. synctest
// reports those as a deadlock once the test has finished.
func inBubble(t *testing.T, test func(*testing.T)) {
	defer func() {
		if r := recover(); r != nil {
			require.Contains(t, fmt.Sprint(r), "main bubble goroutine has exited")
		}
	}()
	synctest.Test(t, test)
}

func requireSameMethods(t *testing.T, original, dropIn any) {
	for m := range reflect.TypeOf(original).Methods() {
		got := reflect.ValueOf(dropIn).MethodByName(m.Name)
		require.True(t, got.IsValid(), "%s is missing", m.Name)
		want := reflect.ValueOf(original).Method(m.Index)
		require.Equal(t, want.Type().String(), got.Type().String(), m.Name)
	}
}
