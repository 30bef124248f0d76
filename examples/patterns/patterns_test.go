package patterns

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/bloom"
)

const (
	rows    = 1000
	latency = 10 * time.Millisecond
)

var (
	tea, dearTea = product{"tea", 450}, product{"tea", 480}
	errDown      = errors.New("database is down")
)

// fakeDB starts with tea in every row. A query reads at once, and its reply takes latency.
type fakeDB struct {
	mu            sync.Mutex // guards the fields below
	rows          map[int64]product
	queries       int
	running, peak int
	err           error
}

func (db *fakeDB) Products(_ context.Context, ids []int64) (map[int64]product, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	found := map[int64]product{}
	for _, id := range ids {
		if p, ok := db.rows[id]; ok {
			found[id] = p
		}
	}
	db.queries++
	db.running++
	db.peak = max(db.peak, db.running)
	db.mu.Unlock()
	time.Sleep(latency)
	db.mu.Lock()
	db.running--
	return found, db.err
}

func (db *fakeDB) Product(ctx context.Context, id int64) (product, error) {
	found, err := db.Products(ctx, []int64{id})
	if err == nil && len(found) == 0 {
		err = sql.ErrNoRows
	}
	return found[id], err
}

func (db *fakeDB) Save(_ context.Context, id int64, p product) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rows[id] = p
	return nil
}

func (db *fakeDB) EachID(_ context.Context, yield func(int64)) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	for id := range db.rows {
		yield(id)
	}
	return nil
}

func (db *fakeDB) count() int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.queries
}

// run calls test in a bubble, with a new cache and database.
func run(t *testing.T, newCache func() (*products, error), test func(*testing.T, *products, *fakeDB)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cache, err := newCache()
		require.NoError(t, err)
		db := &fakeDB{rows: map[int64]product{}}
		for id := range int64(rows) {
			db.rows[id] = tea
		}
		test(t, cache, db)
		time.Sleep(time.Second) // lets background loads end
	})
}

func expect(t *testing.T, cache *products, db *fakeDB, id int64, want product) {
	t.Helper()
	got, err := getProduct(t.Context(), cache, db, id)
	assert.NoError(t, err)
	assert.Equal(t, want, got)
}

func inParallel(n int64, fn func(i int64)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { fn(i) })
	}
	wg.Wait()
}

func TestStampede(t *testing.T) {
	run(t, newProducts, func(t *testing.T, cache *products, db *fakeDB) {
		inParallel(1000, func(int64) { expect(t, cache, db, 1, tea) })
		assert.Equal(t, 1, db.count())
	})
}

func TestMissesShareTheirQueries(t *testing.T) {
	run(t, newProducts, func(t *testing.T, cache *products, db *fakeDB) {
		get, err := batched(cache, db)
		require.NoError(t, err)
		inParallel(200, func(id int64) {
			got, err := get(t.Context(), id)
			assert.NoError(t, err)
			assert.Equal(t, tea, got)
		})
		assert.LessOrEqual(t, db.count(), 3)
	})
}

func TestARefusedTokenIsReplacedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := newCache[string](t)
		require.NoError(t, cache.Set("mail", "revoked"))
		issue := func(context.Context, string) (string, error) {
			time.Sleep(latency)
			return "valid", nil
		}
		inParallel(50, func(i int64) {
			assert.NoError(t, withToken(t.Context(), cache, "mail", issue, func(token string) error {
				time.Sleep(time.Duration(1+i) * time.Millisecond)
				return map[string]error{"revoked": errUnauthorized}[token]
			}))
		})
		assert.EqualValues(t, 1, cache.Stats().Loads)
	})
}

func TestARefusedTokenIsNotServedStale(t *testing.T) {
	for name, cfg := range map[string]defter.Config[string, string]{
		"StaleWhileRevalidate": {StaleWhileRevalidate: time.Hour},
		"SoftTimeout":          {StaleIfError: time.Hour, SoftTimeout: latency / 10},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg.MaxEntries, cfg.TTL = 10, time.Minute
				cache, err := defter.New(cfg)
				require.NoError(t, err)
				require.NoError(t, cache.Set("mail", "revoked"))
				time.Sleep(time.Minute)
				issue := func(context.Context, string) (string, error) {
					time.Sleep(latency)
					return "valid", nil
				}
				var used []string
				assert.NoError(t, withToken(t.Context(), cache, "mail", issue, func(token string) error {
					used = append(used, token)
					return map[string]error{"revoked": errUnauthorized}[token]
				}))
				assert.Equal(t, []string{"revoked", "valid"}, used)
				time.Sleep(latency) // lets the superseded load end
			})
		})
	}
}

func TestAnUnchangedDocumentIsDownloadedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, err := newDocuments()
		require.NoError(t, err)
		want, downloads := document{"v1", "text"}, 0
		for range 3 {
			got, err := getDocument(t.Context(), cache, "/", func(_ context.Context, _, etag string) (document, error) {
				if etag == want.ETag {
					return document{}, errNotModified
				}
				downloads++
				return want, nil
			})
			require.NoError(t, err)
			assert.Equal(t, want, got)
			time.Sleep(2 * time.Minute)
		}
		assert.Equal(t, 1, downloads)
		assert.Zero(t, cache.Stats().LoadErrors)
	})
}

func TestOneAbsentKey(t *testing.T) {
	run(t, rememberAbsence, func(t *testing.T, cache *products, db *fakeDB) {
		for range 100 {
			_, err := getProduct(t.Context(), cache, db, -1)
			assert.ErrorIs(t, err, defter.ErrNotFound)
		}
		assert.Equal(t, 1, db.count())
	})
}

func TestManyAbsentKeys(t *testing.T) {
	ids, err := bloom.New[int64](1_000_000, 0.01)
	require.NoError(t, err)
	run(t, func() (*products, error) { return guard(ids) }, func(t *testing.T, cache *products, db *fakeDB) {
		require.NoError(t, refill(t.Context(), ids, db))
		for id := range int64(1000) {
			_, err := getProduct(t.Context(), cache, db, rows+id)
			assert.ErrorIs(t, err, defter.ErrNotFound)
		}
		assert.LessOrEqual(t, db.count(), 15)
		expect(t, cache, db, 1, tea)

		require.NoError(t, create(t.Context(), cache, ids, db, rows, dearTea))
		expect(t, cache, db, rows, dearTea)

		ids.Add(-1) // as a false positive would be
		_, err := getProduct(t.Context(), cache, db, -1)
		require.ErrorIs(t, err, defter.ErrNotFound)
		require.NoError(t, create(t.Context(), cache, ids, db, -1, dearTea))
		expect(t, cache, db, -1, dearTea)
	})
}

func TestReadersOfAHotKeyNeverWait(t *testing.T) {
	run(t, refreshAhead, func(t *testing.T, cache *products, db *fakeDB) {
		expect(t, cache, db, 1, tea)
		start := time.Now()
		for range 360 {
			time.Sleep(10 * time.Second)
			expect(t, cache, db, 1, tea)
		}
		assert.Equal(t, time.Hour, time.Since(start))
		assert.Equal(t, 7, db.count())
	})
}

func TestFeaturedKeyNeedsNoReaders(t *testing.T) {
	run(t, newProducts, func(t *testing.T, cache *products, db *fakeDB) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() { assert.ErrorIs(t, keepFeatured(ctx, cache, db, 1), context.Canceled) }()
		require.NoError(t, db.Save(ctx, 1, dearTea))
		time.Sleep(time.Hour + time.Second)
		got, _ := cache.Get(1)
		assert.Equal(t, dearTea, got)
	})
}

func TestAvalanche(t *testing.T) {
	run(t, spreadTheLoad, func(t *testing.T, cache *products, db *fakeDB) {
		readAll := func() { inParallel(rows, func(id int64) { expect(t, cache, db, id, tea) }) }
		readAll()
		assert.Equal(t, 16, db.peak)

		time.Sleep(11 * time.Minute)
		readAll()
		time.Sleep(time.Second) // for the loads that outlast their callers
		assert.InDelta(t, rows/2, db.count()-rows, rows/5, "about half had expired")

		time.Sleep(20 * time.Minute)
		db.err = errDown
		before, start := db.count(), time.Now()
		readAll()
		assert.Equal(t, 100*time.Millisecond, time.Since(start), "no one waits out the queue")
		time.Sleep(time.Second)
		readAll()
		assert.Equal(t, rows, db.count()-before, "in an outage, one query for each key")
	})
}

func TestSlowLoadDoesNotUndoAnUpdate(t *testing.T) {
	for _, write := range []func(context.Context, *products, database, int64, product) error{update, updateAndKeep} {
		run(t, newProducts, func(t *testing.T, cache *products, db *fakeDB) {
			go expect(t, cache, db, 1, tea)
			time.Sleep(latency / 2)
			require.NoError(t, write(t.Context(), cache, db, 1, dearTea))
			time.Sleep(latency)
			expect(t, cache, db, 1, dearTea)
		})
	}
}

func TestColdStart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "products.snapshot")
	run(t, newProducts, func(t *testing.T, cache *products, db *fakeDB) {
		require.NoError(t, resume(cache, path), "the first start has no snapshot")
		var ids []int64
		require.NoError(t, db.EachID(t.Context(), func(id int64) { ids = append(ids, id) }))
		require.NoError(t, warm(t.Context(), cache, db, ids))
		assert.Equal(t, 5, db.count())
		assert.Equal(t, 2, db.peak)
		require.NoError(t, suspend(cache, path))

		next, err := newProducts()
		require.NoError(t, err)
		require.NoError(t, resume(next, path))
		assert.Equal(t, rows, next.Len())
		assert.NoFileExists(t, path)

		require.NoError(t, os.WriteFile(path, []byte("damaged"), 0o600))
		assert.NoError(t, resume(next, path))
	})
}

