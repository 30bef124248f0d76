package heapsize

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// agrees checks the measure of values against the heap that they really take.
func agrees[T any](t *testing.T, build func() T) {
	t.Helper()
	measure, err := Measurer[T]()
	require.NoError(t, err)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	Alloc(100, false) // builds the table of classes
	values := make([]T, 1000)
	before := heap()
	for i := range values {
		values[i] = build()
	}
	assert.InEpsilon(t, heap()-before, measure(&values[0])*int64(len(values)), 0.03, "%T", values[0])
	runtime.KeepAlive(values)
}

func TestMeasurerAgreesWithTheHeap(t *testing.T) {
	type line struct {
		name  string
		price *[40]float64
	}
	type order struct {
		when  time.Time
		lines []line
		notes [2]string
	}
	agrees(t, func() string { return strings.Repeat("x", 1025) })
	agrees(t, func() []byte { return make([]byte, 1, 33_000) })
	agrees(t, func() []*int { return make([]*int, 128) }) // its header tips it into the next class
	agrees(t, func() *order {
		lines := append(make([]line, 0, 9), line{strings.Repeat("x", 300), new([40]float64)}, line{})
		return &order{time.Now(), lines, [2]string{1: strings.Repeat("y", 700)}}
	})
}

func TestMeasurerRefusesWhatItCannotKnow(t *testing.T) {
	type node struct{ Next []node }
	_, err := Measurer[node]()
	assert.ErrorContains(t, err, "recursive")
	_, err = Measurer[struct{ m map[int]int }]()
	assert.ErrorContains(t, err, "map")
	_, err = Measurer[[]any]()
	assert.ErrorContains(t, err, "interface")
	_, err = Measurer[*func()]()
	assert.ErrorContains(t, err, "func")
	_, err = Measurer[[1]chan int]()
	assert.ErrorContains(t, err, "chan")
}

func TestFitFillsTheAllocation(t *testing.T) {
	for n := 1; n < 1000; n++ {
		fit := int64(Fit(n, 64))
		require.Equal(t, Alloc(int64(n)*64, true), Alloc(fit*64, true), n)
		require.Greater(t, Alloc((fit+1)*64, true), Alloc(fit*64, true), n)
	}
}
