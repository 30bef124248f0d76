package bloom_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/bloom"
)

// exact returns a filter whose false positives are too rare for a test to meet.
func exact[K bloom.Key](t *testing.T, keys ...K) *bloom.Filter[K] {
	t.Helper()
	f, err := bloom.New[K](100, 1e-9)
	require.NoError(t, err)
	for _, key := range keys {
		f.Add(key)
	}
	return f
}

// admitted returns those of the keys 0 to 9 that f lets through.
func admitted(f *bloom.Filter[int]) (keys []int) {
	for key := range 10 {
		if f.MayContain(key) {
			keys = append(keys, key)
		}
	}
	return keys
}

func checkKeyType[K bloom.Key](t *testing.T, present, absent K) {
	t.Run(fmt.Sprintf("%T", present), func(t *testing.T) {
		f := exact(t, present)
		assert.True(t, f.MayContain(present))
		assert.False(t, f.MayContain(absent))
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			f.Add(present)
			f.MayContain(absent)
		}))
	})
}

func TestKeyTypes(t *testing.T) {
	type (
		sku string
		id  int64
	)
	checkKeyType(t, "", "\x00")
	checkKeyType[sku](t, "çay", "cay")
	checkKeyType(t, 1000, -1000)
	checkKeyType[int8](t, -128, 127)
	checkKeyType[id](t, 1<<40, 1<<41)
	checkKeyType[uint16](t, 256, 0)
	checkKeyType[uint64](t, math.MaxUint64, math.MaxInt64)
}

func TestBadSizes(t *testing.T) {
	for _, tc := range []struct {
		count int
		rate  float64
		want  string
	}{
		{0, 0.01, "count is 0"},
		{-1, 0.01, "count is -1"},
		{10, 0, "rate is 0"},
		{10, 1, "rate is 1"},
		{10, -0.5, "rate is -0.5"},
		{10, math.NaN(), "rate is NaN"},
		{10, math.Inf(1), "rate is +Inf"},
		{10, math.SmallestNonzeroFloat64, "too low"},
		{1_000_000, 1e-15, "too low"},
		{math.MaxInt, 1e-6, "4 GiB"},
	} {
		_, err := bloom.New[int](tc.count, tc.rate)
		assert.ErrorContains(t, err, tc.want)
	}
}

// falsePositives fills a filter with count keys, and returns the share of other keys it admits.
// It asks often enough to expect 200 of them, so a share of 1.5 times the rate is not chance.
func falsePositives[K bloom.Key](t *testing.T, count int, rate float64, key func(int) K) float64 {
	f, err := bloom.New[K](count, rate)
	require.NoError(t, err)
	for i := range count {
		f.Add(key(i))
	}
	for i := range count {
		if !f.MayContain(key(i)) {
			require.Failf(t, "false negative", "key %v", key(i))
		}
	}
	return shareAdmitted(f, count, max(10_000, int(200/rate)), key)
}

func shareAdmitted[K bloom.Key](f *bloom.Filter[K], from, queries int, key func(int) K) float64 {
	passed := 0
	for i := range queries {
		if f.MayContain(key(from + i)) {
			passed++
		}
	}
	return float64(passed) / float64(queries)
}

func intKey(i int) int       { return i }
func stringKey(i int) string { return "user:" + strconv.Itoa(i) }

func TestFalsePositiveRate(t *testing.T) {
	for _, count := range []int{1, 10, 1000, 200_000} {
		for _, rate := range []float64{0.6, 0.35, 0.1, 0.01, 0.001, 0.0001} {
			got := []float64{falsePositives(t, count, rate, intKey)}
			if rate >= 0.001 { // making millions of strings is slow
				got = append(got, falsePositives(t, count, rate, stringKey))
			}
			for _, share := range got {
				t.Logf("count %d, rate %g: %.2f times", count, rate, share/rate)
				assert.LessOrEqual(t, share, 1.5*rate, "count %d, rate %g", count, rate)
				if count == 200_000 {
					assert.Greater(t, share, rate/1.5, "rate %g: the filter is larger than it need be", rate)
				}
			}
		}
	}
}

func TestEverySmallFilterMeetsItsRate(t *testing.T) {
	for count := 1; count <= 100; count++ {
		share := falsePositives(t, count, 0.01, func(i int) int { return count<<20 + i })
		assert.LessOrEqual(t, share, 0.015, "count %d", count)
	}
}

func TestRebuildForgetsAndResizes(t *testing.T) {
	f, err := bloom.New[int](10, 0.01)
	require.NoError(t, err)
	const count = 10_000
	for i := range count {
		f.Add(count + i)
	}
	require.NoError(t, f.Rebuild(count, func(add func(int)) error {
		for i := range count {
			add(i)
		}
		return nil
	}))
	assert.Equal(t, 1.0, shareAdmitted(f, 0, count, intKey))
	assert.Less(t, shareAdmitted(f, count, count, intKey), 0.015)
}

func TestKeyAddedDuringRebuild(t *testing.T) {
	f := exact(t, 1, 2)
	require.NoError(t, f.Rebuild(100, func(add func(int)) error {
		f.Add(3)
		assert.Equal(t, []int{1, 2, 3}, admitted(f), "while the scan runs")
		add(1)
		return nil
	}))
	assert.Equal(t, []int{1, 3}, admitted(f))
}

