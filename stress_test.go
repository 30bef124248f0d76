package defter

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestStress has far more goroutines than cores call every method at once. It checks what holds in
// any order: a value belongs to its key, each that is stored or loaded leaves once, a write is never
// undone, the caps hold, no call fails without cause, and none hangs. The clock is synctest's, so the
// work is the same on a slow machine.
func TestStress(t *testing.T) {
	oversubscribe(t)
	eachSeed(t, func(t *testing.T, seed uint64) {
		const soft, age = 50 * time.Millisecond, time.Second / 4
		for _, cfg := range []Config[int, stressValue]{
			{Policy: Adaptive, MaxBytes: 1 << 20, Shards: 4, LearnCosts: true, SoftTimeout: soft},
			{Policy: Adaptive, MaxWeight: 1500, Shards: 4, RefreshAfter: age, SoftTimeout: soft},
			{Policy: LRU, MaxEntries: 200, Sliding: true, RefreshAfter: age},
			{Policy: LFU, MaxEntries: 200, MaxWeight: 1000, Shards: 16, Jitter: 0.5},
			{Policy: VolatileLRU, MaxEntries: 500, MaxBytes: 1 << 20, Shards: 2, RefreshAfter: age},
			{Policy: VolatileTTL, MaxBytes: 256 << 10},
			{Policy: NoEviction, MaxEntries: Unlimited, SoftTimeout: soft},
		} {
			t.Run(cfg.Policy.String(), func(t *testing.T) {
				bothModes(t, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { runStress(t, cfg, seed) }) })
			})
		}
	})
}

const (
	stressClients    = 500
	stressSharedKeys = 300 // each client also has a key of its own, after these; negative keys do not exist
)

// A stressValue is written once.
type stressValue struct {
	Key    int
	Serial int64
}

type stressRun struct {
	t      *testing.T
	cache  *Cache[int, stressValue]
	cfg    Config[int, stressValue] // with the highest caps
	serial atomic.Int64
	owed   sync.Map // the values that were certainly stored, or that a loader returned
	left   sync.Map // the values that OnRemove has seen
}

func runStress(t *testing.T, cfg Config[int, stressValue], seed uint64) {
	s := &stressRun{t: t}
	cfg.TTL, cfg.NegativeTTL, cfg.ErrorBackoff = time.Second, time.Second, time.Second/4
	cfg.RefreshBefore, cfg.StaleWhileRevalidate, cfg.StaleIfError = time.Second/4, time.Second/4, time.Second/2
	cfg.MaxLoads = 64
	if cfg.MaxBytes != 0 {
		cfg.Size = func(_ int, v stressValue) int64 { return v.Serial % 16 << 9 }
	}
	cfg.OnRemove = func(key int, v stressValue, _ Cause) {
		s.checkOwner(key, v)
		if _, again := s.left.LoadOrStore(v, true); again {
			t.Errorf("%+v left twice", v)
		}
	}
	s.cache, s.cfg = mustNew(t, cfg), cfg
	for key := range 160 {
		s.loadAbsent(-1 - key)
	}
	require.Equal(t, 160, s.cache.Stats().Negatives, "the clients begin with absences in free room")

	together(stressClients, func(id int) {
		random := rand.New(rand.NewPCG(seed, uint64(id)))
		for range scaled(30) {
			s.callShared(random)
			s.callOwn(stressSharedKeys+id, random)
			dawdle(random.IntN(100))
		}
	})
	for stats := s.cache.Stats(); stats.Loading+stats.Queued > 0; stats = s.cache.Stats() {
		pass(time.Second / 4)
	}
	synctest.Wait()
	require.NoError(t, s.cache.checkInvariants())
	require.NoError(t, s.cache.Close())
	for v := range s.owed.Range {
		if _, ok := s.left.Load(v); !ok {
			t.Fatalf("%+v never left", v)
		}
	}
}

// dawdle lets others in, and now and then lets time pass. Sleepers wake in crowds.
func dawdle(dice int) {
	if dice%8 == 0 {
		time.Sleep(250 * time.Millisecond)
	} else {
		runtime.Gosched()
	}
}

