package defter

import (
	"errors"
	"maps"
	"slices"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// write models a write that returned err.
func (m *machine) write(t *rapid.T, key int, r *record, err error) {
	m.pending.overrule(key)
	if err == nil {
		m.store(key, r)
		return
	}
	allowed := m.refusals(key, r)
	justified := func(kind error) bool { return errors.Is(err, kind) && errors.Is(allowed, kind) }
	require.True(t, justified(ErrFull) || justified(ErrTooLarge), "refused without need: %v", err)
	delete(m.failures, key)
	if old := m.records[key]; !old.live() || !m.protected(old) {
		m.drop(key, Deleted)
	}
}

func (m *machine) Set(t *rapid.T) {
	key, value := m.drawKey(t), m.newItem(t)
	m.write(t, key, m.newRecord(value, Options{}), m.cache.Set(key, value))
}

func (m *machine) SetWith(t *rapid.T) {
	key, value, opts := m.drawKey(t), m.newItem(t), anyOptions.Draw(t, "options")
	m.write(t, key, m.newRecord(value, opts), m.cache.SetWith(key, value, opts))
}

// Fill keeps the cache near its cap, where the faults are.
func (m *machine) Fill(t *rapid.T) {
	first, opts := anyKey.Draw(t, "first"), anyOptions.Draw(t, "options")
	for key := first; key < first+10; key++ {
		value := item{ID: m.nextID()}
		m.write(t, key, m.newRecord(value, opts), m.cache.SetWith(key, value, opts))
		m.checkDepartures(t)
	}
}

func (m *machine) SetIfAbsent(t *rapid.T) {
	key, value := m.drawKey(t), m.newItem(t)
	actual, loaded, err := m.cache.SetIfAbsent(key, value)
	r := m.records[key]
	require.Equal(t, r.live(), loaded)
	if loaded {
		require.Equal(t, r.value, actual)
		m.use(r)
		return
	}
	m.write(t, key, m.newRecord(value, Options{}), err)
}

func (m *machine) Update(t *rapid.T) {
	key, value, writes := m.drawKey(t), m.newItem(t), rapid.Bool().Draw(t, "writes")
	old, r := m.records[key], m.newRecord(value, Options{})
	_, err := m.cache.Update(key, func(was item, found bool) (item, bool) {
		require.Equal(t, old.live(), found)
		if found {
			require.Equal(t, old.value, was)
			*r = *old
			r.value = value
		}
		return value, writes
	})
	if writes {
		m.write(t, key, r, err)
	}
}

func (m *machine) Touch(t *rapid.T) {
	key, ttl := m.drawKey(t), anyTTL.Draw(t, "ttl")
	r := m.records[key]
	require.Equal(t, r.live(), m.cache.Touch(key, ttl))
	if r.live() {
		m.startLife(r, ttl, r.slide != 0)
		m.planReload(r)
		r.used = m.step
		if !r.live() {
			m.dropValue(key, Expired)
		}
	}
}

func (m *machine) Get(t *rapid.T) {
	key := m.drawKey(t)
	value, ok := m.cache.Get(key)
	r := m.records[key]
	require.Equal(t, r.live(), ok)
	if ok {
		require.Equal(t, r.value, value)
		m.use(r)
	}
}

func (m *machine) Delete(t *rapid.T) {
	key := m.drawKey(t)
	require.Equal(t, m.records[key].live(), m.cache.Delete(key))
	m.drop(key, Deleted)
	m.pending.overrule(key)
}

func (m *machine) DeleteIf(t *rapid.T) {
	key, matches := m.drawKey(t), rapid.Bool().Draw(t, "matches")
	r := m.records[key]
	value, deleted := m.cache.DeleteIf(key, func(value item) bool {
		require.True(t, r.live() && value == r.value, "%v is not the live value", value)
		return matches
	})
	require.Equal(t, matches && r.live(), deleted)
	if deleted {
		require.Equal(t, r.value, value)
		m.drop(key, Deleted)
		m.pending.overrule(key)
	}
}

// DeleteMany is one command, so that the cache is not emptied too often.
func (m *machine) DeleteMany(t *rapid.T) {
	switch how := rapid.IntRange(0, 9).Draw(t, "how"); {
	case how < 6:
		m.invalidateTag(t)
	case how < 9:
		deleted := m.cache.DeleteFunc(func(key int, _ item) bool { return key%5 == 0 })
		require.Equal(t, m.dropAll(func(key int, _ *record) bool { return key%5 == 0 }), deleted)
		m.forgetUnstored()
	default:
		m.cache.Clear()
		m.dropAll(func(int, *record) bool { return true })
		m.forgetUnstored()
	}
}

func (m *machine) invalidateTag(t *rapid.T) {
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

func (m *machine) dropAll(match func(int, *record) bool) (live int) {
	for key, r := range m.records {
		if !match(key, r) {
			continue
		}
		m.drop(key, Deleted)
		m.pending.overrule(key)
		if r.live() {
			live++
		}
	}
	return live
}

// forgetUnstored is what Clear and DeleteFunc do to all that has no value to match.
func (m *machine) forgetUnstored() {
	clear(m.failures)
	if m.pending != nil {
		m.pending.cleared = true
	}
}

func (m *machine) Resize(t *rapid.T) {
	want := m.cfg
	var err error
	switch {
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
}

func (m *machine) Wait(t *rapid.T) {
	time.Sleep(rapid.SampledFrom([]time.Duration{1, 100 * time.Millisecond, 2*time.Second - 1, 2 * time.Second, 7 * time.Second}).Draw(t, "for"))
	synctest.Wait()
}
