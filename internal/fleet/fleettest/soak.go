package fleettest

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
)

// Soak has eight instances read and write while faults come and go, for some rounds. After each, they
// must all agree with the database within the limit. The tier has its default timeouts.
func Soak(f *Fleet, rounds int, limit time.Duration) {
	f.Config.Timeout, f.Config.Lease, f.Config.MaxPending = 0, 0, 8
	for range 8 {
		f.Join()
	}
	s := soak{Fleet: f}
	for round := range uint64(rounds) {
		ctx, stop := context.WithCancel(bg)
		var workers sync.WaitGroup
		for i, in := range f.Members {
			for j, work := range []func(*Instance, *rand.Rand){s.read, s.read, s.write} {
				workers.Go(func() {
					for rng := rand.New(rand.NewPCG(round, uint64(3*i+j))); fleet.Sleep(ctx, 2*time.Millisecond); {
						work(in, rng)
					}
				})
			}
		}
		s.breakThings(rand.New(rand.NewPCG(round, 0)))
		stop()
		// Writes end with faults still in place, so that no later write hides a lost one.
		workers.Wait()
		for _, in := range f.Members {
			in.Wire.Set(None)
		}
		s.converge(limit)
	}
}

const soakKeys = 32

type soak struct {
	*Fleet
	version atomic.Int64
	rows    [soakKeys]sync.Mutex // a Set must reach the tier in the order of its row's writes
}

func (s *soak) slowLoad(ctx context.Context, key string) (string, defter.Options, error) {
	defer time.Sleep(rand.N(5 * time.Millisecond))
	return s.DB.Load(ctx, key)
}

func (s *soak) read(in *Instance, rng *rand.Rand) {
	keys := []string{strconv.Itoa(rng.IntN(soakKeys)), strconv.Itoa(rng.IntN(soakKeys))}
	if rng.IntN(4) > 0 {
		assert.NotContains(s, in.GetWith(keys[0], s.slowLoad), "error")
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

func (s *soak) write(in *Instance, rng *rand.Rand) {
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
	s.DB.Put(key, value)
	if name == "Set" {
		defer s.rows[row].Unlock()
	} else {
		s.rows[row].Unlock()
	}
	if err := Writes[name](bg, in, key); !errors.Is(err, s.Config.ErrPending) {
		assert.NoError(s, err)
	}
}

func (s *soak) breakThings(rng *rand.Rand) {
	const steps = 12
	faults := []Fault{Cut, Stall, Deaf, None}
	restartAt := rng.IntN(steps)
	for step := range steps {
		restart := step == restartAt && s.Backend.CanRestart()
		if restart {
			s.Backend.Kill()
		}
		// Cutting an instance off also kills it as the holder of its leases.
		s.Members[rng.IntN(len(s.Members))].Wire.Set(faults[step%len(faults)])
		time.Sleep(100 * time.Millisecond)
		if restart {
			s.Backend.Restart()
		}
	}
}

// converge requires that within the limit every instance answers as the database does, and goes on doing so.
// It counts time in naps, which grow longer when the machine is too busy to run the fleet either.
func (s *soak) converge(limit time.Duration) {
	const nap = 2 * time.Millisecond
	began := time.Now()
	for naps := time.Duration(0); slices.ContainsFunc(s.Members, s.behind); naps += nap {
		require.Less(s, naps, limit, "an instance is still degraded or stale")
		time.Sleep(nap)
	}
	s.Logf("agreed after %v; %d writes and %d queries so far", time.Since(began).Round(time.Millisecond), s.version.Load(), s.DB.Queries.Load())
	s.Settle()
	for row := range soakKeys {
		key := strconv.Itoa(row)
		for _, in := range s.Members {
			require.Equal(s, s.DB.Row(key), in.Get(key))
		}
		s.Members[0].Local.Delete(key)
		require.Equal(s, s.DB.Row(key), s.Members[0].Get(key), "from the server")
	}
}

func (s *soak) behind(in *Instance) bool {
	for key, value := range in.Local.All() {
		if value != s.DB.Row(key) {
			return true
		}
	}
	return in.Stats().Degraded
}
