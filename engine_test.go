package defter

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestMain seeds rapid. For a longer or a different search, pass -rapid.checks or -rapid.seed.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "12", "rapid.steps": "100", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// TestEngine runs random commands against a plain map, for every policy and kind of cap.
func TestEngine(t *testing.T) {
	caps := map[string]Config[int, item]{
		"tiny":    {MaxEntries: 3},
		"entries": {MaxEntries: 20},
		"striped": {MaxEntries: 20, Shards: 4},
		"bytes":   {MaxBytes: 6000},
		"both":    {MaxEntries: 20, MaxBytes: 1 << 20, Shards: 4},
		"none":    {MaxEntries: Unlimited},
	}
	hashes := map[string]uint64{"good hash": ^uint64(0), "bad hash": 1}
	for policy := Adaptive; policy <= NoEviction; policy++ {
		for capName, cfg := range caps {
			for hashName, mask := range hashes {
				cfg.Policy = policy
				t.Run(fmt.Sprintf("%v/%s/%s", policy, capName, hashName), rapid.MakeCheck(func(t *rapid.T) {
					rapid.SyncTest(t, func(t *rapid.T) {
						t.Repeat(rapid.StateMachineActions(newMachine(t, cfg, mask)))
					})
				}))
			}
		}
	}
}

// An item is a value that is stored at most once, and weighs what it says.
type item struct {
	ID    int
	Bytes int64
}

// A record is what the model knows of a key.
type record struct {
	value    item
	deadline time.Time // zero: never
	slide    time.Duration
	pinned   bool
	tags     []string
	used     int
}

func (r *record) live() bool { return r.within(0) }

func (r *record) within(window time.Duration) bool {
	return r != nil && (r.deadline.IsZero() || time.Now().Before(r.deadline.Add(window)))
}

type departure struct {
	key   int
	value item
	cause Cause
}

// A machine drives a cache and its model. The model does not predict evictions and sweeps: it hears
// of them from OnRemove, and checks that each was allowed.
type machine struct {
	cache *Cache[int, item]
	cfg   Config[int, item]

	records  map[int]*record
	failures map[int]record // what the cache may remember, with the deadline and tags
	leaving  map[item]Cause // what the last command must report
	left     []departure    // what it did report
	written  int            // the key that the last command stored, or -1
	mayEvict bool           // the last command may have needed room
	serial   int
}

func newMachine(t *rapid.T, cfg Config[int, item], hashMask uint64) *machine {
	m := &machine{records: map[int]*record{}, failures: map[int]record{}, leaving: map[item]Cause{}}
	cfg.TTL = rapid.SampledFrom([]time.Duration{0, 10 * time.Second}).Draw(t, "TTL")
	cfg.StaleIfError = rapid.SampledFrom([]time.Duration{0, 5 * time.Second}).Draw(t, "StaleIfError")
	cfg.NegativeTTL, cfg.ErrorBackoff = 3*time.Second, 3*time.Second
	var sweeps sync.Mutex // each runs on a goroutine of its own
	cfg.OnRemove = func(key int, value item, cause Cause) {
		sweeps.Lock()
		defer sweeps.Unlock()
		m.left = append(m.left, departure{key, value, cause})
	}
	if cfg.MaxBytes != 0 {
		cfg.Size = func(_ int, value item) int64 { return value.Bytes }
	}
	var err error
	m.cache, err = New(cfg)
	require.NoError(t, err)
	m.cache.hashMask, m.cfg = hashMask, m.cache.Config()
	return m
}

var (
	anyKey = rapid.IntRange(0, 39)
	anyTag = rapid.SampledFrom([]string{"a", "b", "c"})
	anyTTL = rapid.SampledFrom([]time.Duration{0, time.Minute, 2 * time.Second, 1, -1, Forever})

	anyOptions = rapid.Custom(func(t *rapid.T) Options {
		opts := Options{
			TTL:     anyTTL.Draw(t, "TTL"),
			Sliding: rapid.Bool().Draw(t, "Sliding"),
			Pinned:  rapid.IntRange(0, 3).Draw(t, "Pinned") == 3,
			Tags:    rapid.SliceOfN(anyTag, 0, 3).Draw(t, "Tags"),
		}
		if rapid.IntRange(0, 4).Draw(t, "exact") == 4 {
			opts.ExpiresAt = time.Now().Add(time.Duration(rapid.IntRange(-7, 7).Draw(t, "ExpiresAt")) * time.Second)
		}
		return opts
	})
)