func (s *stressRun) newValue(key int) stressValue { return stressValue{key, s.serial.Add(1)} }

func (s *stressRun) checkOwner(key int, v stressValue) {
	if v.Key != key || v.Serial <= 0 {
		s.t.Errorf("key %d has the value %+v", key, v)
	}
}

// checkLoad accepts the failures of the source, and no other.
func (s *stressRun) checkLoad(key int, v stressValue, err error) {
	if err == nil {
		s.checkOwner(key, v)
	} else if !errors.Is(err, ErrNotFound) && !errors.Is(err, errDown) {
		s.t.Errorf("loading key %d: %v", key, err)
	}
}

func (s *stressRun) query(key int) (stressValue, error) {
	v := s.newValue(key)
	dawdle(int(v.Serial))
	return v, [7]error{ErrNotFound, errDown}[v.Serial%7]
}

// answer notes what a loader returns. A value that comes with an error must not reach OnRemove.
func (s *stressRun) answer(v stressValue, err error) (stressValue, error) {
	if err != nil {
		return stressValue{}, err
	}
	s.owed.Store(v, true)
	return v, nil
}

func (s *stressRun) load(_ context.Context, key int) (stressValue, error) {
	return s.answer(s.query(key))
}

func (s *stressRun) loadAbsent(key int) {
	_, err := s.cache.GetOrLoad(s.t.Context(), key, func(context.Context, int) (stressValue, error) { return stressValue{}, ErrNotFound })
	assert.ErrorIs(s.t, err, ErrNotFound)
}

func stressOptions(v stressValue) Options {
	return Options{Tags: []string{fmt.Sprint(v.Key % 16)}, Weight: v.Serial % 3 * 10, RefreshAfter: time.Duration(v.Serial%5) * time.Second / 8}
}

func (s *stressRun) loadTagged(ctx context.Context, key int) (stressValue, Options, error) {
	v, err := s.load(ctx, key)
	opts := stressOptions(stressValue{key, v.Serial})
	if v.Serial%11 == 0 {
		opts.Weight = 1 << 30 // which a cache that weighs refuses
	}
	return v, opts, err
}

func (s *stressRun) loadMany(ctx context.Context, keys []int) (map[int]stressValue, error) {
	values := map[int]stressValue{}
	for _, key := range keys {
		if v, err := s.load(ctx, key); err == nil {
			values[key] = v
		}
	}
	return values, nil
}

func (s *stressRun) save(_ context.Context, _ int, v stressValue) error {
	dawdle(int(v.Serial))
	return nil
}

// callShared makes one call on a key that all clients use.
func (s *stressRun) callShared(random *rand.Rand) {
	c, ctx, key := s.cache, s.t.Context(), random.IntN(1+random.IntN(stressSharedKeys))
	switch random.IntN(15) {
	case 0:
		if v, ok := c.Get(key); ok {
			s.checkOwner(key, v)
		}
	case 1:
		v := s.newValue(key)
		opts := stressOptions(v)
		opts.Sliding, opts.Pinned = v.Serial%2 == 0, key < 10
		assert.NoError(s.t, c.SetWith(key, v, opts))
		s.owed.Store(v, true)
	case 2:
		v, _, err := c.SetIfAbsent(key, s.newValue(key))
		s.checkLoad(key, v, err)
		s.owed.Store(v, true)
	case 3:
		v, err := c.Update(key, func(stressValue, bool) (stressValue, bool) {
			runtime.Gosched()
			return s.newValue(key), true
		})
		s.checkLoad(key, v, err)
		s.owed.Store(v, true)
	case 4:
		c.Touch(key, time.Second/2)
	case 5:
		c.Delete(key)
	case 6:
		v, err := c.GetOrLoad(ctx, key, s.load)
		s.checkLoad(key, v, err)
	case 7:
		e, err := c.GetOrLoadVia(ctx, key, s.loadTagged, s.loadTagged)
		s.checkLoad(key, e.Value, err)
	case 8:
		values, err := c.GetOrLoadMany(ctx, []int{key, key / 2, key / 3}, s.loadMany)
		assert.True(s.t, err == nil || errors.Is(err, errDown), err)
		for key, v := range values {
			s.checkOwner(key, v)
		}
	case 9:
		v, err := c.Refresh(ctx, key, s.load)
		s.checkLoad(key, v, err)
	case 10:
		assert.NoError(s.t, c.WriteThrough(ctx, key, s.newValue(key), s.save))
	case 11:
		v, deleted := c.DeleteIf(key, func(v stressValue) bool {
			runtime.Gosched()
			return v.Serial%2 == 0
		})
		_, left := s.left.Load(v)
		if deleted && (v.Key != key || v.Serial%2 != 0 || !left) {
			s.t.Errorf("DeleteIf of key %d returned %+v; OnRemove has run: %v", key, v, left)
		}
	case 12:
		s.loadImpatiently(key)
	case 13:
		s.loadAbsent(-1 - key)
	default:
		s.callWhole(random)
	}
}

