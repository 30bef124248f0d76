package defter

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/codec"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/snapshot"
)

func saved[K comparable, V any](t testing.TB, c *Cache[K, V]) *bytes.Buffer {
	t.Helper()
	var buf bytes.Buffer
	require.NoError(t, c.Save(&buf))
	return &buf
}

// snapshotOf returns a snapshot in which each key below n is its own value.
func snapshotOf(t testing.TB, n int, opts Options) *bytes.Buffer {
	t.Helper()
	c := mustNew(t, Config[int, int]{MaxEntries: Unlimited})
	fill(t, c, 0, n, opts)
	return saved(t, c)
}

func restoredFrom(t testing.TB, r io.Reader, cfg Config[int, int]) *Cache[int, int] {
	t.Helper()
	c := mustNew(t, cfg)
	require.NoError(t, c.Restore(r))
	require.NoError(t, c.checkInvariants())
	return c
}

// An interlude is a stream that runs a function when it is read, and has no bytes.
type interlude func()

func (run interlude) Read([]byte) (int, error) {
	run()
	return 0, io.EOF
}

// interrupted runs meanwhile after Restore has begun, and before it has read an entry.
func interrupted(data *bytes.Buffer, meanwhile func()) io.Reader {
	return io.MultiReader(io.LimitReader(data, 1), interlude(meanwhile), data)
}

// A tap is a buffer that runs a function before each write.
type tap struct {
	bytes.Buffer
	before func() error
}

func (w *tap) Write(p []byte) (int, error) {
	if err := w.before(); err != nil {
		return 0, err
	}
	return w.Buffer.Write(p)
}

func TestSnapshotKeepsOptions(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		synctest.Test(t, func(t *testing.T) {
			old := mustNew(t, Config[int, int]{MaxEntries: 10, Policy: policy})
			options := []Options{
				{TTL: Forever},
				{TTL: time.Hour},
				{TTL: time.Hour, Sliding: true},
				{ExpiresAt: time.Now().Add(time.Hour), Pinned: true, Tags: []string{"a", "b"}},
				{TTL: 250 * 365 * 24 * time.Hour},
				{TTL: time.Minute}, // ends while the process is down
			}
			for key, opts := range options {
				fill(t, old, key, key+1, opts)
			}
			data := saved(t, old)
			pass(time.Minute)

			c := restoredFrom(t, data, Config[int, int]{
				MaxEntries: 10, Policy: policy, TTL: time.Second, Jitter: 1, Sliding: true,
				OnRemove: func(key, _ int, cause Cause) { assert.Equal(t, Deleted, cause, key) },
			})
			assert.Equal(t, len(options)-1, c.Len())
			for key := range len(options) - 1 {
				want, _ := old.Peek(key)
				got, _ := c.Peek(key)
				assert.Equal(t, key, got.Value)
				assert.True(t, want.ExpiresAt.Equal(got.ExpiresAt), "%d ends at %v, not %v", key, got.ExpiresAt, want.ExpiresAt)
			}
			for key, left := range map[int]time.Duration{1: 59 * time.Minute, 2: time.Hour} {
				c.Get(key)
				e, _ := c.Peek(key)
				assert.Equal(t, left, time.Until(e.ExpiresAt))
			}
			assert.True(t, attrsIn(c, 3).pinned)
			c.InvalidateTag("b")
			assert.False(t, has(c, 3))
		})
	})
}

func TestSnapshotKeepsEmptyStringsAndSlices(t *testing.T) {
	type label struct{ Text string }
	type row struct {
		label
		Cells [][]byte
	}
	want := map[string]row{
		"":      {},
		"empty": {Cells: [][]byte{}},
		"full":  {label{"tea"}, [][]byte{nil, {1}}},
	}
	cfg := Config[string, row]{MaxEntries: Unlimited}
	before, after := mustNew(t, cfg), mustNew(t, cfg)
	for key, value := range want {
		require.NoError(t, before.Set(key, value))
	}
	require.NoError(t, after.Restore(saved(t, before)))
	assert.Equal(t, want, maps.Collect(after.All()))
}

