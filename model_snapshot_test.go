package defter

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// scratchCache returns a cache with no cap, and the TTL and windows of the machine's.
func (m *machine) scratchCache(t *rapid.T) *Cache[int, item] {
	c, err := New(modelConfig{
		MaxEntries: Unlimited, Shards: 1, TTL: m.cfg.TTL, Sliding: m.cfg.Sliding,
		RefreshBefore: m.cfg.RefreshBefore, StaleIfError: m.retention(),
	})
	require.NoError(t, err)
	return c
}

func snapshotBytes(t *rapid.T, c *Cache[int, item]) *bytes.Buffer {
	var data bytes.Buffer
	require.NoError(t, c.Save(&data))
	return &data
}

// stored returns the values that the cache holds, stale ones too, or that left in the present step.
func (m *machine) stored(t *rapid.T) map[item]bool {
	values := map[item]bool{}
	for _, d := range m.left {
		values[d.value] = true
	}
	// DeleteFunc sees stale values. It also forgets failures, so it is called on a copy.
	c := m.scratchCache(t)
	require.NoError(t, c.Restore(snapshotBytes(t, m.cache)))
	c.DeleteFunc(func(_ int, value item) bool {
		values[value] = true
		return true
	})
	return values
}

// Restore adds another cache's snapshot. Now and then it restarts from the cache's own instead, so
// that later commands show what became of tags, pins and sliding.
func (m *machine) Restore(t *rapid.T) {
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
	other := &machine{cfg: m.cfg}
	if m.cfg.TTL != 0 {
		other.cfg.TTL = rapid.SampledFrom([]time.Duration{m.cfg.TTL, 0, time.Minute}).Draw(t, "the donor's TTL")
	}
	donor, records := other.scratchCache(t), map[int]*record{}
	for _, key := range rapid.SliceOfN(anyKey, 0, 6).Draw(t, "keys") {
		value, opts := m.newItem(t), anyOptions.Draw(t, "options")
		require.NoError(t, donor.SetWith(key, value, opts))
		records[key] = other.newRecord(value, opts)
	}
	m.restore(t, snapshotBytes(t, donor), records)
}

func (m *machine) restore(t *rapid.T, data io.Reader, records map[int]*record) {
	var err error
	keys, wasEmpty := slices.Sorted(maps.Keys(records)), len(m.records) == 0
	p := m.begin(t, keys, func(_ context.Context, pause func(...int)) {
		err = m.cache.Restore(io.MultiReader(interlude(func() { pause() }), data))
	})
	m.meanwhile(t)
	m.finish(t)

	stored, tight := m.stored(t), m.tight(len(keys))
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
func (m *machine) adopt(r record) *record {
	if r.ttl == 0 && !r.exact && m.cfg.TTL != 0 {
		r.setDeadline(earlier(r.deadline, time.Now().Add(m.cfg.TTL)))
		r.slide = min(r.slide, m.cfg.TTL)
	}
	m.planReload(&r)
	return &r
}
