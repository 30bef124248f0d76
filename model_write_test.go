package defter

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// write models a write that returned err.
func (m *machine[K]) write(t *rapid.T, key int, r *record, err error) {
	if err == nil {
		m.pending.overrule(key, Replaced)
		m.store(key, r)
		return
	}
	m.pending.overrule(key, Deleted)
	allowed := m.refusals(key, r)
	justified := func(kind error) bool { return errors.Is(err, kind) && errors.Is(allowed, kind) }
	require.True(t, justified(ErrFull) || justified(ErrTooLarge), "refused without need: %v", err)
	delete(m.failures, key)
	if old := m.records[key]; !old.live() || !m.protected(old) {
		m.drop(key, Deleted)
	}
}

func (m *machine[K]) Set(t *rapid.T) {
	key, value := m.drawKey(t), m.newItem(t)
	m.write(t, key, m.newRecord(value, Options{}), m.cache.Set(m.keys[key], value))
}

func (m *machine[K]) SetWith(t *rapid.T) {
	key, value, opts := m.drawKey(t), m.newItem(t), anyOptions.Draw(t, "options")
	m.write(t, key, m.newRecord(value, opts), m.cache.SetWith(m.keys[key], value, opts))
}

// Fill keeps the cache near its cap, where the faults are.
func (m *machine[K]) Fill(t *rapid.T) {
	first, opts := anyKey.Draw(t, "first"), anyOptions.Draw(t, "options")
	for key := first; key < first+fillKeys; key++ {
		value := item{ID: m.nextID()}
		m.write(t, key, m.newRecord(value, opts), m.cache.SetWith(m.keys[key], value, opts))
		m.checkDepartures(t)
	}
}

// FillPlain is Fill with no options.
func (m *machine[K]) FillPlain(t *rapid.T) {
	first := anyKey.Draw(t, "first")
	for key := first; key < first+fillKeys; key++ {
		value := item{ID: m.nextID()}
		m.write(t, key, m.newRecord(value, Options{}), m.cache.Set(m.keys[key], value))
		m.checkDepartures(t)
	}
}

func (m *machine[K]) SetIfAbsent(t *rapid.T) {
	key, value := m.drawKey(t), m.newItem(t)
	actual, loaded, err := m.cache.SetIfAbsent(m.keys[key], value)
	r := m.records[key]
	require.Equal(t, r.live(), loaded)
	if loaded {
		require.Equal(t, r.value, actual)
		m.use(r)
		return
	}
	m.write(t, key, m.newRecord(value, Options{}), err)
}

func (m *machine[K]) Update(t *rapid.T) {
	key, value, writes := m.drawKey(t), m.newItem(t), rapid.Bool().Draw(t, "writes")
	old, r := m.records[key], m.newRecord(value, Options{})
	_, err := m.cache.Update(m.keys[key], func(was item, found bool) (item, bool) {
		require.Equal(t, old.live(), found)
		if found {
			require.Equal(t, old.value, was)
			*r = *old
			r.value, r.weight = value, m.keptWeight(old)
		}
		return value, writes
	})
	if writes {
		m.write(t, key, r, err)
	}
}

func (m *machine[K]) Touch(t *rapid.T) {
	key, ttl := m.drawKey(t), anyTTL.Draw(t, "ttl")
	r := m.records[key]
	require.Equal(t, r.live(), m.cache.Touch(m.keys[key], ttl))
	if r.live() {
		m.startLife(r, ttl, r.slide != 0)
		m.planReload(r)
		r.used = m.step
		if !r.live() {
			m.dropValue(key, Expired)
		}
	}
}

func (m *machine[K]) Get(t *rapid.T) { m.get(t, m.drawKey(t), m.cache.Get) }

func (m *machine[K]) GetEntry(t *rapid.T) {
	key := m.drawKey(t)
	var e Entry[K, item]
	m.get(t, key, func(key K) (_ item, ok bool) {
		e, ok = m.cache.GetEntry(key)
		return e.Value, ok
	})
	if r := m.records[key]; r.live() {
		require.True(t, e.Key == m.keys[key] && e.ExpiresAt.Equal(r.deadline) && !e.Stale, "got %+v; want it until %v", e, r.deadline)
	} else {
		require.Zero(t, e)
	}
}

// Scan gets a run of keys, each twice, since the second hit on an entry can take a shorter path.
func (m *machine[K]) Scan(t *rapid.T) {
	first := anyKey.Draw(t, "first")
	for key := first; key < first+fillKeys; key++ {
		m.get(t, key, m.cache.Get)
		m.get(t, key, m.cache.Get)
		m.step++
	}
}

func (m *machine[K]) get(t *rapid.T, key int, get func(K) (item, bool)) {
	want := m.cache.Stats()
	value, ok := get(m.keys[key])
	r := m.records[key]
	require.Equal(t, r.live(), ok)
	if ok {
		require.Equal(t, r.value, value)
		m.use(r)
		want.Hits++
	} else {
		want.Misses++
	}
	got := m.cache.Stats()
	require.True(t, got.Hits == want.Hits && got.Misses == want.Misses, "the lookup was miscounted")
}