func TestFailedRebuildKeepsTheOldContents(t *testing.T) {
	f := exact(t, 1)
	errScan := errors.New("connection lost")

	assert.ErrorIs(t, f.Rebuild(100, func(add func(int)) error {
		add(9)
		f.Add(2)
		return errScan
	}), errScan)
	assert.Panics(t, func() { _ = f.Rebuild(100, func(func(int)) error { panic("scan") }) })
	assert.ErrorContains(t, f.Rebuild(0, func(func(int)) error { return nil }), "count is 0")
	assert.ErrorContains(t, f.Rebuild(100, nil), "scan is nil")
	assert.Equal(t, []int{1, 2}, admitted(f))

	require.NoError(t, f.Rebuild(100, func(func(int)) error { return nil }))
	assert.Empty(t, admitted(f))
}

func TestAdmitsAllUntilFilled(t *testing.T) {
	errScan := errors.New("connection lost")
	for name, fail := range map[string]func(f *bloom.Filter[int]){
		"error":     func(f *bloom.Filter[int]) { _ = f.Rebuild(100, func(func(int)) error { return errScan }) },
		"bad count": func(f *bloom.Filter[int]) { _ = f.Rebuild(0, func(func(int)) error { return nil }) },
		"panic": func(f *bloom.Filter[int]) {
			assert.Panics(t, func() { _ = f.Rebuild(100, func(func(int)) error { panic("scan") }) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := exact[int](t)
			assert.Len(t, admitted(f), 10, "when new")
			fail(f)
			f.Add(1)
			assert.Len(t, admitted(f), 10, "a new key does not fill it")
			require.NoError(t, f.Rebuild(100, func(add func(int)) error {
				add(2)
				f.Add(3)
				assert.Len(t, admitted(f), 10, "while the scan runs")
				return nil
			}))
			fail(f)
			assert.Equal(t, []int{2, 3}, admitted(f))
		})
	}
}

func TestOverlappingRebuilds(t *testing.T) {
	// Rebuild 1 begins and finds key 1, then rebuild 2 begins and finds key 2.
	// Key 5 is added before either ends, and key 6 between their ends.
	for _, tc := range []struct {
		name  string
		ends  [2]int
		fails int
		want  []int
	}{
		{"in order", [2]int{1, 2}, 0, []int{2, 5, 6}},
		{"the later ends first", [2]int{2, 1}, 0, []int{2, 5, 6}},
		{"the earlier fails first", [2]int{1, 2}, 1, []int{2, 5, 6}},
		{"the earlier fails last", [2]int{2, 1}, 1, []int{2, 5, 6}},
		{"the later fails first", [2]int{2, 1}, 2, []int{1, 5, 6}},
		{"the later fails last", [2]int{1, 2}, 2, []int{1, 5, 6}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := exact(t, 0)
				end := map[int]chan struct{}{1: make(chan struct{}), 2: make(chan struct{})}
				for id := 1; id <= 2; id++ {
					go func() {
						err := f.Rebuild(100, func(add func(int)) error {
							add(id)
							<-end[id]
							if id == tc.fails {
								return errors.New("connection lost")
							}
							return nil
						})
						assert.Equal(t, id == tc.fails, err != nil)
					}()
					synctest.Wait()
				}
				for i, id := range tc.ends {
					f.Add(5 + i)
					close(end[id])
					synctest.Wait()
				}
				assert.Equal(t, tc.want, admitted(f))
			})
		})
	}
}

func TestNoKeyIsRefusedWhileRebuildsRace(t *testing.T) {
	const writers, each = 4, 1000
	f, err := bloom.New[int](writers*each, 1e-6)
	require.NoError(t, err)

	var committed [writers]atomic.Int64 // how many of each writer's keys the source has
	var stop atomic.Bool
	var rebuilding, writing sync.WaitGroup
	for range 2 {
		rebuilding.Go(func() {
			for !stop.Load() {
				assert.NoError(t, f.Rebuild(writers*each, func(add func(int)) error {
					for w := range writers {
						for i := range int(committed[w].Load()) {
							add(w*each + i)
						}
						runtime.Gosched()
					}
					return nil
				}))
			}
		})
	}
	for w := range writers {
		writing.Go(func() {
			for i := range each {
				committed[w].Add(1)
				f.Add(w*each + i)
				runtime.Gosched()
				for j := max(0, i-20); j <= i; j++ {
					if !f.MayContain(w*each + j) {
						assert.Failf(t, "refused", "key %d", w*each+j)
						return
					}
				}
			}
		})
	}
	writing.Wait()
	stop.Store(true)
	rebuilding.Wait()
	assert.Equal(t, 1.0, shareAdmitted(f, 0, writers*each, intKey))
}

func BenchmarkMayContain(b *testing.B) {
	const count = 1_000_000
	f, err := bloom.New[int](count, 0.01)
	require.NoError(b, err)
	for i := range count {
		f.Add(i)
	}
	for name, from := range map[string]int{"present": 0, "absent": count} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				f.MayContain(from + i%count)
			}
		})
	}
}

// Each iteration asks a full filter for one absent key, so set their number: -benchtime 10000000x.
func BenchmarkFalsePositives(b *testing.B) {
	for _, rate := range []float64{0.1, 0.01, 0.001, 0.0001} {
		b.Run(fmt.Sprint("int/", rate), func(b *testing.B) { reportFalsePositives(b, rate, intKey) })
		b.Run(fmt.Sprint("string/", rate), func(b *testing.B) { reportFalsePositives(b, rate, stringKey) })
	}
}

func reportFalsePositives[K bloom.Key](b *testing.B, rate float64, key func(int) K) {
	const count = 1_000_000
	f, err := bloom.New[K](count, rate)
	require.NoError(b, err)
	for i := range count {
		f.Add(key(i))
	}
	passed := 0
	for i := count; b.Loop(); i++ {
		if f.MayContain(key(i)) {
			passed++
		}
	}
	b.ReportMetric(100*float64(passed)/float64(b.N), "%passed")
}
