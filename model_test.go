package defter

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/defter/defter/internal/erased"
)

// entryOverhead is more than a cache charges for the bookkeeping of one entry.
const entryOverhead = 800

// An item is a value that is stored at most once, and weighs what it says.
type item struct {
	ID    int
	Bytes int64
}

// A record is what the model knows of a key.
type record struct {
	value        item
	err          error         // in place of a value, for a load that failed
	deadline     time.Time     // zero: never
	ttl          time.Duration // its own, which a plain reload keeps; 0: Config.TTL
	exact        bool          // its deadline is an ExpiresAt
	slide        time.Duration
	reloadAt     time.Time     // from when a loading hit reloads it; zero: never
	refreshAfter time.Duration // its own
	weight       int64         // its own
	notAfter     time.Time     // zero: none
	cost         time.Duration
	pinned       bool
	tags         []string
	used         int       // the step that last used it
	paused       time.Time // until when a failed load holds off reloads, even if that failure is evicted
}

func (r *record) live() bool { return r.within(0) }

func (r *record) due() bool { return !r.reloadAt.IsZero() && !time.Now().Before(r.reloadAt) }

func (r *record) within(window time.Duration) bool {
	return r.withinAt(time.Now(), window)
}

func (r *record) withinAt(at time.Time, window time.Duration) bool {
	return r != nil && (r.deadline.IsZero() || at.Before(earlier(r.deadline.Add(window), r.notAfter)))
}

// causeOfLoss is for a value that leaves though no call removed it.
func (r *record) causeOfLoss() Cause {
	if r.live() {
		return Evicted
	}
	return Expired
}

// setDeadline takes the zero time for never.
func (r *record) setDeadline(deadline time.Time) { r.deadline = earlier(deadline, r.notAfter) }

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

type departure struct {
	key   int
	value item
	cause Cause
}

// A machine drives a cache and its model. The model does not predict evictions and sweeps: it hears
// of them from OnRemove, or without that sees what is gone, and checks that each was allowed.
//
// The model knows each key by its number in keys.
type machine[K comparable] struct {
	cache    *Cache[K, item]
	cfg      Config[K, item]
	keys     numbering[K]
	hashMask uint64

	records  map[int]*record
	failures map[int]*record // what the cache may remember
	pending  *pendingCall    // the load, save or Restore under way, if any
	serial   int

	weights map[item]int64 // of every value that was stored

	callbacks sync.Mutex // orders the writes to left, since sweeps and loads have goroutines of their own

	// Of the present step, which checkDepartures ends.
	step     int
	before   Stats
	added    int64          // the weight that it stored
	leaving  map[item]Cause // what it must report
	left     []departure    // what it did report
	written  int            // the key that it stored, or -1
	several  bool           // it stored several keys, in an order that the model does not know
	mayEvict bool           // it may have needed room
}

func newMachine[K comparable](t *rapid.T, row matrixRow, keys numbering[K]) *machine[K] {
	m := &machine[K]{keys: keys, hashMask: row.hashMask, weights: map[item]int64{}, written: -1}
	m.records, m.failures, m.leaving = map[int]*record{}, map[int]*record{}, map[item]Cause{}
	cfg := drawConfig[K](t, row)
	if !row.plain && rapid.IntRange(0, 2).Draw(t, "OnRemove") < 2 {
		cfg.OnRemove = func(key K, value item, cause Cause) {
			m.callbacks.Lock()
			defer m.callbacks.Unlock()
			m.left = append(m.left, departure{keys.number(key), value, cause})
		}
	}
	m.open(t, cfg)
	return m
}

func (m *machine[K]) open(t *rapid.T, cfg Config[K, item]) {
	cache, err := New(cfg)
	require.NoError(t, err)
	setHashMask(cache, m.hashMask)
	m.cache, m.cfg, m.before = cache, cache.Config(), Stats{}
}