func (m *machine) next() int { m.serial++; return m.serial }

func (m *machine) newItem(t *rapid.T) item {
	share := rapid.SampledFrom([]float64{0, 0, 0.01, 0.05, 0.3, 0.5, 1.1}).Draw(t, "share")
	return item{m.next(), int64(share * float64(m.cfg.MaxBytes))}
}

func (m *machine) newRecord(value item, opts Options) *record {
	r := &record{value: value, deadline: opts.ExpiresAt, pinned: opts.Pinned, tags: opts.Tags}
	if opts.TTL == 0 {
		opts.TTL = m.cfg.TTL
	}
	if r.deadline.IsZero() && opts.TTL != 0 && opts.TTL != Forever {
		r.deadline = time.Now().Add(max(0, opts.TTL))
		if opts.Sliding && opts.TTL > 0 {
			r.slide = opts.TTL
		}
	}
	return r
}

func (m *machine) protected(r *record) bool {
	volatile := m.cfg.Policy == VolatileLRU || m.cfg.Policy == VolatileTTL
	return r.pinned || m.cfg.Policy == NoEviction || volatile && r.deadline.IsZero()
}

func (m *machine) use(r *record) {
	if r.used = m.next(); r.slide != 0 {
		r.deadline = time.Now().Add(r.slide)
	}
}

// drop expects the key's value, if any, to leave.
func (m *machine) drop(key int, cause Cause) {
	if r := m.records[key]; r != nil {
		if !r.live() {
			cause = Expired
		}
		m.leaving[r.value] = cause
	}
	delete(m.records, key)
	delete(m.failures, key)
}

// store models a write that returned err.
func (m *machine) store(t *rapid.T, key int, r *record, err error) {
	old := m.records[key]
	switch {
	case err != nil:
		m.checkRefusal(t, key, r, err)
		if delete(m.failures, key); !old.live() || !m.protected(old) {
			m.drop(key, Deleted)
		}
	case !r.within(m.cfg.StaleIfError):
		m.drop(key, Replaced)
		m.leaving[r.value] = Expired
	default:
		m.drop(key, Replaced)
		m.mayEvict = m.cfg.MaxBytes != 0 || old == nil && len(m.records)+len(m.failures) >= m.cfg.MaxEntries
		m.records[key], m.written, r.used = r, key, m.next()
	}
}

func (m *machine) checkRefusal(t *rapid.T, key int, r *record, err error) {
	if m.cfg.MaxBytes != 0 && r.value.Bytes > m.cfg.MaxBytes-600 && errors.Is(err, ErrTooLarge) {
		return
	}
	require.ErrorIs(t, err, ErrFull)
	entries, bytes := 1, r.value.Bytes+600 // more than an entry's own bookkeeping
	for k, other := range m.records {
		if k != key && m.protected(other) && other.within(m.cfg.StaleIfError) {
			entries, bytes = entries+1, bytes+other.value.Bytes+600
		}
	}
	require.True(t, m.cfg.MaxEntries > 0 && entries > m.cfg.MaxEntries || m.cfg.MaxBytes > 0 && bytes > m.cfg.MaxBytes,
		"refused while there was something to evict")
}

func (m *machine) Set(t *rapid.T) {
	key, value := anyKey.Draw(t, "key"), m.newItem(t)
	m.store(t, key, m.newRecord(value, Options{}), m.cache.Set(key, value))
}

func (m *machine) SetWith(t *rapid.T) {
	key, value, opts := anyKey.Draw(t, "key"), m.newItem(t), anyOptions.Draw(t, "options")
	m.store(t, key, m.newRecord(value, opts), m.cache.SetWith(key, value, opts))
}