func TestSnapshotKeepsStaleValuesAndNoAbsences(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := Config[int, int]{MaxEntries: 100, TTL: time.Minute, StaleIfError: time.Hour, NegativeTTL: time.Hour}
		old, db := mustNew(t, cfg), &database{err: ErrNotFound}
		fill(t, old, 1, 3, Options{})
		_, err := old.GetOrLoad(t.Context(), 3, db.load)
		require.ErrorIs(t, err, ErrNotFound)
		pass(2 * time.Minute)

		c := mustNew(t, cfg)
		require.NoError(t, c.SetWith(2, -2, Options{ExpiresAt: time.Now()}))
		require.NoError(t, c.Restore(saved(t, old)))
		assert.Zero(t, c.Stats().Negatives)
		db.set(0, errDown)
		for key, want := range map[int]int{1: 1, 2: -2} {
			e, err := c.GetOrLoadWith(t.Context(), key, giving(db.load, Options{}))
			require.NoError(t, err)
			assert.Equal(t, want, e.Value)
			assert.True(t, e.Stale)
		}
		assert.Zero(t, restoredFrom(t, saved(t, old), Config[int, int]{MaxEntries: 100}).Len())
	})
}

func TestSaveLeavesOutWhatAwaitsItsSweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := mustNew(t, Config[int, int]{MaxEntries: 10})
		fill(t, old, 0, 1, Options{TTL: 1})
		pass(1)
		require.Equal(t, 1, old.Len())
		assert.Zero(t, restoredFrom(t, saved(t, old), Config[int, int]{MaxEntries: 10, StaleIfError: time.Hour}).Len())
	})
}

func TestRestoreIntoASmallerCache(t *testing.T) {
	const pins, all = 50, 4000
	old := mustNew(t, Config[int, int]{MaxEntries: all})
	fill(t, old, pins, all, Options{TTL: time.Hour, Tags: []string{"a"}})
	fill(t, old, 0, pins, Options{Pinned: true})
	data := saved(t, old).Bytes()

	for policy := Adaptive; policy <= NoEviction; policy++ {
		for _, cfg := range []Config[int, int]{{MaxEntries: pins}, {MaxEntries: 2000}, {MaxBytes: 100 << 10}} {
			cfg.Policy = policy
			c := mustNew(t, cfg)
			if err := c.Restore(bytes.NewReader(data)); policy == NoEviction {
				require.ErrorIs(t, err, ErrFull)
			} else {
				require.NoError(t, err, policy)
			}
			require.NoError(t, c.checkInvariants())
			for key := range pins {
				require.True(t, has(c, key), "%v lost the pinned key %d", policy, key)
			}
			if cfg.MaxEntries > 0 {
				assert.Equal(t, cfg.MaxEntries, c.Len())
			} else {
				assert.Greater(t, c.Stats().Bytes, cfg.MaxBytes*3/4)
			}
		}
	}
}

func TestRestoreReportsLostPins(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 7})
	err := c.Restore(snapshotOf(t, 10, Options{Pinned: true}))
	require.ErrorIs(t, err, ErrFull)
	assert.ErrorContains(t, err, "no room for 3 ")
	assert.Equal(t, 7, c.Len())
}

func TestRestoreGoesOnPastAnEntryThatIsTooLarge(t *testing.T) {
	for pinned, want := range map[bool]error{false: nil, true: ErrTooLarge} {
		c := mustNew(t, Config[int, int]{MaxBytes: 1 << 20, Size: func(key, _ int) int64 {
			return map[int]int64{3: 2 << 20, 4: math.MaxInt64}[key]
		}})
		assert.ErrorIs(t, c.Restore(snapshotOf(t, 100, Options{Pinned: pinned})), want)
		assert.Equal(t, 98, c.Len())
		require.NoError(t, c.checkInvariants())
	}
}

func TestRestoreEvictsOnlyForPins(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		var evicted int
		c := mustNew(t, Config[int, int]{MaxEntries: 10, Policy: policy, TTL: time.Hour, OnRemove: func(_, _ int, _ Cause) { evicted++ }})
		fill(t, c, -5, 0, Options{})
		require.NoError(t, c.Restore(snapshotOf(t, 100, Options{TTL: time.Hour})))
		assert.Equal(t, 10, c.Len())
		assert.Zero(t, evicted)

		c.Clear()
		fill(t, c, -10, 0, Options{})
		evicted = 0
		require.NoError(t, c.Restore(snapshotOf(t, 3, Options{Pinned: true})))
		assert.Equal(t, 3, evicted)
	})
}