var (
	anyKey = rapid.IntRange(0, modelKeys-fillKeys)
	anyTag = rapid.SampledFrom([]string{"a", "b", "c"})
	anyTTL = rapid.SampledFrom([]time.Duration{0, time.Minute, 2 * time.Second, 1, -1, Forever})

	anyOptions = rapid.Custom(func(t *rapid.T) Options {
		opts := Options{
			TTL:     anyTTL.Draw(t, "TTL"),
			Sliding: rapid.Bool().Draw(t, "Sliding"),
			Pinned:  rapid.IntRange(0, 3).Draw(t, "Pinned") == 3,
			Tags:    rapid.SliceOfN(anyTag, 0, 3).Draw(t, "Tags"),
			Cost:    rapid.SampledFrom([]time.Duration{0, 0, time.Microsecond, time.Second}).Draw(t, "Cost"),

			RefreshAfter: rapid.SampledFrom([]time.Duration{0, 0, 0, 1, 2 * time.Second, time.Minute}).Draw(t, "own RefreshAfter"),
			Weight:       rapid.SampledFrom([]int64{0, 0, 0, 0, 1, 3, 10, 400, 1 << 19}).Draw(t, "Weight"),
		}
		if rapid.IntRange(0, 4).Draw(t, "exact") == 4 {
			opts.ExpiresAt = time.Now().Add(time.Duration(rapid.IntRange(-7, 7).Draw(t, "ExpiresAt")) * time.Second)
		}
		if rapid.IntRange(0, 3).Draw(t, "bounded") == 3 {
			opts.NotAfter = time.Now().Add(time.Duration(rapid.IntRange(-1, 14).Draw(t, "NotAfter")) * time.Second)
		}
		return opts
	})
)

// drawKey favours the keys of the call under way.
func (m *machine[K]) drawKey(t *rapid.T) int {
	if m.pending != nil && len(m.pending.keys) > 0 && rapid.IntRange(0, 3).Draw(t, "elsewhere") < 3 {
		return rapid.SampledFrom(m.pending.keys).Draw(t, "key")
	}
	return anyKey.Draw(t, "key")
}

func (m *machine[K]) nextID() int {
	m.serial++
	return m.serial
}

func (m *machine[K]) newItem(t *rapid.T) item {
	share := rapid.SampledFrom([]float64{0, 0, 0.01, 0.05, 0.3, 0.5, 1.1}).Draw(t, "share")
	return item{m.nextID(), int64(share * float64(m.maxSize()))}
}

func (m *machine[K]) newRecord(value item, opts Options) *record {
	r := &record{value: value, notAfter: opts.NotAfter, cost: opts.Cost, pinned: opts.Pinned, tags: opts.Tags}
	r.refreshAfter, r.weight = opts.RefreshAfter, opts.Weight
	if opts.ExpiresAt.IsZero() {
		m.startLife(r, opts.TTL, opts.Sliding || m.cfg.Sliding)
	} else {
		r.exact = true
		r.setDeadline(opts.ExpiresAt)
	}
	m.planFirstReload(r)
	return r
}

// maxSize returns MaxBytes or MaxWeight.
func (m *machine[K]) maxSize() int64 { return m.cfg.MaxBytes + m.cfg.MaxWeight }

// sizeOf returns the record's weight under MaxWeight, and otherwise the most bytes that it may be charged.
func (m *machine[K]) sizeOf(r *record) int64 {
	switch {
	case m.cfg.MaxWeight == 0:
		return cmp.Or(r.weight, r.value.Bytes) + entryOverhead
	case m.cfg.Size == nil:
		return cmp.Or(r.weight, 1)
	default:
		return cmp.Or(r.weight, r.value.Bytes)
	}
}

// weight returns that of all the values.
func (m *machine[K]) weight() (sum int64) {
	for _, r := range m.records {
		sum += m.sizeOf(r)
	}
	return sum
}

// keptWeight returns the weight that a new value takes over from the record.
func (m *machine[K]) keptWeight(r *record) int64 {
	if m.cfg.Size != nil {
		return 0
	}
	return r.weight
}