// Fill keeps the cache near its cap, where the faults are.
func (m *machine) Fill(t *rapid.T) {
	first, opts := anyKey.Draw(t, "first"), anyOptions.Draw(t, "options")
	for key := first; key < first+10; key++ {
		value := item{ID: m.next()}
		m.store(t, key, m.newRecord(value, opts), m.cache.SetWith(key, value, opts))
		m.checkDepartures(t)
	}
}

func (m *machine) SetIfAbsent(t *rapid.T) {
	key, value := anyKey.Draw(t, "key"), m.newItem(t)
	actual, loaded, err := m.cache.SetIfAbsent(key, value)
	r := m.records[key]
	if require.Equal(t, r.live(), loaded); loaded {
		require.Equal(t, r.value, actual)
		m.use(r)
		return
	}
	m.store(t, key, m.newRecord(value, Options{}), err)
}

func (m *machine) Update(t *rapid.T) {
	key, value, write := anyKey.Draw(t, "key"), m.newItem(t), rapid.Bool().Draw(t, "write")
	old, r := m.records[key], m.newRecord(value, Options{})
	_, err := m.cache.Update(key, func(was item, found bool) (item, bool) {
		if require.Equal(t, old.live(), found); found {
			require.Equal(t, old.value, was)
			*r = *old
			r.value = value
		}
		return value, write
	})
	if write {
		m.store(t, key, r, err)
	}
}

func (m *machine) Touch(t *rapid.T) {
	key, ttl := anyKey.Draw(t, "key"), anyTTL.Draw(t, "ttl")
	r := m.records[key]
	if require.Equal(t, r.live(), m.cache.Touch(key, ttl)); r.live() {
		touched := m.newRecord(r.value, Options{TTL: ttl, Sliding: r.slide != 0})
		r.deadline, r.slide, r.used = touched.deadline, touched.slide, m.next()
	}
}

func (m *machine) Get(t *rapid.T) {
	key := anyKey.Draw(t, "key")
	value, ok := m.cache.Get(key)
	r := m.records[key]
	if require.Equal(t, r.live(), ok); ok {
		require.Equal(t, r.value, value)
		m.use(r)
	}
}

func (m *machine) Load(t *rapid.T) {
	key, value, opts := anyKey.Draw(t, "key"), m.newItem(t), anyOptions.Draw(t, "options")
	failure := rapid.SampledFrom([]error{nil, ErrNotFound, errDown}).Draw(t, "failure")
	r, rejections, loaded := m.records[key], m.cache.Stats().Rejections, false
	got, err := m.cache.GetOrLoadWith(t.Context(), key, func(context.Context, int) (item, Options, error) {
		loaded = true
		return value, opts, failure
	})

	switch {
	case r.live():
		require.False(t, loaded)
		m.use(r)
		require.Empty(t, cmp.Diff(Entry[int, item]{Key: key, Value: r.value, ExpiresAt: r.deadline}, got))
	case !loaded:
		remembered, ok := m.failures[key]
		require.True(t, ok && remembered.live(), "answered without a load")
		require.Equal(t, r.within(m.cfg.StaleIfError), got.Stale)
	case failure == nil:
		require.NoError(t, err)
		require.Equal(t, value, got.Value)
		if m.cache.Stats().Rejections > rejections {
			m.drop(key, Deleted)
		} else {
			m.store(t, key, m.newRecord(value, opts), nil)
		}
	default:
		remembered := record{deadline: time.Now().Add(3 * time.Second)}
		if errors.Is(failure, ErrNotFound) {
			m.drop(key, Deleted)
			remembered.tags = opts.Tags
		}
		m.failures[key], m.mayEvict = remembered, m.cfg.MaxEntries == 0 || m.cfg.MaxEntries >= tinyCap
		if require.Equal(t, m.records[key].within(m.cfg.StaleIfError), got.Stale); !got.Stale {
			require.ErrorIs(t, err, failure)
		}
	}
}

func (m *machine) Delete(t *rapid.T) {
	key := anyKey.Draw(t, "key")
	require.Equal(t, m.records[key].live(), m.cache.Delete(key))
	m.drop(key, Deleted)
}