func TestSnapshotKeepsAnExactLRUOrder(t *testing.T) {
	old := mustNew(t, Config[int, int]{MaxEntries: 5, Policy: LRU})
	fill(t, old, 0, 5, Options{})
	old.Get(1)
	for size, want := range map[int][]int{5: {0, 2, 3, 4, 1}, 2: {4, 1}} {
		var got []int
		for key := range restoredFrom(t, saved(t, old), Config[int, int]{MaxEntries: size, Policy: LRU}).All() {
			got = append(got, key)
		}
		assert.Equal(t, want, got)
	}
}

func TestRestoreGivesWayToWhatTheCacheKnows(t *testing.T) {
	const present, stale, notFound, failed, loading, saving = 1, 2, 3, 4, 5, 6
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour, ErrorBackoff: time.Hour, StaleIfError: time.Hour})
		require.NoError(t, c.Set(present, -1))
		require.NoError(t, c.SetWith(stale, -1, Options{ExpiresAt: time.Now()}))
		for key, want := range map[int]error{notFound: ErrNotFound, failed: errDown} {
			_, err := c.GetOrLoad(t.Context(), key, (&database{err: want}).load)
			require.ErrorIs(t, err, want)
		}
		db := &database{delay: time.Second, row: -1}
		ask(func() (int, error) { return c.GetOrLoad(t.Context(), loading, db.load) })
		ask(func() (int, error) {
			return 0, c.WriteThrough(t.Context(), saving, -1, func(ctx context.Context, key, _ int) error {
				_, err := db.load(ctx, key)
				return err
			})
		})

		require.NoError(t, c.Restore(snapshotOf(t, 7, Options{})))
		want := map[int]int{0: 0, present: -1, failed: failed}
		assert.Equal(t, want, maps.Collect(c.All()))
		pass(time.Second)
		want[loading], want[saving] = -1, -1
		assert.Equal(t, want, maps.Collect(c.All()))
		require.NoError(t, c.checkInvariants())
	})
}

func TestRestoreDoesNotUndoInvalidateTag(t *testing.T) {
	old := mustNew(t, Config[int, int]{MaxEntries: 10})
	for key, tags := range [][]string{{"before"}, {"a", "during"}, {"later"}, nil} {
		fill(t, old, key, key+1, Options{Tags: tags})
	}
	c := mustNew(t, Config[int, int]{MaxEntries: 10})
	c.InvalidateTag("before")
	require.NoError(t, c.Restore(interrupted(saved(t, old), func() {
		c.InvalidateTag("other", "during")
		c.InvalidateTag("later")
	})))
	assert.Equal(t, map[int]int{0: 0, 3: 3}, maps.Collect(c.All()))
}

func TestRestoreDoesNotUndoAWrite(t *testing.T) {
	for name, write := range map[string]func(c *Cache[int, int]){
		"Delete":             func(c *Cache[int, int]) { c.Delete(1) },
		"a Set that expired": func(c *Cache[int, int]) { _ = c.SetWith(1, -1, Options{TTL: -1}) },
		"a failed save": func(c *Cache[int, int]) {
			_ = c.WriteThrough(t.Context(), 1, -1, func(context.Context, int, int) error { return errDown })
		},
	} {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		c.Delete(0) // too early to count
		require.NoError(t, c.Restore(interrupted(snapshotOf(t, 3, Options{}), func() { write(c) })))
		assert.Equal(t, map[int]int{0: 0, 2: 2}, maps.Collect(c.All()), name)
	}
}

func TestRestoreStopsWhenItIsOvertaken(t *testing.T) {
	for name, overtake := range map[string]func(c *Cache[int, int]){
		"Clear":      (*Cache[int, int]).Clear,
		"DeleteFunc": func(c *Cache[int, int]) { c.DeleteFunc(func(int, int) bool { return true }) },
		"too many keys": func(c *Cache[int, int]) {
			c.engine.shards[0].journals[0].limit = 5
			for key := range 10 {
				c.Delete(-key)
			}
		},
	} {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		assert.ErrorIs(t, c.Restore(interrupted(snapshotOf(t, 3, Options{}), func() { overtake(c) })), errOvertaken, name)
		assert.Zero(t, c.Len(), name)
		assert.Empty(t, c.engine.shards[0].journals, name)
	}
}

