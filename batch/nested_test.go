package batch

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

const queryTime = 20 * time.Millisecond

func newCache(t *testing.T, cfg defter.Config[int, int]) *defter.Cache[int, int] {
	t.Helper()
	cfg.MaxEntries, cfg.NegativeTTL = defter.Unlimited, time.Hour
	cache, err := defter.New(cfg)
	require.NoError(t, err)
	return cache
}

// A front puts a Batcher to use, and returns the way to ask it for a key.
type front func(t *testing.T, b *Batcher[int, int]) defter.Loader[int, int]

func cached(cfg defter.Config[int, int]) front {
	return func(t *testing.T, b *Batcher[int, int]) defter.Loader[int, int] {
		cache := newCache(t, cfg)
		return func(ctx context.Context, key int) (int, error) { return cache.GetOrLoad(ctx, key, b.Load) }
	}
}

func eachFront(t *testing.T, test func(t *testing.T, f front)) {
	for name, f := range map[string]front{
		"no cache":    func(_ *testing.T, b *Batcher[int, int]) defter.Loader[int, int] { return b.Load },
		"a cache":     cached(defter.Config[int, int]{}),
		"InlineLoads": cached(defter.Config[int, int]{InlineLoads: true}),
		"MaxLoads":    cached(defter.Config[int, int]{MaxLoads: 20}),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, f)
				time.Sleep(time.Minute) // lets queries end that have lost their callers
			})
		})
	}
}

// twoTables returns a way to load rows whose value is the length of the chain of rows that they need. Even
// and odd keys each have a Batcher. A row needs no other if needs returns a negative key.
func twoTables(t *testing.T, f front, cfg Config, needs func(key int) int) defter.Loader[int, int] {
	var tables [2]defter.Loader[int, int]
	get := func(ctx context.Context, key int) (int, error) { return tables[key%2](ctx, key) }
	for i := range tables {
		tables[i] = f(t, mustNew(t, func(ctx context.Context, keys []int) (map[int]int, error) {
			time.Sleep(queryTime)
			replies := make([]reply, len(keys))
			together(len(keys), func(i int) {
				if other := needs(keys[i]); other >= 0 {
					replies[i].value, replies[i].err = get(ctx, other)
				}
			})
			rows := map[int]int{}
			var failure error
			for i, r := range replies {
				if r.err == nil {
					rows[keys[i]] = r.value + 1
				} else {
					failure = r.err
				}
			}
			return rows, failure
		}, cfg))
	}
	return get
}

func TestTwoBatchersThatUseEachOtherKeepUp(t *testing.T) {
	const leaves = 10_001 // and up
	eachFront(t, func(t *testing.T, f front) {
		get := twoTables(t, f, Config{}, func(key int) int {
			if key >= leaves {
				return -1
			}
			return key + leaves
		})
		together(400, func(i int) {
			time.Sleep(time.Duration(i) * time.Millisecond)
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			value, err := get(ctx, i)
			assert.Equal(t, reply{2, nil}, reply{value, err})
		})
	})
}

func TestKeysThatMergeMakeNoCycle(t *testing.T) {
	const post, author, otherAuthor, anyAuthor = 2, 7, 9, 11
	eachFront(t, func(t *testing.T, f front) {
		var getPost, getAuthor defter.Loader[int, int]
		getAuthor = f(t, mustNew(t, func(ctx context.Context, keys []int) (rows map[int]int, err error) {
			time.Sleep(queryTime)
			rows = map[int]int{}
			for _, key := range keys {
				rows[key] = key
				if key == otherAuthor {
					rows[key], err = getPost(ctx, post)
				}
				if err != nil {
					return nil, err
				}
			}
			return rows, nil
		}, Config{}))
		posts := newCache(t, defter.Config[int, int]{})
		getPost = func(ctx context.Context, key int) (int, error) {
			return posts.GetOrLoad(ctx, key, func(ctx context.Context, _ int) (int, error) { return getAuthor(ctx, author) })
		}

		ask(t.Context(), getAuthor, anyAuthor) // so that the next two merge
		first, second := ask(t.Context(), getPost, post), ask(t.Context(), getAuthor, otherAuthor)
		assert.Equal(t, []reply{{author, nil}, {author, nil}}, []reply{<-first, <-second})
	})
}

// Each row needs an earlier one, which other callers are often loading, in the same batch or a later one.
func TestRowsThatNeedRowsAllLoad(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			eachFront(t, func(t *testing.T, f front) {
				random := rand.New(rand.NewPCG(seed, 0))
				needs, depths := make([]int, 60), make([]int, 60)
				for key := range needs {
					needs[key], depths[key] = random.IntN(key+2)-2, 1
					if needs[key] >= 0 {
						depths[key] += depths[needs[key]]
					}
				}
				cfg := Config{MaxKeys: []int{1, 4, 500}[seed%3], MaxCalls: []int{1, 2, 8, 8}[seed%4]}
				get, order := twoTables(t, f, cfg, func(key int) int { return needs[key] }), random.Perm(len(needs))
				together(len(order), func(i int) {
					time.Sleep(time.Duration(i) * time.Millisecond)
					value, err := get(t.Context(), order[i])
					assert.Equal(t, reply{depths[order[i]], nil}, reply{value, err})
				})
			})
		})
	}
}

func TestARingOfRowsIsACycle(t *testing.T) {
	for _, step := range []int{1, 2} { // through both Batchers, and through one
		for length := 1; length <= 4; length++ {
			eachFront(t, func(t *testing.T, f front) {
				get, began := twoTables(t, f, Config{}, func(key int) int { return (key + step) % (length * step) }), time.Now()
				together(length, func(i int) {
					_, err := get(t.Context(), i*step)
					assert.ErrorIs(t, err, defter.ErrLoadCycle)
				})
				assert.Less(t, time.Since(began), time.Second)
			})
		}
	}
}

func TestALoaderThatAsksTheCacheForItsOwnCallersKeyFindsACycle(t *testing.T) {
	behindACache(t, func(t *testing.T, s *service) {
		calls, began := 0, time.Now()
		s.batcher = mustNew(t, func(ctx context.Context, _ []int) (map[int]int, error) {
			calls++
			_, err := s.get(ctx, 2)
			return nil, err
		}, Config{})
		_, err := s.cache.GetOrLoadMany(t.Context(), []int{1, 2}, s.batcher.LoadMany)
		assert.ErrorIs(t, err, defter.ErrLoadCycle)
		assert.Equal(t, 1, calls)
		assert.Zero(t, time.Since(began))
	})
}

func TestMaxCallsHoldsForAnotherBatchersLoader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{delay: queryTime}
		inner := mustNew(t, db.load, Config{MaxKeys: 2, MaxCalls: 3})
		outer := mustNew(t, inner.LoadMany, Config{MaxKeys: 10})
		together(2, func(i int) {
			values, err := []*Batcher[int, int]{inner, outer}[i].LoadMany(t.Context(), upTo(100))
			assert.NoError(t, err)
			assert.Len(t, values, 100)
		})
		assert.Equal(t, 3, db.peak)
	})
}

func TestALoadersOwnBatchesGoOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, asked := &database{delay: queryTime}, new(atomic.Bool)
		var b *Batcher[int, int]
		b = mustNew(t, func(ctx context.Context, keys []int) (map[int]int, error) {
			if asked.CompareAndSwap(false, true) {
				return b.LoadMany(ctx, upTo(100))
			}
			return db.load(ctx, keys)
		}, Config{MaxKeys: 2})
		assert.Equal(t, reply{7, nil}, <-ask(t.Context(), b.Load, 7))
		assert.Equal(t, 1, db.peak)
	})
}
