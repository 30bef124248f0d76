package linearizability

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

const (
	clients     = 4
	watchedKeys = 3
	rounds      = 4

	// A client alternates bursts of calls on the watched keys with writes to keys of its own. It adds
	// those for half its bursts and deletes them in the rest, so the tables grow, split, shrink and merge.
	bursts         = 60
	callsPerBurst  = 12
	othersPerBurst = 50
)

var policies = map[string]defter.Policy{
	"Adaptive": defter.Adaptive, "LRU": defter.LRU, "LFU": defter.LFU,
	"VolatileLRU": defter.VolatileLRU, "VolatileTTL": defter.VolatileTTL, "NoEviction": defter.NoEviction,
}

func TestWhileTablesResize(t *testing.T) {
	for name, policy := range policies {
		for _, shards := range []int{1, 4} {
			t.Run(fmt.Sprintf("%s/shards=%d", name, shards), func(t *testing.T) {
				check(t, defter.Config[int, int]{Policy: policy, Shards: shards, MaxEntries: 1 << 20}, false)
			})
		}
	}
}

func TestWhileEvicting(t *testing.T) {
	for name, policy := range policies {
		if policy == defter.NoEviction {
			continue
		}
		t.Run(name, func(t *testing.T) {
			check(t, defter.Config[int, int]{Policy: policy, Shards: 2, MaxEntries: 40}, true)
		})
	}
}

func check(t *testing.T, cfg defter.Config[int, int], evicts bool) {
	cfg.TTL, cfg.NegativeTTL = time.Hour, time.Hour
	for round := range uint64(rounds) {
		cache, err := defter.New(cfg)
		require.NoError(t, err)
		// Clear keeps the tables small, so every other round does without it.
		r := &recorder{t: t, cache: cache, clears: round%2 == 1}
		var wg sync.WaitGroup
		for id := range clients {
			wg.Go(func() { r.client(id, rand.New(rand.NewPCG(round, uint64(id)))) })
		}
		wg.Wait()
		require.Equal(t, evicts, cache.Stats().Evictions > 0, "whether anything was evicted")
		require.NoError(t, cache.Close())

		for key, history := range r.histories {
			if porcupine.CheckOperations(model(evicts), history) {
				continue
			}
			_, info := porcupine.CheckOperationsVerbose(model(evicts), history, 0)
			path := filepath.Join(t.ArtifactDir(), "history.html")
			require.NoError(t, porcupine.VisualizePath(model(evicts), info, path))
			t.Fatalf("round %d: the history of key %d is not linearizable; go test -artifacts keeps it as %s", round, key, path)
		}
	}
}

// A recorder calls a cache, and keeps the history of each watched key.
type recorder struct {
	t      *testing.T
	cache  *defter.Cache[int, int]
	clears bool
	clock  atomic.Int64

	mu        sync.Mutex // guards histories
	histories [watchedKeys][]porcupine.Operation
}

func (r *recorder) now() int64 { return r.clock.Add(1) }

// record adds an event that began at start and has just ended.
func (r *recorder) record(key int, start int64, e event) {
	op := porcupine.Operation{Input: e, Call: start, Return: r.now()}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.histories[key] = append(r.histories[key], op)
}

func (r *recorder) client(id int, random *rand.Rand) {
	for burst := range bursts {
		for range callsPerBurst {
			r.call(random.IntN(watchedKeys), random)
		}
		for i := range othersPerBurst {
			key := watchedKeys + id + clients*(burst%(bursts/2)*othersPerBurst+i)
			if burst < bursts/2 {
				assert.NoError(r.t, r.cache.Set(key, key))
			} else {
				r.cache.Delete(key)
			}
		}
	}
}

// call makes one random call. Its start time serves as the value that no other call writes.
func (r *recorder) call(key int, random *rand.Rand) {
	start := r.now()
	value := int(start)
	switch dice := random.IntN(100); {
	case dice < 25:
		saw, _ := r.cache.Get(key)
		r.record(key, start, event{method: get, saw: saw})
	case dice < 35:
		assert.NoError(r.t, r.cache.Set(key, value))
		r.record(key, start, event{method: set, wrote: value})
	case dice < 55:
		r.record(key, start, event{method: remove, found: r.cache.Delete(key)})
	case dice < 65:
		r.update(key, start, random.IntN(4) > 0)
	case dice < 72:
		e := event{method: setIfAbsent, wrote: value}
		actual, loaded, err := r.cache.SetIfAbsent(key, value)
		assert.NoError(r.t, err)
		if loaded {
			e.saw = actual
		}
		r.record(key, start, e)
	case dice < 75 && r.clears:
		r.cache.Clear()
		for key := range watchedKeys {
			r.record(key, start, event{method: clearAll})
		}
	default:
		r.getOrLoad(key, start, random.IntN(4) > 0)
	}
}

func (r *recorder) update(key int, start int64, writes bool) {
	e := event{method: decline, wrote: int(start)}
	if writes {
		e.method = update
	}
	_, err := r.cache.Update(key, func(old int, _ bool) (int, bool) {
		e.saw = old
		runtime.Gosched() // lets other writers in, even on one core
		return e.wrote, writes
	})
	assert.NoError(r.t, err)
	r.record(key, start, e)
}

func (r *recorder) getOrLoad(key int, start int64, exists bool) {
	load := int(start)
	if !exists {
		load = -load
	}
	var loaderReturned int64
	saw, err := r.cache.GetOrLoad(r.t.Context(), key, func(context.Context, int) (int, error) {
		r.record(key, start, event{method: loadBegins, wrote: load})
		runtime.Gosched()
		loaderReturned = r.now()
		if !exists {
			return 0, defter.ErrNotFound
		}
		return load, nil
	})
	if errors.Is(err, defter.ErrNotFound) {
		saw, err = notFound, nil
	}
	assert.NoError(r.t, err)
	if loaderReturned != 0 {
		r.record(key, loaderReturned, event{method: loadEnds, wrote: load})
	}
	r.record(key, start, event{method: getOrLoad, saw: saw})
}