func TestSessions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, err := newSessions(2)
		require.NoError(t, err)
		active, err := signIn(cache, "user:1")
		require.NoError(t, err)
		_, err = signIn(cache, "user:2")
		require.NoError(t, err)
		_, err = signIn(cache, "user:3")
		assert.ErrorIs(t, err, defter.ErrFull)

		for range 3 {
			time.Sleep(20 * time.Minute)
			user, _ := cache.Get(active)
			assert.Equal(t, "user:1", user)
		}
		_, err = signIn(cache, "user:3")
		assert.NoError(t, err, "the idle session has made room")

		signOutEverywhere(cache, "user:1")
		_, ok := cache.Get(active)
		assert.False(t, ok)
		assert.Equal(t, 1, cache.Len())
	})
}

func TestASessionInUseEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, err := newSessions(1)
		require.NoError(t, err)
		token, err := signIn(cache, "user:1")
		require.NoError(t, err)
		for minutes := 20; minutes <= 8*60; minutes += 20 {
			time.Sleep(20 * time.Minute)
			_, ok := cache.Get(token)
			assert.Equal(t, minutes < 8*60, ok)
		}
	})
}

func newCache[K comparable](t *testing.T) *defter.Cache[K, string] {
	t.Helper()
	cache, err := defter.New(defter.Config[K, string]{MaxEntries: 100})
	require.NoError(t, err)
	return cache
}

func TestTenantTag(t *testing.T) {
	cache := newCache[pageKey](t)
	for _, key := range []pageKey{{"a", "/", "en"}, {"a", "/", "tr"}, {"b", "/", "en"}} {
		html, err := getPage(t.Context(), cache, key, func(_ context.Context, key pageKey) (string, error) {
			return key.Language, nil
		})
		require.NoError(t, err)
		assert.Equal(t, key.Language, html)
	}
	cache.InvalidateTag("a")
	assert.Equal(t, 1, cache.Len())
}

func TestVersionedKey(t *testing.T) {
	cache := newCache[articleKey](t)
	for _, a := range []article{{1, 1, "draft"}, {1, 2, "final"}, {1, 2, "final"}} {
		html, err := getHTML(t.Context(), cache, a, strings.ToUpper)
		require.NoError(t, err)
		assert.Equal(t, strings.ToUpper(a.Markdown), html)
	}
	assert.EqualValues(t, 2, cache.Stats().Loads)
}

func TestDeletePrefix(t *testing.T) {
	cache := newCache[string](t)
	for _, key := range []string{"user:1:cart", "user:1:name", "user:10:cart"} {
		require.NoError(t, cache.Set(key, ""))
	}
	assert.Equal(t, 2, deletePrefix(cache, "user:1:"))
	assert.Equal(t, 1, cache.Len())
}

func TestViewsAreSavedOnceThoughRepliesAreLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stored atomic.Int64
		applied := map[string]bool{}
		views, err := newViews(once(func(_ context.Context, batch map[string]write) error {
			w := batch["/"]
			if applied[w.ID] {
				return nil
			}
			applied[w.ID] = true
			stored.Add(int64(w.Views))
			return errDown
		}))
		require.NoError(t, err)

		ctx, signal := context.WithCancel(t.Context())
		for want := 1; want <= 10; want++ {
			time.Sleep(3 * time.Second)
			got, err := view(ctx, views, "/", func(context.Context, string) (int, error) { return int(stored.Load()), nil })
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
		signal()
		require.NoError(t, shutDown(ctx, views))
		assert.EqualValues(t, 10, stored.Load())
	})
}

func TestViewsAreSavedOnceThoughTheirBatchIsSplit(t *testing.T) {
	for failures := 1; failures < 12; failures++ {
		synctest.Test(t, func(t *testing.T) {
			stored, applied, calls := map[string]int{}, map[string]bool{}, 0
			views, err := newViews(once(func(_ context.Context, batch map[string]write) error {
				calls++
				for page, w := range batch {
					if !applied[w.ID] {
						applied[w.ID] = true
						stored[page] += w.Views
					}
				}
				if calls <= failures {
					return errDown
				}
				return nil
			}))
			require.NoError(t, err)
			want := map[string]int{"/a": 1, "/b": 2, "/c": 3, "/d": 4}
			for page, n := range want {
				require.NoError(t, views.Write(t.Context(), page, n))
			}
			require.NoError(t, shutDown(t.Context(), views))
			assert.Equal(t, want, stored)
		})
	}
}
