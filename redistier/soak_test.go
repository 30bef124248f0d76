package redistier

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier/internal/redistest"
)

var soakRounds = flag.Int("soak", 1, "rounds of the soak test")

// In each round eight instances read and write while faults come and go. The tier and the client have
// their default timeouts.
func TestSoak(t *testing.T) {
	d := common
	if d == nil {
		d = deploy(t, "single")
	}
	f := fleetOn(t, d)
	f.cfg = Config{Namespace: f.cfg.Namespace, TTL: time.Hour, MaxPending: 8}
	f.tune = func(*redis.UniversalOptions) {}
	for range 8 {
		f.join()
	}
	s := soak{fleet: f}
	for round := range uint64(*soakRounds) {
		ctx, stop := context.WithCancel(bg)
		var workers sync.WaitGroup
		for i, in := range f.members {
			for j, work := range []func(*instance, *rand.Rand){s.read, s.read, s.write} {
				workers.Go(func() {
					for rng := rand.New(rand.NewPCG(round, uint64(3*i+j))); sleep(ctx, 2*time.Millisecond); {
						work(in, rng)
					}
				})
			}
		}
		s.breakThings(rand.New(rand.NewPCG(round, 0)))
		stop()
		// Writes end with faults still in place, so that no later write hides a lost one.
		workers.Wait()
		for _, in := range f.members {
			in.wire.Set(redistest.None)
		}
		s.converge()
	}
}

const soakKeys = 32

type soak struct {
	*fleet
	version atomic.Int64
	rows    [soakKeys]sync.Mutex // a Set must reach the tier in the order of its row's writes
}

func (s *soak) slowLoad(ctx context.Context, key string) (string, defter.Options, error) {
	defer time.Sleep(rand.N(5 * time.Millisecond))
	return s.db.load(ctx, key)
}

func (s *soak) read(in *instance, rng *rand.Rand) {
	keys := []string{strconv.Itoa(rng.IntN(soakKeys)), strconv.Itoa(rng.IntN(soakKeys))}
	if rng.IntN(4) > 0 {
		assert.NotContains(s, in.getWith(keys[0], s.slowLoad), "error")
		return
	}
	_, err := in.GetOrLoadManyWith(bg, keys, func(ctx context.Context, keys []string) (map[string]defter.Loaded[string], error) {
		rows := make(map[string]defter.Loaded[string])
		for _, key := range keys {
			value, opts, err := s.slowLoad(ctx, key)
			rows[key] = defter.Loaded[string]{Value: value, Options: opts, Err: err}
		}
		return rows, nil
	})
	assert.NoError(s, err)
}

func (s *soak) write(in *instance, rng *rand.Rand) {
	time.Sleep(time.Duration(rng.IntN(30)) * time.Millisecond)
	row := rng.IntN(soakKeys)
	key, value := strconv.Itoa(row), strconv.FormatInt(s.version.Add(1), 10)
	name := []string{"Delete", "Set", "InvalidateTag"}[rng.IntN(3)]
	if rng.IntN(200) == 0 {
		name = "Clear"
	}
	if name != "Set" && rng.IntN(5) == 0 {
		value = "" // the row is deleted
	}

	s.rows[row].Lock()
	s.db.put(key, value)
	if name == "Set" {
		defer s.rows[row].Unlock()
	} else {
		s.rows[row].Unlock()
	}
	if err := writes[name](bg, in, key); !errors.Is(err, ErrPending) {
		assert.NoError(s, err)
	}
}

func (s *soak) breakThings(rng *rand.Rand) {
	const steps = 12
	faults := []redistest.Fault{redistest.Cut, redistest.Stall, redistest.Deaf, redistest.None}
	restartAt := rng.IntN(steps)
	for step := range steps {
		restart := step == restartAt && s.Replica == nil
		if restart {
			s.Primaries[0].Kill()
		}
		// Cutting an instance off also kills it as the holder of its leases.
		s.members[rng.IntN(len(s.members))].wire.Set(faults[step%len(faults)])
		time.Sleep(100 * time.Millisecond)
		if restart {
			assert.NoError(s, s.Primaries[0].Start())
		}
	}
}

// converge requires that within 2 s every instance answers as the database does, and goes on doing so.
// It counts time in naps, which grow longer when the machine is too busy to run the fleet either.
func (s *soak) converge() {
	const nap = 2 * time.Millisecond
	limit := 2 * time.Second
	if *program == "" {
		limit = time.Minute // miniredis builds a Lua interpreter for each script, and would be what is timed
	}
	began := time.Now()
	for naps := time.Duration(0); slices.ContainsFunc(s.members, s.behind); naps += nap {
		require.Less(s, naps, limit, "an instance is still degraded or stale")
		time.Sleep(nap)
	}
	s.Logf("agreed after %v; %d writes and %d queries so far", time.Since(began).Round(time.Millisecond), s.version.Load(), s.db.queries.Load())
	s.settle()
	for row := range soakKeys {
		key := strconv.Itoa(row)
		for _, in := range s.members {
			require.Equal(s, s.db.row(key), in.get(key))
		}
		s.members[0].local.Delete(key)
		require.Equal(s, s.db.row(key), s.members[0].get(key), "from Redis")
	}
}

func (s *soak) behind(in *instance) bool {
	for key, value := range in.local.All() {
		if value != s.db.row(key) {
			return true
		}
	}
	return in.Stats().Degraded
}