func (m *machine[K]) Delete(t *rapid.T) {
	key := m.drawKey(t)
	require.Equal(t, m.records[key].live(), m.cache.Delete(m.keys[key]))
	m.drop(key, Deleted)
	m.pending.overrule(key, Deleted)
}

func (m *machine[K]) DeleteIf(t *rapid.T) {
	key, matches := m.drawKey(t), rapid.Bool().Draw(t, "matches")
	r := m.records[key]
	value, deleted := m.cache.DeleteIf(m.keys[key], func(value item) bool {
		require.True(t, r.live() && value == r.value, "%v is not the live value", value)
		return matches
	})
	require.Equal(t, matches && r.live(), deleted)
	if deleted {
		require.Equal(t, r.value, value)
		m.drop(key, Deleted)
		m.pending.overrule(key, Deleted)
	}
}

// DeleteMany is one command, so that the cache is not emptied too often.
func (m *machine[K]) DeleteMany(t *rapid.T) {
	switch how := rapid.IntRange(0, 9).Draw(t, "how"); {
	case how < 6:
		m.invalidateTag(t)
	case how < 9:
		deleted := m.cache.DeleteFunc(func(key K, _ item) bool { return m.keys.number(key)%5 == 0 })
		require.Equal(t, m.dropAll(func(key int, _ *record) bool { return key%5 == 0 }), deleted)
		m.forgetUnstored()
	default:
		m.cache.Clear()
		m.dropAll(func(int, *record) bool { return true })
		m.forgetUnstored()
	}
}

func (m *machine[K]) invalidateTag(t *rapid.T) {
	tag := anyTag.Draw(t, "tag")
	tagged := func(_ int, r *record) bool { return r != nil && slices.Contains(r.tags, tag) }
	if m.pending != nil {
		// Removing a negative entry overrules the call, but the model cannot know that it is still there.
		if slices.ContainsFunc(m.pending.keys, func(key int) bool { return tagged(key, m.failures[key]) }) {
			return
		}
		m.pending.invalidated = append(m.pending.invalidated, tag)
	}
	m.cache.InvalidateTag(tag)
	maps.DeleteFunc(m.failures, tagged)
	m.dropAll(tagged)
}

func (m *machine[K]) dropAll(match func(int, *record) bool) (live int) {
	for key, r := range m.records {
		if !match(key, r) {
			continue
		}
		m.drop(key, Deleted)
		m.pending.overrule(key, Deleted)
		if r.live() {
			live++
		}
	}
	return live
}

// forgetUnstored is what Clear and DeleteFunc do to all that has no value to match.
func (m *machine[K]) forgetUnstored() {
	clear(m.failures)
	if m.pending != nil {
		m.pending.cleared = true
	}
}

func (m *machine[K]) Resize(t *rapid.T) {
	want := m.cfg
	var err error
	switch {
	case m.cfg.MaxWeight != 0 && (m.cfg.MaxEntries == 0 || rapid.Bool().Draw(t, "the weight")):
		want.MaxWeight = rapid.SampledFrom([]int64{1, 5, 10, 30, 500, 2000}).Draw(t, "weight")
		err = m.cache.SetMaxWeight(want.MaxWeight)
	case m.cfg.MaxEntries != 0:
		want.MaxEntries = rapid.IntRange(1, 30).Draw(t, "entries")
		err = m.cache.SetMaxEntries(want.MaxEntries)
	case m.cfg.MaxBytes < 1<<18:
		want.MaxBytes = rapid.Int64Range(4*entryOverhead, 14*entryOverhead).Draw(t, "bytes")
		err = m.cache.SetMaxBytes(want.MaxBytes)
	default:
		want.MaxBytes = rapid.Int64Range(1<<18, 1<<21).Draw(t, "bytes")
		err = m.cache.SetMaxBytes(want.MaxBytes)
	}
	if err == nil {
		m.cfg = want
		m.mayEvict = m.tight(0)
	} else {
		require.ErrorIs(t, err, ErrFull)
	}
	require.Equal(t, m.cfg.MaxEntries, m.cache.Config().MaxEntries)
	require.Equal(t, m.cfg.MaxBytes, m.cache.Config().MaxBytes)
	require.Equal(t, m.cfg.MaxWeight, m.cache.Config().MaxWeight)
}

func (m *machine[K]) Wait(t *rapid.T) {
	end := time.Now().Add(rapid.SampledFrom([]time.Duration{1, 100 * time.Millisecond, 2*time.Second - 1, 2 * time.Second, 7 * time.Second}).Draw(t, "for"))
	if p := m.pending; p != nil && p.atSoftTimeout != nil && !end.Before(p.began.Add(m.cfg.SoftTimeout)) {
		pass(time.Until(p.began.Add(m.cfg.SoftTimeout)) - 1)
		require.False(t, p.hasEnded(), "the caller left before SoftTimeout")
		pass(1)
		p.atSoftTimeout()
		p.atSoftTimeout = nil
	}
	pass(time.Until(end))
}