// planFirstReload is for a record that is written now.
func (m *machine[K]) planFirstReload(r *record) {
	if after := cmp.Or(r.refreshAfter, m.cfg.RefreshAfter); after != 0 {
		r.reloadAt = time.Now().Add(after)
	}
	m.planReload(r)
}

// planReload follows any new deadline but a slide's. It never puts off a reload.
func (m *machine[K]) planReload(r *record) {
	if m.cfg.RefreshBefore == 0 || r.deadline.IsZero() {
		if r.refreshAfter == 0 && m.cfg.RefreshAfter == 0 {
			r.reloadAt = time.Time{}
		}
		return
	}
	at := r.deadline.Add(-m.cfg.RefreshBefore)
	if life := time.Until(r.deadline); life > 0 && life <= m.cfg.RefreshBefore {
		at = time.Now().Add(life / 2)
	}
	r.reloadAt = earlier(r.reloadAt, at)
}

// startLife reads ttl as Options.TTL is read.
func (m *machine[K]) startLife(r *record, ttl time.Duration, sliding bool) {
	r.ttl, r.exact = ttl, false
	if ttl < 0 {
		r.notAfter = earlier(r.notAfter, time.Now())
	}
	if ttl == 0 {
		ttl = m.cfg.TTL
	}
	r.deadline, r.slide = r.notAfter, 0
	if ttl != 0 && ttl != Forever {
		r.setDeadline(time.Now().Add(max(0, ttl)))
		if sliding && ttl > 0 {
			r.slide = ttl
		}
	}
}

// inherited returns the options that a reload keeps, if it gives none of its own.
func (m *machine[K]) inherited(key int) Options {
	r := m.records[key]
	if !m.servable(r) {
		return Options{}
	}
	return Options{
		TTL: r.ttl, Sliding: r.slide != 0, Pinned: r.pinned, Tags: r.tags, Cost: r.cost, NotAfter: r.notAfter,
		RefreshAfter: r.refreshAfter, Weight: m.keptWeight(r),
	}
}

// retention is how long past its deadline a value may be served.
func (m *machine[K]) retention() time.Duration {
	return max(m.cfg.StaleWhileRevalidate, m.cfg.StaleIfError)
}

func (m *machine[K]) servable(r *record) bool { return r.within(m.retention()) }

func (m *machine[K]) protected(r *record) bool {
	volatile := m.cfg.Policy == VolatileLRU || m.cfg.Policy == VolatileTTL
	return r.pinned || m.cfg.Policy == NoEviction || volatile && r.deadline.IsZero()
}

// tight reports whether the cache may lack free room for n more keys.
func (m *machine[K]) tight(n int) bool { return m.maxSize() != 0 || m.lacksEntries(n) }

func (m *machine[K]) lacksEntries(n int) bool {
	return m.cfg.MaxEntries > 0 && len(m.records)+len(m.failures)+n > m.cfg.MaxEntries
}

// tightFor is tight for one record. It is exact under MaxWeight, unless failures weigh too.
func (m *machine[K]) tightFor(r *record) bool {
	if m.cfg.MaxWeight == 0 || len(m.failures) > 0 {
		return m.tight(1)
	}
	return m.lacksEntries(1) || m.weight()+m.sizeOf(r) > m.cfg.MaxWeight
}

func (m *machine[K]) use(r *record) {
	r.used = m.step
	if r.slide != 0 {
		r.setDeadline(time.Now().Add(r.slide))
	}
}

// drop expects the key's value and its failure, if any, to leave.
func (m *machine[K]) drop(key int, cause Cause) {
	m.dropValue(key, cause)
	delete(m.failures, key)
}

func (m *machine[K]) dropValue(key int, cause Cause) {
	if r := m.records[key]; r != nil {
		if !r.live() {
			cause = Expired
		}
		m.leaving[r.value] = cause
	}
	delete(m.records, key)
}