func TestRestoreKeepsTheCapBesideWriters(t *testing.T) {
	const limit = 2000
	old := mustNew(t, Config[int, int]{MaxEntries: Unlimited})
	fill(t, old, 0, limit/2, Options{Pinned: true})
	fill(t, old, limit/2, 5*limit, Options{Tags: []string{"a"}})
	data := saved(t, old).Bytes()

	c := mustNew(t, Config[int, int]{MaxEntries: limit})
	together(4, func(i int) {
		if i < 2 {
			assert.NoError(t, c.Restore(bytes.NewReader(data)))
			return
		}
		for key := range 5 * limit {
			if c.Set(-key-1, 0) != nil || c.Len() > limit {
				t.Errorf("a Set failed, or the cache holds %d", c.Len())
				return
			}
		}
	})
	require.NoError(t, c.checkInvariants())
	assert.EqualValues(t, limit/2, c.engine.capacity.protected.Entries.Load())
}

// The writer uses the cache, so a Save that held a lock would hang.
func TestSaveMeetsEachKeyOnceWhileTheCacheChanges(t *testing.T) {
	const n = 10_000
	c := mustNew(t, Config[int, int]{MaxEntries: Unlimited})
	writes := 0
	flipPins := func() error {
		writes++
		for key := range n {
			if err := c.SetWith(key, key, Options{TTL: time.Hour, Pinned: (key+writes)%2 == 0}); err != nil {
				return err
			}
		}
		return nil
	}
	w := &tap{before: flipPins}
	require.NoError(t, flipPins())
	require.NoError(t, c.Save(w))
	require.Greater(t, writes, 4)

	in, err := snapshot.NewReader(bytes.NewReader(w.Bytes()))
	require.NoError(t, err)
	records := 0
	require.NoError(t, in.Each(func(*snapshot.Record) error { records++; return nil }))
	assert.Equal(t, n, records)
	assert.Equal(t, n, restoredFrom(t, w, Config[int, int]{MaxEntries: Unlimited}).Len())
}

func TestSnapshotsAndClose(t *testing.T) {
	data := snapshotOf(t, 10, Options{})
	c := restoredFrom(t, bytes.NewReader(data.Bytes()), Config[int, int]{MaxEntries: 10})
	path := filepath.Join(t.TempDir(), "snapshot")
	require.NoError(t, c.SaveFile(path))

	w := &tap{before: c.Close}
	assert.Equal(t, ErrClosed, c.Save(w))
	assert.Equal(t, ErrClosed, c.SaveFile(path))
	assert.Equal(t, ErrClosed, c.Restore(snapshotOf(t, 0, Options{})))

	c = mustNew(t, Config[int, int]{MaxEntries: 10})
	assert.ErrorIs(t, c.Restore(w), io.ErrUnexpectedEOF)
	require.NoError(t, c.RestoreFile(path))
	assert.Equal(t, 10, c.Len())
	assert.Equal(t, ErrClosed, c.Restore(interrupted(data, func() { _ = c.Close() })))
	assert.Zero(t, c.Len())
}

func TestSnapshotsReportStreamErrors(t *testing.T) {
	c := restoredFrom(t, snapshotOf(t, 10, Options{}), Config[int, int]{MaxEntries: 10})
	for failing := range 3 { // the header, the block and the end
		var writes atomic.Int64
		assert.ErrorIs(t, c.Save(&tap{before: func() error {
			if writes.Add(1) == int64(failing+1) {
				return errDown
			}
			return nil
		}}), errDown)
	}
	assert.ErrorIs(t, c.Restore(io.MultiReader(io.LimitReader(saved(t, c), 50), iotest.ErrReader(errDown))), errDown)
}

func TestDamagedSnapshotGivesNoWrongEntry(t *testing.T) {
	const n = 20_000 // several blocks
	data := snapshotOf(t, n, Options{}).Bytes()
	for at := 0; at < len(data); at += len(data)/7 + 1 {
		flipped := bytes.Clone(data)
		flipped[at] ^= 1
		for _, damaged := range [][]byte{data[:at], flipped} {
			c := mustNew(t, Config[int, int]{MaxEntries: Unlimited})
			require.Error(t, c.Restore(bytes.NewReader(damaged)))
			for key, value := range c.All() {
				if key != value || key < 0 || key >= n {
					t.Fatalf("damage at %d gave %d: %d", at, key, value)
				}
			}
		}
	}
}

