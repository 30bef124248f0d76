package linearizability

import (
	"flag"
	"math/rand/v2"
	"path/filepath"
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

var (
	seedFlag = flag.Uint64("seed", 1, "the seed of the first round")
	soakFlag = flag.Duration("soak", 0, "go on with fresh seeds for this long, in each test")
)

var policies = []defter.Policy{defter.Adaptive, defter.LRU, defter.LFU, defter.VolatileLRU, defter.VolatileTTL, defter.NoEviction}

func TestWhileTablesResize(t *testing.T) {
	eachRound(t, func(seed uint64) {
		for _, policy := range policies {
			check(t, defter.Config[int, int]{Policy: policy, Shards: 1, MaxEntries: 1 << 20}, seed, false)
			check(t, defter.Config[int, int]{Policy: policy, Shards: 4, MaxBytes: 1 << 30, Sliding: true}, seed, false)
		}
	})
}

func TestWhileEvicting(t *testing.T) {
	eachRound(t, func(seed uint64) {
		for _, policy := range policies {
			if policy != defter.NoEviction {
				check(t, defter.Config[int, int]{Policy: policy, Shards: 2, MaxEntries: 40}, seed, true)
			}
		}
	})
}

// eachRound runs a few rounds, or under -soak as many as there is time for. A seed fixes what each
// client calls, but not how the clients interleave.
func eachRound(t *testing.T, round func(seed uint64)) {
	for i := range uint64(rounds) {
		round(*seedFlag + i)
	}
	for began := time.Now(); time.Since(began) < *soakFlag && !t.Failed(); {
		round(rand.Uint64())
	}
}

func check(t *testing.T, cfg defter.Config[int, int], seed uint64, evicts bool) {
	defer func() {
		if t.Failed() {
			t.Fatalf("with %v and %d shards; to repeat, pass -seed %d", cfg.Policy, cfg.Shards, seed)
		}
	}()
	cfg.TTL, cfg.NegativeTTL = time.Hour, time.Hour
	cfg.InlineLoads = seed/2%2 == 1 // four rounds try it with and without Clear
	cache, err := defter.New(cfg)
	require.NoError(t, err)
	// Clear keeps the tables small, so every other round does without it.
	r := &recorder{t: t, cache: cache, clears: seed%2 == 1}
	var wg sync.WaitGroup
	for id := range clients {
		wg.Go(func() { r.client(id, rand.New(rand.NewPCG(seed, uint64(id)))) })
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
		t.Fatalf("the history of key %d is not linearizable; go test -artifacts keeps it as %s", key, path)
	}
}

// A recorder calls a cache, and keeps the history of each watched key.
type recorder struct {
	t      *testing.T
	cache  *defter.Cache[int, int]
	clears bool
	clock  atomic.Int64

	restoring sync.Mutex // the model knows of one Restore at a time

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

// recordAll is record for a call on the whole cache.
func (r *recorder) recordAll(start int64, e event) {
	for key := range watchedKeys {
		r.record(key, start, e)
	}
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