// store expects the record to take the key's place.
func (m *machine[K]) store(key int, r *record) {
	m.drop(key, Replaced)
	if !m.servable(r) {
		m.leaving[r.value] = Expired
		return
	}
	m.mayEvict = m.mayEvict || m.tightFor(r)
	m.weights[r.value] = m.sizeOf(r)
	m.added += m.sizeOf(r)
	m.records[key], m.written, r.used = r, key, m.step
}

// refusals returns the errors with which the cache may refuse a record. The others are those that the
// same step may have stored first.
func (m *machine[K]) refusals(key int, r *record, others ...*record) error {
	var allowed []error
	entries, size := 1, m.sizeOf(r)+m.cache.engine.capacity.aside // the forecast's room is not for entries
	if m.maxSize() != 0 && size > m.maxSize() {
		allowed = append(allowed, ErrTooLarge)
	}
	for k, other := range m.records {
		if k != key {
			others = append(others, other)
		}
	}
	for _, other := range others {
		if other != r && m.protected(other) && m.servable(other) {
			entries, size = entries+1, size+m.sizeOf(other)
		}
	}
	if m.cfg.MaxEntries > 0 && entries > m.cfg.MaxEntries || m.maxSize() != 0 && size > m.maxSize() {
		allowed = append(allowed, ErrFull)
	}
	return errors.Join(allowed...)
}

// Check runs after every command.
func (m *machine[K]) Check(t *rapid.T) {
	m.checkDepartures(t)
	if m.pending == nil {
		require.NoError(t, m.cache.checkInvariants())
	}
	require.Len(t, m.records, m.cache.Len())

	stats := m.cache.Stats()
	require.LessOrEqual(t, stats.Negatives, len(m.failures), "a failure is remembered that should be forgotten")
	require.True(t, m.cfg.MaxEntries <= 0 || stats.Entries+stats.Negatives <= m.cfg.MaxEntries, "over MaxEntries")
	require.True(t, m.cfg.MaxBytes == 0 || stats.Bytes <= m.cfg.MaxBytes, "over MaxBytes")
	if m.cfg.MaxWeight != 0 {
		require.Equal(t, m.weight()+m.cache.engine.capacity.negatives.Used.Bytes.Load(), stats.Weight, "Stats.Weight")
		require.LessOrEqual(t, stats.Weight, m.cfg.MaxWeight)
	}
	if stats.Negatives == 0 {
		clear(m.failures)
	}

	for key, r := range m.records {
		require.True(t, r.withinAt(time.Now().Add(-2*time.Second), m.retention()), "key %d was not swept", key)
	}
	m.checkContents(t)
}

// checkContents compares the entries of the cache with the model's.
func (m *machine[K]) checkContents(t *rapid.T) {
	c, want := m.cache, map[K]item{}
	for number, r := range m.records {
		key := m.keys[number]
		e, ok := c.Peek(key)
		if ok != r.live() || ok && (e.Value != r.value || !e.ExpiresAt.Equal(r.deadline)) {
			t.Fatalf("key %d is %+v; want %+v until %v", number, e, r.value, r.deadline)
		}
		if ok {
			want[key] = r.value
		}
		e, ok = c.PeekStale(key)
		if ok != m.servable(r) || ok && (e.Value != r.value || e.Stale == r.live()) {
			t.Fatalf("PeekStale of key %d is %+v; want %+v until %v", number, e, r.value, r.deadline)
		}
		if cost := attrsIn(c, key).cost; cost != r.cost {
			t.Fatalf("key %d costs %v; want %v", number, cost, r.cost)
		}
	}
	if got := maps.Collect(c.All()); !maps.Equal(want, got) {
		require.Equal(t, want, got, "All")
	}
}

// held returns the values in the cache's tables, whether they may be served or not.
func (m *machine[K]) held() map[item]bool {
	values := map[item]bool{}
	m.cache.engine.eachShard(func(s *shard) {
		for slot := range s.values.All() {
			var value erased.Var[item]
			slot.CopyValue(erased.To(&value))
			values[value.V] = true
		}
	})
	return values
}

