package batch

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// A service is a cache, a Batcher and a database.
type service struct {
	cache   *defter.Cache[int, int]
	batcher *Batcher[int, int]
	db      *database
}

func (s *service) get(ctx context.Context, key int) (int, error) {
	return s.cache.GetOrLoad(ctx, key, s.batcher.Load)
}

// behindACache runs the test in a bubble, for each way in which a cache can run its loaders.
func behindACache(t *testing.T, test func(t *testing.T, s *service)) {
	for name, cfg := range map[string]defter.Config[int, int]{
		"default":     {},
		"InlineLoads": {InlineLoads: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg.MaxEntries, cfg.TTL, cfg.RefreshBefore, cfg.NegativeTTL = defter.Unlimited, time.Hour, time.Minute, time.Minute
				cache, err := defter.New(cfg)
				require.NoError(t, err)
				db := &database{delay: 5 * time.Millisecond}
				test(t, &service{cache, mustNew(t, db.load, Config{}), db})
				time.Sleep(time.Second) // lets queries end that have lost their callers
			})
		})
	}
}

func TestGetsAndRefreshesMerge(t *testing.T) {
	behindACache(t, func(t *testing.T, s *service) {
		getAll := func(version int) {
			together(200, func(key int) {
				value, err := s.get(t.Context(), key)
				assert.Equal(t, reply{key + version, nil}, reply{value, err})
			})
		}
		getAll(0)
		assert.LessOrEqual(t, len(s.db.queries), 3)

		s.db.queries = nil
		s.db.write()
		time.Sleep(time.Hour - time.Second)
		getAll(0) // hits, each of which starts a refresh
		time.Sleep(time.Second / 2)
		synctest.Wait()
		assert.NotEmpty(t, s.db.queries)
		assert.LessOrEqual(t, len(s.db.queries), 3)
		getAll(1)
	})
}

func TestManyKeysAreSplit(t *testing.T) {
	behindACache(t, func(t *testing.T, s *service) {
		values, err := s.cache.GetOrLoadMany(t.Context(), append(upTo(39_999), -1), s.batcher.LoadMany)
		require.NoError(t, err)
		assert.Len(t, values, 39_999)
		assert.Equal(t, 8, s.db.peak)
		for _, keys := range s.db.queries {
			assert.Len(t, keys, 500)
		}
		_, err = s.get(t.Context(), -1)
		assert.ErrorIs(t, err, defter.ErrNotFound)
		assert.Len(t, s.db.queries, 80, "the absence is remembered")
	})
}

func TestL2ALaterCallerGetsALaterQuery(t *testing.T) {
	behindACache(t, func(t *testing.T, s *service) {
		before := ask(t.Context(), s.get, 10)
		s.db.write()
		s.cache.Delete(10)
		after := ask(t.Context(), s.get, 10)
		assert.Equal(t, reply{10, nil}, <-before)
		assert.Equal(t, reply{11, nil}, <-after)
		assert.Equal(t, reply{11, nil}, <-ask(t.Context(), s.get, 10))
	})
}

func TestACallerWhoLeavesFailsNoOther(t *testing.T) {
	behindACache(t, func(t *testing.T, s *service) {
		leaving, leave := context.WithCancel(t.Context())
		alone := ask(leaving, s.get, 1)
		sameKey := ask(t.Context(), s.get, 1)
		opener := ask(leaving, s.get, 2)
		sameBatch := ask(t.Context(), s.get, 3)
		leave()
		assert.ErrorIs(t, (<-alone).err, context.Canceled)
		assert.ErrorIs(t, (<-opener).err, context.Canceled)
		assert.Equal(t, reply{1, nil}, <-sameKey)
		assert.Equal(t, reply{3, nil}, <-sameBatch)
	})
}

func TestALoaderMayLoadOtherKeysThroughTheCache(t *testing.T) {
	behindACache(t, func(t *testing.T, s *service) {
		s.batcher = mustNew(t, func(ctx context.Context, keys []int) (map[int]int, error) {
			if keys[0] < 1000 {
				together(len(keys), func(i int) {
					_, err := s.get(ctx, keys[i]+1000)
					assert.NoError(t, err)
				})
			}
			return s.db.load(ctx, keys)
		}, Config{MaxCalls: 1})
		values, err := s.cache.GetOrLoadMany(t.Context(), upTo(100), s.batcher.LoadMany)
		require.NoError(t, err)
		assert.Len(t, values, 100)
		assert.Equal(t, 200, s.cache.Len())
		assert.LessOrEqual(t, len(s.db.queries), 4, "the loader's own loads merge too")
	})
}

func TestAnErrorOfSeveralKeysMakesNoneAbsent(t *testing.T) {
	errNoRows := errors.New("no rows")
	for name, fail := range map[string]func() error{
		"not found":              func() error { return defter.ErrNotFound },
		"no rows":                func() error { return errNoRows },
		"panicked: defter: not ": func() error { panic(defter.ErrNotFound) },
	} {
		synctest.Test(t, func(t *testing.T) {
			cache := newCache(t, defter.Config[int, int]{NotFound: func(err error) bool { return errors.Is(err, errNoRows) }})
			b := mustNew(t, func(_ context.Context, keys []int) (map[int]int, error) {
				time.Sleep(queryTime)
				if keys[0] == 0 {
					return map[int]int{0: 0}, nil
				}
				return nil, fail()
			}, Config{})
			one := func(ctx context.Context, key int) (int, error) { return cache.GetOrLoad(ctx, key, b.Load) }
			many := func(ctx context.Context, key int) (int, error) {
				_, err := cache.GetOrLoadMany(ctx, []int{key}, b.LoadMany)
				return 0, err
			}
			ask(t.Context(), one, 0) // so that the next two merge
			first, second := ask(t.Context(), one, 1), ask(t.Context(), many, 2)
			assert.ErrorContains(t, (<-first).err, name)
			assert.ErrorContains(t, (<-second).err, name)
			assert.Zero(t, cache.Stats().Negatives)

			_, err := one(t.Context(), 3)
			assert.ErrorIs(t, err, defter.ErrNotFound)
			_, panicked := errors.AsType[*defter.PanicError](err)
			assert.Equal(t, !panicked, cache.Stats().Negatives == 1, "of one key, it is an answer")
		})
	}
}