func (m *machine) DeleteMany(t *rapid.T) {
	switch tag, how := anyTag.Draw(t, "tag"), rapid.IntRange(0, 9).Draw(t, "how"); {
	case how < 6:
		m.cache.InvalidateTag(tag)
		for key, failure := range m.failures {
			if slices.Contains(failure.tags, tag) {
				delete(m.failures, key)
			}
		}
		m.dropAll(func(_ int, r *record) bool { return slices.Contains(r.tags, tag) })
	case how < 9:
		deleted := m.cache.DeleteFunc(func(key int, _ item) bool { return key%5 == 0 })
		require.Equal(t, m.dropAll(func(key int, _ *record) bool { return key%5 == 0 }), deleted)
		clear(m.failures)
	default:
		m.cache.Clear()
		m.dropAll(func(int, *record) bool { return true })
		clear(m.failures)
	}
}

func (m *machine) dropAll(match func(int, *record) bool) (live int) {
	for key, r := range m.records {
		if match(key, r) {
			if m.drop(key, Deleted); r.live() {
				live++
			}
		}
	}
	return live
}

func (m *machine) Resize(t *rapid.T) {
	var err error
	if m.cfg.MaxEntries != 0 {
		err = m.cache.SetMaxEntries(rapid.IntRange(1, 30).Draw(t, "entries"))
	} else {
		err = m.cache.SetMaxBytes(rapid.Int64Range(2000, 8000).Draw(t, "bytes"))
	}
	if now := m.cache.Config(); err == nil {
		m.cfg, m.mayEvict = now, true
	} else {
		require.ErrorIs(t, err, ErrFull)
		require.Equal(t, m.cfg.limit(), now.limit())
	}
}

func (m *machine) Wait(t *rapid.T) {
	time.Sleep(rapid.SampledFrom([]time.Duration{1, 100 * time.Millisecond, 2*time.Second - 1, 2 * time.Second, 7 * time.Second}).Draw(t, "for"))
	synctest.Wait()
}

// Check runs after every command.
func (m *machine) Check(t *rapid.T) {
	m.checkDepartures(t)
	require.NoError(t, m.cache.checkInvariants())
	require.Len(t, m.records, m.cache.Len())

	want := map[int]item{}
	for key, r := range m.records {
		require.True(t, r.within(m.cfg.StaleIfError+2*time.Second), "key %d was not swept", key)
		e, ok := m.cache.Peek(key)
		if ok != r.live() || ok && !e.ExpiresAt.Equal(r.deadline) {
			t.Fatalf("key %d is %+v; want %+v", key, e, r)
		}
		if ok {
			want[key] = r.value
		}
	}
	if got := maps.Collect(m.cache.All()); !maps.Equal(want, got) {
		t.Fatalf("All differs (-want +got):\n%s", cmp.Diff(want, got))
	}
}

func (m *machine) checkDepartures(t *rapid.T) {
	for _, d := range m.left {
		if cause, ok := m.leaving[d.value]; ok {
			require.Equal(t, cause, d.cause, "cause of %v", d)
			delete(m.leaving, d.value)
			continue
		}
		r := m.records[d.key]
		require.True(t, r != nil && r.value == d.value, "%v left twice, or was never there", d)
		if r.within(m.cfg.StaleIfError) {
			m.checkVictim(t, d.key, r)
		}
		require.Equal(t, map[bool]Cause{true: Evicted, false: Expired}[r.live()], d.cause)
		delete(m.records, d.key)
	}
	require.Empty(t, m.leaving, "OnRemove did not run")
	m.left, m.written, m.mayEvict = nil, -1, false
}

func (m *machine) checkVictim(t *rapid.T, key int, victim *record) {
	require.True(t, m.mayEvict, "key %d was evicted without need", key)
	require.False(t, m.protected(victim), "key %d is protected", key)
	require.NotEqual(t, m.written, key, "a key was its own victim")
	for k, other := range m.records {
		if m.cfg.Shards > 1 || k == m.written || m.protected(other) || !other.live() {
			continue
		}
		switch m.cfg.Policy {
		case LRU, VolatileLRU:
			require.LessOrEqual(t, victim.used, other.used, "key %d was evicted before %d", key, k)
		case VolatileTTL:
			require.False(t, other.deadline.Before(victim.deadline), "key %d was evicted before %d", key, k)
		}
	}
}
