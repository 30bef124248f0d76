package memcachetier

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
)

// before has do called once, ahead of the first command with the prefix from an instance that joins later.
func (f *rig) before(prefix string, do func()) {
	var done atomic.Bool
	f.sent = func(request string) {
		if strings.Contains("\n"+request, "\n"+prefix) && done.CompareAndSwap(false, true) {
			do()
		}
	}
}

func TestR1LoadThatEndsBetweenReadAndClaimIsUsed(t *testing.T) {
	f := newFleet(t)
	a := f.Join()
	f.before("add defter:lease:", func() { a.Get("k") })
	b := f.Join()
	f.DB.Put("k", "value")
	require.Equal(t, "value", b.Get("k"))
	require.EqualValues(t, 1, f.DB.Queries.Load())
	_, err := f.client.Get(f.keys.entry("k").lease)
	require.ErrorIs(t, err, memcache.ErrCacheMiss)
}

func TestR1SlowLoadRenewsItsLease(t *testing.T) {
	f := newFleet(t)
	f.Config.Lease = time.Second
	a, b := f.Join(), f.Join()
	f.Until("a load outlasts its lease's first life", func() bool { // a busy machine may spoil a try
		key, queries := fleet.Nonce(), f.DB.Queries.Load()
		finish := a.SlowGet(key)
		waiter := fleettest.Async(func() string { return b.Get(key) })
		time.Sleep(time.Duration(seconds(f.Config.Lease))*time.Second + 300*time.Millisecond)
		finish()
		<-waiter
		return f.DB.Queries.Load() == queries+1
	})
}

// Memcached's cas ids begin again after a restart, so the same steps give the next load the same ones.
func TestR2RecordThatArrivesAfterARestartIsNotServed(t *testing.T) {
	fleettest.EachWrite(t, func(t *testing.T, write func(*fleettest.Instance, string, string) error) {
		f := newFleet(t)
		a, _ := f.Join(), f.Join()
		f.DB.Put("k", "old")
		a.Get("k")
		old := f.Record("k")

		f.Restart()
		f.Until("the write gets through", func() bool { return write(a, "k", "new") == nil })
		f.Agrees("k")
		f.Overwrite("k", old)
		f.Agrees("k")
	})
}

func TestR2WriteAfterASetHasItsLeaseWins(t *testing.T) {
	fleettest.EachWrite(t, func(t *testing.T, write func(*fleettest.Instance, string, string) error) {
		f := newFleet(t)
		a := f.Join()
		for _, step := range []string{"set defter:token:", "gets defter:tag:", "set defter:record:", "touch", "cas", "incr"} {
			require.NoError(t, a.Set(bg, "k", "first", fleettest.Tagged("k")))
			f.DB.Put("k", "old")
			f.before(step, func() { assert.NoError(t, write(a, "k", "new")) })
			require.NoError(t, f.Join().Set(bg, "k", "old", fleettest.Tagged("k")))
			require.Equal(t, "new", f.DB.Row("k"), step)
			f.Agrees("k")
		}
	})
}

// Each item goes, or is damaged, while a slow load and a write race.
func TestR2LossOfAnyItemRevivesNothing(t *testing.T) {
	fleettest.EachWrite(t, func(t *testing.T, write func(*fleettest.Instance, string, string) error) {
		f := newFleet(t)
		a, b := f.Join(), f.Join()
		e := f.keys.entry("k")
		last := func(j journal) string {
			found, err := f.stores[a].get(bg, j.counter())
			require.NoError(t, err)
			return j.message(j.countIn(found))
		}
		items := []func() string{func() string { return last(f.keys.stamps) }, func() string { return last(f.keys.announcements) }}
		for _, item := range []string{e.record, e.token, e.guard, f.keys.tag(fleettest.TagOf("k")), f.keys.stamps.counter(), f.keys.announcements.counter()} {
			items = append(items, func() string { return item })
		}
		for _, item := range items {
			for _, lose := range []func(string){f.evict, func(item string) { f.put(item, []byte("garbage")) }} {
				f.DB.Put("k", "old")
				require.NoError(t, a.Delete(bg, "k"))
				f.Settle()
				finish := b.SlowGet("k")
				require.NoError(t, write(a, "k", "new"))
				lose(item())
				finish()
				a.Local.Delete("k")
				require.Equal(t, "new", a.Get("k"), item())
				f.Agrees("k")
			}
		}
	})
}

func TestDamagedCounterStopsNoWrite(t *testing.T) {
	f := newFleet(t)
	a, _ := f.Join(), f.Join()
	for _, garbage := range []string{"", "garbage", strings.Repeat("x", 19), strings.Repeat("9", 19)} {
		f.DB.Put("k", "old")
		require.NoError(t, a.Clear(bg))
		f.Agrees("k")
		f.put(f.keys.stamps.counter(), []byte(garbage))
		f.put(f.keys.announcements.counter(), []byte(garbage))
		f.DB.Put("k", "new")
		require.NoError(t, a.InvalidateTag(bg, fleettest.TagOf("k")), garbage)
		f.Agrees("k")

		resyncs := a.Stats().Resyncs
		f.Settle()
		require.Equal(t, resyncs, a.Stats().Resyncs, "the counter is mended")
	}
}