func TestRestoreFileErrors(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 10})
	path := filepath.Join(t.TempDir(), "snapshot")
	assert.ErrorIs(t, c.RestoreFile(path), fs.ErrNotExist)

	data := snapshotOf(t, 1, Options{}).Bytes()
	for want, content := range map[string][]byte{"cut short": nil, "not a snapshot": []byte("{}"), "after its end": slices.Concat(data, data)} {
		require.NoError(t, os.WriteFile(path, content, 0o600))
		err := c.RestoreFile(path)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, path)
	}
}

func TestRestoreRefusesNaN(t *testing.T) {
	coder, err := snapshot.NewCoder(codec.Default{}, erased.KeysOf[any](), erased.TypeOf[int]())
	require.NoError(t, err)
	nan := snapshot.Record{Key: []byte("\x0e\xff\xff\xff\xff\xff\xff\xff\xff"), Value: []byte{0}} // Save would refuse it
	var data bytes.Buffer
	w, err := snapshot.NewWriter(&data, coder.Header())
	require.NoError(t, errors.Join(err, w.Write(&nan), w.Close()))

	c := mustNew(t, Config[any, int]{MaxEntries: 10})
	assert.ErrorIs(t, c.Restore(&data), ErrInvalidKey)
	assert.Zero(t, c.Len())
}

func TestSnapshotsCheckTypes(t *testing.T) {
	type account struct{ password string }
	path := filepath.Join(t.TempDir(), "snapshot")
	products := mustNew(t, Config[string, *product]{MaxEntries: 10})
	require.NoError(t, products.Set("tea", &product{Name: "tea"}))
	require.NoError(t, products.SaveFile(path))

	accounts := mustNew(t, Config[string, *account]{MaxEntries: 10})
	require.NoError(t, accounts.Set("a", &account{"secret"}))
	assert.ErrorContains(t, accounts.SaveFile(path), "unexported field password")
	require.NoError(t, products.Set("bad", &product{Extra: account{}}))
	assert.ErrorContains(t, products.SaveFile(path), "an interface holds a defter.account")

	names := mustNew(t, Config[string, *string]{MaxEntries: 10})
	assert.ErrorContains(t, names.RestoreFile(path), "values are not of type *string")
	assert.Zero(t, names.Len())

	products.Clear()
	require.NoError(t, products.RestoreFile(path))
	assert.Equal(t, map[string]*product{"tea": {Name: "tea"}}, maps.Collect(products.All()))
}

// A product is the value in testdata/*.snapshot. Neither it nor those files may ever change.
type product struct {
	Name    string
	Cents   int64
	Weight  float64
	InStock bool
	Added   time.Time
	Sizes   []uint16
	Photo   []byte
	Labels  map[string]string
	Similar *product
	Extra   any
}

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

func savedProducts() map[string]*product {
	return map[string]*product{
		"plain": {
			Name: "çay", Cents: -450, Weight: 0.25, InStock: true, Added: time.Date(1999, 12, 31, 23, 59, 59, 1, time.UTC),
			Sizes: []uint16{1, 500}, Photo: []byte{0, 255}, Labels: map[string]string{"origin": "Rize"},
			Similar: &product{Sizes: []uint16{}}, Extra: "loose",
		},
		"expiring": {Name: "milk"},
		"session":  {Name: "basket"},
		"":         nil,
	}
}

// checkSnapshotFile compares a file of testdata, which was saved at the instant when a bubble's clock
// starts, with the options that its entries were given.
func checkSnapshotFile(t *testing.T, file string, with Codec, options map[string]Options, lost func(*attrs)) {
	c := mustNew(t, Config[string, *product]{MaxWeight: 1000, Codec: with})
	require.NoError(t, c.RestoreFile(filepath.Join("testdata", file)))
	require.Equal(t, savedProducts(), maps.Collect(c.All()))
	for key := range savedProducts() {
		opts := options[key]
		var want attrs
		(&moment{st: &c.engine.storage}).resolve(&want, &opts)
		want.bytes = max(1, opts.Weight)
		lost(&want)
		assert.Equal(t, want, attrsIn(c, key), key)
	}
}