// noteGone stands in for OnRemove, in a cache that has none.
func (m *machine[K]) noteGone() {
	held := m.held()
	for value, cause := range m.leaving {
		if !held[value] {
			m.left = append(m.left, departure{value: value, cause: cause})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(m.records)) {
		if r := m.records[key]; !held[r.value] {
			m.left = append(m.left, departure{key, r.value, r.causeOfLoss()})
		}
	}
}

// checkDepartures holds what has left against what had to leave and what was allowed to.
func (m *machine[K]) checkDepartures(t *rapid.T) {
	if m.cfg.OnRemove == nil {
		m.noteGone()
	}
	want := m.before
	want.WeightAdded += uint64(m.added)
	for _, d := range m.left {
		switch d.cause {
		case Evicted:
			want.Evictions++
			want.WeightEvicted += uint64(m.weights[d.value])
		case Expired:
			want.Expirations++
		}
		if cause, ok := m.leaving[d.value]; ok {
			evictedFirst := m.several && m.mayEvict && d.cause == Evicted
			require.True(t, d.cause == cause || evictedFirst, "%v should have left as %v", d, cause)
			delete(m.leaving, d.value)
			continue
		}
		r := m.records[d.key]
		require.True(t, r != nil && r.value == d.value, "%v left twice, or was never there", d)
		if m.servable(r) {
			m.checkVictim(t, d.key, r)
		}
		require.Equal(t, r.causeOfLoss(), d.cause)
		delete(m.records, d.key)
	}
	require.Empty(t, m.leaving, "these did not leave, or OnRemove did not run")
	m.before = m.cache.Stats()
	if !m.unseenEvictions() {
		require.Equal(t, want.Evictions, m.before.Evictions, "Stats.Evictions")
		require.Equal(t, want.Expirations, m.before.Expirations, "Stats.Expirations")
		if m.cfg.MaxWeight != 0 {
			require.Equal(t, want.WeightAdded, m.before.WeightAdded, "Stats.WeightAdded")
			require.Equal(t, want.WeightEvicted, m.before.WeightEvicted, "Stats.WeightEvicted")
		}
	}
	m.callbacks.Lock()
	defer m.callbacks.Unlock()
	m.left, m.added, m.written, m.several, m.mayEvict = nil, 0, -1, false, false
	m.step++
}

// unseenEvictions reports whether the step may have stored a value and evicted it, with no word of either.
func (m *machine[K]) unseenEvictions() bool { return m.cfg.OnRemove == nil && m.several && m.mayEvict }

func (m *machine[K]) checkVictim(t *rapid.T, key int, victim *record) {
	require.True(t, m.mayEvict, "key %d was evicted without need", key)
	require.False(t, m.protected(victim), "key %d is protected", key)
	if m.several {
		return
	}
	require.NotEqual(t, m.written, key, "a key was its own victim")
	negatives := m.cache.engine.capacity.negatives.Used.Load()
	overShare := m.cfg.MaxEntries > 0 && negatives.Entries > int64(m.cfg.MaxEntries/10) || m.maxSize() != 0 && negatives.Bytes > m.maxSize()/10
	require.False(t, overShare, "key %d was evicted before the negative entries beyond their tenth", key)
	for k, other := range m.records {
		if m.cfg.Shards > 1 || k == m.written || m.protected(other) || !other.live() {
			continue
		}
		if m.cfg.OnRemove == nil && slices.ContainsFunc(m.left, func(d departure) bool { return d.value == other.value }) {
			continue // it left too, and may have gone first
		}
		switch m.cfg.Policy {
		case LRU, VolatileLRU:
			require.LessOrEqual(t, victim.used, other.used, "key %d was evicted before %d", key, k)
		case VolatileTTL:
			require.False(t, other.deadline.Before(victim.deadline), "key %d was evicted before %d", key, k)
		}
	}
}
