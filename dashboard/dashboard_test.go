package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

type fixture struct {
	*Dashboard
	t     testing.TB
	cache *defter.Cache[string, string]
}

func newFixture(t testing.TB, cfg Config[string]) fixture {
	t.Helper()
	cache, err := defter.New(defter.Config[string, string]{MaxEntries: 100, MaxBytes: 64 << 20})
	require.NoError(t, err)
	d, err := New(cache, cfg)
	require.NoError(t, err)
	t.Cleanup(d.Close)
	return fixture{d, t, cache}
}

func wholeKey(key string) string { return key }

func request(h http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func (f fixture) json() string { return request(f, http.MethodGet, "/?format=json").Body.String() }

func (f fixture) fetch() (r report) {
	require.NoError(f.t, json.Unmarshal([]byte(f.json()), &r))
	return r
}

func (f fixture) load(key string, took time.Duration, result func() (string, error)) {
	_, _ = f.cache.GetOrLoad(f.t.Context(), key, func(context.Context, string) (string, error) {
		time.Sleep(took)
		return result()
	})
}

func succeed() (string, error) { return "secret value", nil }

// pass lets fake time go by, and what it triggers finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestSamplesCoverOneIntervalEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config[string]{})
		for i := range 110 {
			f.load(fmt.Sprint(i), time.Millisecond, succeed)
		}
		f.load("slow", 390*time.Millisecond, succeed)
		pass(500 * time.Millisecond)
		f.cache.Get("slow")
		require.NoError(t, f.cache.SetMaxEntries(200))
		pass(time.Second)

		r := f.fetch()
		assert.Equal(t, f.cache.Stats(), r.Stats)
		require.Len(t, r.Samples, 2)
		busy, calm := r.Samples[0], r.Samples[1]
		assert.EqualValues(t, 111, busy.Stats.Misses)
		assert.EqualValues(t, 11, busy.Stats.Evictions)
		assert.InEpsilon(t, time.Millisecond, busy.LoadP99, 0.05)
		assert.Equal(t, 390*time.Millisecond, busy.LoadMax)
		assert.Equal(t, 100, busy.MaxEntries)

		assert.Equal(t, defter.Stats{Hits: 1, Entries: 100, Bytes: r.Stats.Bytes}, calm.Stats)
		assert.Zero(t, calm.LoadP50)
		assert.Equal(t, time.Second, calm.Span)
		assert.Equal(t, 200, calm.MaxEntries)
		assert.EqualValues(t, 64<<20, calm.MaxBytes)
	})
}

func TestEveryCounterOfStatsIsReducedToItsSpan(t *testing.T) {
	var s defter.Stats
	for field, value := range reflect.ValueOf(&s).Elem().Fields() {
		value.Set(reflect.ValueOf(7).Convert(field.Type))
	}
	assert.Equal(t, defter.Stats{Entries: 7, Negatives: 7, Bytes: 7, Weight: 7, Loading: 7, Queued: 7, OldestLoad: 7}, since(s, s))
}

// The JSON's names are public, and a field renamed in Go would otherwise go unnoticed.
func TestJSONNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config[string]{Name: "n", ShowKeys: true, Group: wholeKey})
		assert.Contains(t, f.json(), `"Samples":[],"SlowLoads":[],"Misses":{"Total":0,"Exact":true,"Groups":[]}`)
		f.load("k", time.Second/2, succeed)
		pass(time.Second / 2)
		shape := regexp.MustCompile(`"Stats":\{[^}]*\}`).ReplaceAllString(f.json(), `"Stats":0`)
		shape = regexp.MustCompile(`:("[^"]*"|\d+|true)|"`).ReplaceAllString(shape, "")
		assert.Equal(t, "{Name,Interval,Time,Stats,MaxEntries,MaxBytes,"+
			"Recent:{Time,Stats,MaxEntries,MaxBytes,Span},"+
			"Samples:[{Time,Stats,MaxEntries,MaxBytes,Span,LoadP50,LoadP99,LoadMax}],"+
			"SlowLoads:[{Time,Took,Outcome,KeyCount,Keys:[k]}],"+
			"Misses:{Total,Exact,Groups:[{Name,Misses}]},ListSpan,StuckAfter,NoForecast}\n", shape)
	})
}