func TestVersion1SnapshotsOpen(t *testing.T) {
	options := map[string]Options{
		"expiring": {TTL: time.Hour + 1, Tags: []string{"dairy", "fresh"}},
		"session":  {TTL: time.Minute, Sliding: true, Pinned: true},
	}
	for file, with := range map[string]Codec{"v1.snapshot": nil, "v1-json.snapshot": jsonCodec{}} {
		inBubble(t, file, func(t *testing.T) {
			checkSnapshotFile(t, file, with, options, func(a *attrs) {
				if !a.sliding {
					a.ttl, a.ownLife = 0, false // version 1 did not keep them
				}
			})
		})
	}
}

func savedOptions() map[string]Options {
	return map[string]Options{
		"plain":    {TTL: Forever, Cost: 3 * time.Millisecond},
		"expiring": {TTL: time.Hour + 1, Tags: []string{"dairy", "fresh"}, NotAfter: time.Now().Add(24 * time.Hour), Cost: time.Second},
		"session":  {TTL: time.Minute, Sliding: true, Pinned: true, NotAfter: time.Now().Add(8*time.Hour + 1)},
	}
}

func TestVersion2SnapshotsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checkSnapshotFile(t, "v2.snapshot", nil, savedOptions(), func(a *attrs) {
			if a.ttl == Forever {
				a.ttl, a.ownLife = 0, false // version 2 left out a TTL that was also the cache's
			}
		})
	})
}

// The file was saved by a cache with MaxWeight, and a RefreshBefore of 10 s.
func TestVersion3SnapshotsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := savedOptions()
		options[""] = Options{RefreshAfter: 5*time.Minute + 1, Weight: 300}
		checkSnapshotFile(t, "v3.snapshot", nil, options, func(*attrs) {})
	})
}

func TestRestoreStopsWhenTooManyTagsAreInvalidated(t *testing.T) {
	for n, wantErr := range map[int]error{65_536: nil, 70_000: errOvertaken} {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		err := c.Restore(interrupted(snapshotOf(t, 1, Options{Tags: []string{"a"}}), func() { c.InvalidateTag(make([]string, n)...) }))
		assert.ErrorIs(t, err, wantErr)
		assert.Equal(t, wantErr == nil, has(c, 0))
	}
}

func TestF6TheNewCachesTTLLimitsAnEntryWithNoneOfItsOwn(t *testing.T) {
	const day = 24 * time.Hour
	for name, tc := range map[string]struct {
		ttl     time.Duration // of the old cache
		opts    Options
		expires bool // in a day
		want    time.Duration
	}{
		"no deadline":               {want: time.Minute},
		"pinned":                    {opts: Options{Pinned: true}, want: time.Minute},
		"a longer TTL":              {ttl: day, want: time.Minute},
		"a shorter TTL":             {ttl: time.Second, want: time.Second},
		"sliding":                   {ttl: day, opts: Options{Sliding: true}, want: time.Minute},
		"its own TTL":               {opts: Options{TTL: day}, want: day},
		"its own TTL, like the old": {ttl: day, opts: Options{TTL: day}, want: day},
		"its own period":            {ttl: day, opts: Options{TTL: day, Sliding: true}, want: day},
		"its own Forever":           {opts: Options{TTL: Forever}, want: Forever},
		"its own deadline":          {ttl: time.Minute, expires: true, want: day},
	} {
		inBubble(t, name, func(t *testing.T) {
			if tc.expires {
				tc.opts.ExpiresAt = time.Now().Add(day)
			}
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: tc.ttl})
			fill(t, c, 0, 1, tc.opts)
			for range 2 { // a second restart must know as much as the first
				data := saved(t, c)
				c = mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute})
				require.NoError(t, c.Restore(data))
				assert.Equal(t, tc.want, timeLeft(t, c))
				c.Get(0)
				assert.Equal(t, tc.want, timeLeft(t, c), "after a hit")
			}
		})
	}
}