// loadImpatiently may leave in the middle of a load. No other caller may hear of that.
func (s *stressRun) loadImpatiently(key int) {
	deadline := time.Now().Add(100 * time.Millisecond)
	ctx, cancel := context.WithDeadline(s.t.Context(), deadline)
	defer cancel()
	v, err := s.cache.GetOrLoad(ctx, key, func(ctx context.Context, key int) (stressValue, error) {
		v, err := s.query(key)
		return s.answer(v, cmp.Or(ctx.Err(), err))
	})
	if time.Now().Before(deadline) {
		s.checkLoad(key, v, err)
	}
}

// callWhole makes one call on the whole cache.
func (s *stressRun) callWhole(random *rand.Rand) {
	c := s.cache
	switch dice := random.IntN(100); {
	case dice < 1:
		c.Clear()
	case dice < 3:
		c.DeleteFunc(func(key int, _ stressValue) bool { return key%10 == dice })
	case dice < 5:
		assert.NoError(s.t, c.Save(new(bytes.Buffer)))
	case dice < 10:
		for key, v := range c.All() {
			s.checkOwner(key, v)
		}
	case dice < 30:
		c.InvalidateTag(fmt.Sprint(random.IntN(16)))
	case dice < 35 && s.cfg.MaxWeight != 0:
		assert.NoError(s.t, c.SetMaxWeight(s.cfg.MaxWeight/int64(1+dice%2)))
	default:
		stats, cfg := c.Stats(), s.cfg
		if cfg.MaxEntries > 0 && stats.Entries+stats.Negatives > cfg.MaxEntries || cfg.MaxBytes > 0 && stats.Bytes > cfg.MaxBytes || stats.Weight > cfg.MaxWeight {
			s.t.Errorf("over the cap: %+v", stats)
		}
	}
}

// callOwn changes a key that no other client writes, while a load of it may be under way. Afterwards
// the key has that change or nothing.
func (s *stressRun) callOwn(key int, random *rand.Rand) {
	c, ctx, want := s.cache, s.t.Context(), s.newValue(key)
	if random.IntN(2) == 0 {
		s.leaveALoadBehind(key)
	}
	switch random.IntN(3) {
	case 0:
		assert.NoError(s.t, c.Set(key, want))
		s.owed.Store(want, true)
	case 1:
		assert.NoError(s.t, c.WriteThrough(ctx, key, want, s.save))
	default:
		c.Delete(key)
	}
	dawdle(random.IntN(100))
	if got, ok := c.Get(key); ok && got != want {
		s.t.Errorf("key %d is %+v, which is older than its last write", key, got)
	}
}

func (s *stressRun) leaveALoadBehind(key int) {
	ctx, leave := context.WithCancel(s.t.Context())
	defer leave()
	_, _ = s.cache.Refresh(ctx, key, func(ctx context.Context, key int) (stressValue, error) {
		leave()
		return s.load(ctx, key)
	})
}