func TestTheListsForget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config[string]{ShowKeys: true, Group: func(key string) string { return key[:3] }})
		for i := range 15 {
			f.load(fmt.Sprint("old", i), time.Duration(100+i)*time.Millisecond, succeed)
		}
		pass(4 * time.Minute)
		f.load("new", time.Millisecond, succeed)
		pass(0)

		r := f.fetch()
		require.Len(t, r.SlowLoads, listed)
		for i, load := range r.SlowLoads {
			assert.Equal(t, []string{fmt.Sprint("old", 14-i)}, load.Keys)
		}
		assert.Equal(t, &misses{16, true, []group{{"old", 15}, {"new", 1}}}, r.Misses)

		pass(2 * time.Minute)
		r = f.fetch()
		assert.Len(t, r.Samples, maxSamples)
		assert.Equal(t, 271*time.Second, r.ListSpan.Truncate(time.Second))
		require.Len(t, r.SlowLoads, 1)
		assert.Equal(t, []string{"new"}, r.SlowLoads[0].Keys)
		assert.Equal(t, &misses{1, true, []group{{"new", 1}}}, r.Misses)
	})
}

func TestNeverValuesAndKeysOnlyWhenAsked(t *testing.T) {
	for _, showKeys := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, Config[string]{ShowKeys: showKeys})
			for i, err := range []error{nil, errors.New("x"), defter.ErrNotFound, context.DeadlineExceeded} {
				f.load(fmt.Sprint("private key ", i), time.Duration(10-i), func() (string, error) {
					if err != nil {
						return "", fmt.Errorf("private key holds secret value: %w", err)
					}
					return succeed()
				})
			}
			f.load("private key 4", 1, func() (string, error) { panic("private key holds secret value") })
			pass(time.Second)

			var outcomes []string
			for _, load := range f.fetch().SlowLoads {
				outcomes = append(outcomes, load.Outcome)
			}
			assert.Equal(t, []string{"ok", "error", "not found", "timeout", "panic"}, outcomes)
			served := f.json() + request(f, http.MethodGet, "/").Body.String()
			assert.NotContains(t, served, "secret")
			assert.Equal(t, showKeys, strings.Contains(served, "private"))
		})
	}
}

func TestABulkLoadShowsAFewKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config[string]{ShowKeys: true})
		_, err := f.cache.GetOrLoadMany(t.Context(), strings.Fields("a b c d e"),
			func(context.Context, []string) (map[string]string, error) { return nil, nil })
		require.NoError(t, err)
		pass(0)
		loads := f.fetch().SlowLoads
		require.Len(t, loads, 1)
		assert.Equal(t, 5, loads[0].KeyCount)
		assert.Len(t, loads[0].Keys, keysPerLoad)
	})
}

func TestMemoryIsBounded(t *testing.T) {
	liveHeap := func() int64 {
		runtime.GC()
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		before := liveHeap()
		f := newFixture(t, Config[string]{ShowKeys: true, Group: func(key string) string { return key[:maxTextBytes] }})
		padding := strings.Repeat("\x00", 8<<10)
		for second := range 3 * maxSamples {
			for i := range 4 { // nearly fills each period's tally
				key := fmt.Sprint(second, i, padding)
				f.cache.Get(key)
				f.load(key, time.Second/4, func() (string, error) { return "", errors.New(key) })
			}
		}
		pass(0)
		assert.Less(t, liveHeap()-before, int64(1<<20))
		assert.Len(t, f.fetch().Samples, maxSamples)
	})
}

func TestHitsDoNoWork(t *testing.T) {
	f := newFixture(t, Config[string]{Group: func(string) string { panic("Group ran on a hit") }})
	require.NoError(t, f.cache.Set("k", "v"))
	f.recorder.mu.Lock()
	defer f.recorder.mu.Unlock()
	assert.Zero(t, testing.AllocsPerRun(100, func() { f.cache.Get("k") }))
}