func TestF6ARestoreJittersOnlyWhatItShortens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := Config[int, int]{MaxEntries: 100, TTL: time.Minute, Jitter: 1}
		first, second := mustNew(t, cfg), mustNew(t, cfg)
		require.NoError(t, first.Restore(snapshotOf(t, 100, Options{})))
		require.NoError(t, second.Restore(saved(t, first)))
		lives := map[time.Duration]bool{}
		for key := range 100 {
			want, _ := first.Peek(key)
			got, _ := second.Peek(key)
			require.WithinRange(t, want.ExpiresAt, time.Now().Add(time.Minute), time.Now().Add(2*time.Minute))
			require.WithinDuration(t, want.ExpiresAt, got.ExpiresAt, 0)
			lives[time.Until(want.ExpiresAt)] = true
		}
		assert.Greater(t, len(lives), 50)
	})
}

func TestF6ARestoreLeavesAStaleValueAlone(t *testing.T) {
	for name, savedBytes := range map[string]int64{"with room": 0, "with none": 600 << 10} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxBytes: 1 << 20, StaleIfError: time.Hour, Size: func(_, value int) int64 {
				return map[int]int64{0: savedBytes, 1: 600 << 10}[value]
			}})
			fill(t, c, 1, 2, Options{Pinned: true})
			require.NoError(t, c.SetWith(0, 7, Options{ExpiresAt: time.Now()}))
			assert.NoError(t, c.Restore(snapshotOf(t, 1, Options{Pinned: true})))
			value, err := c.GetOrLoad(t.Context(), 0, (&database{err: errDown}).load)
			assert.Equal(t, reply{value: 7}, reply{value, err})
		})
	}
}

func TestF6ASnapshotRestoresExactlyOrSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := Config[int, int]{MaxEntries: 10}
		options := []Options{{}, {TTL: time.Hour}, {TTL: time.Minute, Sliding: true}, {Pinned: true, Tags: []string{"a"}}}
		old := mustNew(t, cfg)
		for key, opts := range options {
			require.NoError(t, old.SetWith(key, 100+key, opts))
		}
		data := saved(t, old).Bytes()
		pass(time.Second)

		// restore requires that each entry is exact, and that one is missing only after an error.
		restore := func(data []byte) error {
			c := mustNew(t, cfg)
			err := c.Restore(bytes.NewReader(data))
			for key := range c.All() {
				require.True(t, has(old, key), "key %d was never saved", key)
			}
			for key := range options {
				want, _ := old.Peek(key)
				if got, ok := c.Peek(key); ok || err == nil {
					require.Equal(t, want.Value, got.Value)
					require.WithinDuration(t, want.ExpiresAt, got.ExpiresAt, 0)
				}
			}
			return err
		}
		require.NoError(t, restore(data))
		for at := range data {
			require.ErrorIs(t, restore(data[:at]), io.ErrUnexpectedEOF, "cut at %d", at)
			flipped := bytes.Clone(data)
			flipped[at] ^= 1
			require.Error(t, restore(flipped), "a flipped bit at %d", at)
		}
		require.ErrorContains(t, mustNew(t, Config[int, string]{MaxEntries: 10}).Restore(bytes.NewReader(data)), "value")
	})
}

// zeros is a stream without an end.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestF6ADamagedLengthCostsLittleMemory(t *testing.T) {
	const header, length, sum = 38, 4, 8 // the sizes in docs/snapshots.md
	for name, sizes := range map[string][]int{"small": {100, 100, 100}, "a block each": {60_000, 60_000}, "large": {7 << 20}} {
		source := mustNew(t, Config[int, []byte]{MaxEntries: Unlimited})
		for key, size := range sizes {
			require.NoError(t, source.Set(key, make([]byte, size)))
		}
		data := saved(t, source).Bytes()

		// The first block's length, those that begin its first record, and the length that marks the end.
		places := []int{len(data) - sum - length, header, header + length, header + length + 4}
		for _, place := range places {
			for bit := range 32 {
				c := mustNew(t, Config[int, []byte]{MaxBytes: 8 << 20})
				data[place+bit/8] ^= 1 << (bit % 8)
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				err := c.Restore(io.MultiReader(bytes.NewReader(data), zeros{}))
				runtime.ReadMemStats(&after)
				data[place+bit/8] ^= 1 << (bit % 8)

				require.ErrorContains(t, err, "corrupt", "%s: byte %d, bit %d", name, place, bit)
				require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32<<20), "%s: byte %d, bit %d", name, place, bit)
			}
		}
	}
}