// scratchCache returns a cache that keeps every value and weight, with the times of the machine's.
func (m *machine[K]) scratchCache(t *rapid.T) *Cache[K, item] {
	c, err := New(Config[K, item]{
		MaxWeight: 1 << 40, Shards: 1, TTL: m.cfg.TTL, Sliding: m.cfg.Sliding,
		RefreshBefore: m.cfg.RefreshBefore, RefreshAfter: m.cfg.RefreshAfter, StaleIfError: m.retention(),
	})
	require.NoError(t, err)
	return c
}

func snapshotBytes[K comparable](t *rapid.T, c *Cache[K, item]) *bytes.Buffer {
	var data bytes.Buffer
	require.NoError(t, c.Save(&data))
	return &data
}

// stored returns the values that the cache holds, stale ones too, or that it took and lost again in the
// present step. A loaded value that it never took leaves as Deleted.
func (m *machine[K]) stored() map[item]bool {
	values := m.held()
	for _, d := range m.left {
		values[d.value] = d.cause != Deleted
	}
	return values
}

// Restore adds another cache's snapshot. Now and then it restarts from the cache's own instead, so
// that later commands show what became of tags, pins and sliding.
func (m *machine[K]) Restore(t *rapid.T) {
	if rapid.IntRange(0, 2).Draw(t, "restart") == 2 {
		data, records := snapshotBytes(t, m.cache), maps.Clone(m.records)
		require.NoError(t, m.cache.Close())
		m.dropAll(func(int, *record) bool { return true })
		m.forgetUnstored()
		m.checkDepartures(t)
		m.open(t, m.cfg)
		m.restore(t, data, records)
		return
	}
	other := &machine[K]{cfg: m.cfg}
	if m.cfg.TTL != 0 {
		other.cfg.TTL = rapid.SampledFrom([]time.Duration{m.cfg.TTL, 0, time.Minute}).Draw(t, "the donor's TTL")
	}
	if m.cfg.RefreshAfter != 0 {
		other.cfg.RefreshAfter = rapid.SampledFrom([]time.Duration{m.cfg.RefreshAfter, 0, time.Minute}).Draw(t, "the donor's RefreshAfter")
		if other.cfg.RefreshAfter == 0 {
			other.cfg.RefreshBefore = 0 // so that the snapshot says nothing of reloads
		}
	}
	donor, records := other.scratchCache(t), map[int]*record{}
	for _, key := range rapid.SliceOfN(anyKey, 0, 6).Draw(t, "keys") {
		value, opts := m.newItem(t), anyOptions.Draw(t, "options")
		require.NoError(t, donor.SetWith(m.keys[key], value, opts))
		records[key] = other.newRecord(value, opts)
	}
	m.restore(t, snapshotBytes(t, donor), records)
}

func (m *machine[K]) restore(t *rapid.T, data io.Reader, records map[int]*record) {
	var err error
	keys, wasEmpty := slices.Sorted(maps.Keys(records)), len(m.records) == 0
	p := m.begin(t, keys, func(_ context.Context, pause func(...int)) {
		err = m.cache.Restore(io.MultiReader(interlude(func() { pause() }), data))
	})
	m.meanwhile(t)
	m.finish(t)

	stored, tight := m.stored(), m.tight(len(keys))
	evicts := wasEmpty && m.cfg.Policy == LRU && m.cfg.Shards == 1
	var mayFail, mustFail bool
	for _, key := range keys {
		r, old := m.adopt(*records[key]), m.records[key]
		wanted := m.servable(r) && !p.outdated(key, r.tags)
		evicts = evicts || wanted && m.protected(r)
		switch {
		case stored[r.value]:
			require.True(t, wanted, "key %d was restored over later news", key)
			require.False(t, m.servable(old) && (!tight || old.live() && m.protected(old)), "key %d was restored over a value", key)
			m.drop(key, Evicted) // only an eviction makes way for it
			m.store(key, r)
		case !wanted:
		case m.servable(old) || m.failures[key].live():
			mayFail = mayFail || tight && m.protected(r) // if what it gives way to was evicted first
		default:
			require.True(t, tight, "key %d was left out", key)
			mustFail = mustFail || m.protected(r)
		}
	}
	m.several, m.mayEvict = true, tight && evicts

	noRoom := errors.Is(err, ErrFull) || errors.Is(err, ErrTooLarge)
	if !p.cleared {
		require.True(t, err == nil && !mustFail || noRoom && (mustFail || mayFail), "Restore returned %v", err)
	}
}

// adopt returns what a saved record becomes when it is restored now.
func (m *machine[K]) adopt(r record) *record {
	if r.ttl == 0 && !r.exact && m.cfg.TTL != 0 {
		r.setDeadline(earlier(r.deadline, time.Now().Add(m.cfg.TTL)))
		r.slide = min(r.slide, m.cfg.TTL)
	}
	if after := cmp.Or(r.refreshAfter, m.cfg.RefreshAfter); after != 0 {
		if r.reloadAt.IsZero() { // its age is not known
			r.reloadAt = time.Now()
		}
		r.reloadAt = earlier(r.reloadAt, time.Now().Add(after))
	}
	m.planReload(&r)
	return &r
}