// synctest.Test fails if a goroutine outlives it.
func TestCloseStopsEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config[string]{Group: wholeKey})
		pass(time.Second)
		f.Close()
		f.Close()
		f.load("k", time.Second, succeed)
		pass(time.Minute)

		r := f.report()
		assert.Len(t, r.Samples, 1)
		assert.Empty(t, r.SlowLoads)
		assert.Zero(t, r.Misses.Total)
		assert.Equal(t, http.StatusServiceUnavailable, request(f, http.MethodGet, "/").Code)
		assert.Equal(t, 1, f.cache.Len(), "the cache stays open")
	})
}

func TestADroppedDashboardStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, err := defter.New(defter.Config[int, int]{MaxEntries: 10})
		require.NoError(t, err)
		var grouped atomic.Int64
		_, err = New(cache, Config[int]{Group: func(int) string { grouped.Add(1); return "" }})
		require.NoError(t, err)
		cache.Get(1)
		runtime.GC()
		pass(time.Second)
		cache.Get(1)
		assert.EqualValues(t, 1, grouped.Load())
	})
}

func TestConcurrentUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config[string]{ShowKeys: true, Group: wholeKey, Interval: minInterval})
		var wg sync.WaitGroup
		for worker := range 4 {
			wg.Go(func() {
				for i := range 50 {
					f.load(fmt.Sprint(worker, i), minInterval, succeed)
					f.json()
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 200, f.fetch().Misses.Total)
	})
}

func TestServesUnderAnyPrefix(t *testing.T) {
	f := newFixture(t, Config[string]{})
	mux := http.NewServeMux()
	mux.Handle("/exact", f)
	mux.Handle("/deep/tree/", f)
	mux.Handle("/stripped", http.StripPrefix("/stripped", f))
	for _, path := range []string{"/exact", "/deep/tree/", "/stripped"} {
		assert.Contains(t, request(mux, http.MethodGet, path).Body.String(), "<!doctype html>")
		data := request(mux, http.MethodGet, path+"?format=json")
		assert.Equal(t, "application/json", data.Header().Get("Content-Type"))
		assert.True(t, json.Valid(data.Body.Bytes()))
	}
}

func TestStatusCodes(t *testing.T) {
	f := newFixture(t, Config[string]{})
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		w := request(f, method, "/")
		assert.Equal(t, http.StatusMethodNotAllowed, w.Code)
		assert.Equal(t, "GET, HEAD", w.Header().Get("Allow"))
	}
	assert.Equal(t, http.StatusOK, request(f, http.MethodHead, "/").Code)
	assert.Equal(t, http.StatusBadRequest, request(f, http.MethodGet, "/?format=xml").Code)
}

func TestContentSecurityPolicy(t *testing.T) {
	f := newFixture(t, Config[string]{})
	w := request(f, http.MethodGet, "/")
	csp := w.Header().Get("Content-Security-Policy")
	assert.Contains(t, csp, "default-src 'none'")
	assert.NotContains(t, csp, "unsafe")
	nonce := regexp.MustCompile(`script-src 'nonce-(\w{20,})';`).FindStringSubmatch(csp)
	require.NotNil(t, nonce, csp)
	assert.Equal(t, 2, strings.Count(w.Body.String(), nonce[1]))
	assert.NotEqual(t, csp, request(f, http.MethodGet, "/").Header().Get("Content-Security-Policy"))
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	_, err := New[string, string](nil, Config[string]{})
	require.ErrorContains(t, err, "cache is nil")
	_, err = New((*defter.Cache[int, int])(nil), Config[int]{})
	require.ErrorContains(t, err, "cache is nil")
	for _, interval := range []time.Duration{-time.Second, 5} {
		_, err = New(newFixture(t, Config[string]{}).cache, Config[string]{Interval: interval})
		assert.ErrorContains(t, err, "Interval")
	}
}

func BenchmarkGet(b *testing.B) {
	for _, key := range []string{"hit", "miss"} {
		for _, watched := range []bool{false, true} {
			b.Run(fmt.Sprintf("%s/dashboard=%t", key, watched), func(b *testing.B) {
				f := newFixture(b, Config[string]{Group: wholeKey})
				if !watched {
					f.Close()
				}
				require.NoError(b, f.cache.Set("hit", "v"))
				b.ResetTimer()
				b.RunParallel(func(pb *testing.PB) {
					for pb.Next() {
						f.cache.Get(key)
					}
				})
			})
		}
	}
}
