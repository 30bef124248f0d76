package memcachetier

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
)

// A steady is a server that answers a check at once or never, so that a test can run on synctest's clock.
// Its journal stands still until the test announces.
type steady struct {
	stalled atomic.Bool
	checks  atomic.Int64
	count   atomic.Int64
	message []byte   // of every number
	marks   sync.Map // by name
}

func (d *steady) Exchange(ctx context.Context, batch []command) ([]reply, error) {
	if d.stalled.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	replies := make([]reply, len(batch))
	for i, c := range batch {
		value := d.message
		switch {
		case c.verb != get:
			d.marks.Store(c.item.Key, c.item.Value)
		case c.route != "":
			stored, _ := d.marks.Load(c.item.Key)
			value, _ = stored.([]byte)
		case strings.Count(c.item.Key, ":") == 2:
			d.checks.Add(1)
			value = strconv.AppendInt(nil, 2e18+d.count.Load(), 10)
		}
		if value != nil {
			replies[i] = reply{ok: true, item: &memcache.Item{Value: value}}
		}
	}
	return replies, nil
}

func (*steady) ProbeFor(c command) command { return c }
func (*steady) IsFull(error) bool          { return false }

func startSteady(t *testing.T, cfg Config) (*steady, *defter.Cache[string, string], *store) {
	cfg.Namespace, cfg.TTL, cfg.Timeout = "shop", time.Hour, time.Minute
	local, err := defter.New(defter.Config[string, string]{MaxEntries: 10})
	require.NoError(t, err)
	core, err := fleet.New(local, cfg.shared())
	require.NoError(t, err)
	d := &steady{message: []byte("\x01kanother-instance\x01k")}
	s := newStore(&core.Member, memcache.New("/never/dialled"), cfg, time.Minute)
	s.conn.Driver = d
	core.Start(s)
	t.Cleanup(func() { _, _ = core.Close(), local.Close() })
	require.NoError(t, errors.Join(local.Set("k", "old"), local.Set("other", "value")))
	return d, local, s
}

func TestR3WriteIsAppliedWithinMaxLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, local, s := startSteady(t, Config{})
		time.Sleep(time.Minute + time.Nanosecond)
		require.EqualValues(t, 1+4*60, d.checks.Load())
		require.Equal(t, 2, local.Len())

		d.count.Add(1)
		time.Sleep(time.Second / 4)
		require.Equal(t, map[string]string{"other": "value"}, maps.Collect(local.All()))
		require.Equal(t, Stats{}, s.Stats())
	})
}

func TestR3UncheckedL1IsEmptiedInTime(t *testing.T) {
	for outageLag, want := range map[time.Duration]time.Duration{0: time.Second, time.Millisecond: time.Second, time.Minute: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			d, local, s := startSteady(t, Config{OutageLag: outageLag})
			d.stalled.Store(true)
			for range 3 {
				require.NoError(t, local.Set("k", "old"))
				resyncs, began := s.Stats().Resyncs, time.Now()
				for s.Stats().Resyncs == resyncs {
					require.Less(t, time.Since(began), want)
					time.Sleep(want / 100)
				}
				require.Greater(t, time.Since(began), want*3/4, "until then L1 serves")
				require.Zero(t, local.Len())
				require.True(t, s.Stats().Degraded)
			}
		})
	}
}

func TestOutageLagOfForeverKeepsL1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, local, s := startSteady(t, Config{OutageLag: defter.Forever})
		d.stalled.Store(true)
		time.Sleep(time.Hour)
		require.Equal(t, 2, local.Len())

		d.count.Add(1)
		d.stalled.Store(false)
		time.Sleep(2 * time.Minute)
		require.Equal(t, 1, local.Len(), "it has caught up")
		require.False(t, s.Stats().Degraded)
	})
}

func TestR3DisputeKeepsToMaxLagWhateverOutageLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, local, s := startSteady(t, Config{OutageLag: defter.Forever})
		contest := func() {
			d.marks.Store(s.keys.mark, disputed("1 another"))
			time.Sleep(time.Second / 10)
		}
		for range 5 {
			require.NoError(t, local.Set("k", "old"))
			for range 9 {
				contest()
			}
			require.Zero(t, local.Len())
			require.True(t, s.Stats().Degraded)
		}
		require.ErrorIs(t, s.Stats().LastError, errDisputed)

		time.Sleep(time.Second * 3 / 4)
		require.True(t, s.Stats().Degraded, "the other may only be slow")
		time.Sleep(time.Second)
		require.False(t, s.Stats().Degraded)
	})
}

func TestR3InstanceThatIsFarBehindEmptiesL1(t *testing.T) {
	for behind, left := range map[int64]int{maxBehind: 1, maxBehind + 1: 0, -1: 0} {
		synctest.Test(t, func(t *testing.T) {
			d, local, _ := startSteady(t, Config{})
			d.count.Add(behind)
			time.Sleep(time.Second)
			require.Equal(t, left, local.Len(), behind)
		})
	}
}

func TestR3InstancesFollowByThemselves(t *testing.T) {
	fleettest.EachWrite(t, func(t *testing.T, write func(*fleettest.Instance, string, string) error) {
		f := newFleet(t)
		f.maxLag, f.outageLag = 20*time.Millisecond, defter.Forever
		a, b := f.Join(), f.Join()
		require.Empty(t, b.Get("k"))
		for _, value := range []string{"first", "second"} {
			require.NoError(t, write(a, "k", value))
			f.Until("b has it", func() bool { return b.Get("k") == value })
		}
	})
}

func TestChecksReadTheMarksOneCounterAndEachWriteOnce(t *testing.T) {
	f := newFleet(t)
	a := f.Join()
	var requests []string
	var mu sync.Mutex
	f.sent = func(request string) {
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, request)
	}
	b := f.Join()
	for i := range 100 {
		f.DB.Put(strconv.Itoa(i), "value")
		b.Get(strconv.Itoa(i))
	}
	counter := "gets " + f.keys.announcements.counter() + "\r\n"

	requests = nil
	require.True(t, f.CaughtUp(b))
	marks := slices.Repeat([]string{"gets " + f.keys.server + " " + f.keys.mark + "\r\n"}, *servers)
	require.Equal(t, append(marks, counter), requests)

	for i := range 10 {
		require.NoError(t, a.Delete(bg, strconv.Itoa(i)))
	}
	requests = nil
	require.True(t, f.CaughtUp(b))
	requests = requests[len(marks):]
	require.Equal(t, counter, requests[0])
	require.LessOrEqual(t, len(requests), 1+*servers)
	require.Equal(t, 10, strings.Count(strings.Join(requests[1:], ""), "defter:"))
	require.Equal(t, 90, b.Local.Len())
	require.EqualValues(t, 100, f.DB.Queries.Load())
}

func TestCheckWaitsForAnAnnouncementOnItsWay(t *testing.T) {
	f := newFleet(t)
	var reads atomic.Int64
	var arrive atomic.Pointer[func()]
	f.sent = func(request string) {
		if strings.HasPrefix(request, "gets "+f.keys.announcements.counter()+":") && reads.Add(1) == 2 {
			(*arrive.Load())()
		}
	}
	b := f.Join()
	f.Until("it waits", func() bool { // a busy machine may spoil a try
		reads.Store(0)
		n, err := f.client.Increment(f.keys.announcements.counter(), 1)
		require.NoError(t, err)
		arrive.Store(new(func() { f.put(f.keys.announcements.message(int64(n)), []byte("\x01kanother-instance\x01k")) }))
		require.NoError(t, errors.Join(b.Local.Set("k", "old"), b.Local.Set("other", "value")))
		return f.CaughtUp(b) && b.Holds("other") && !b.Holds("k")
	})
}

func TestR3AnnouncementOverTheServersLimitEmptiesL1(t *testing.T) {
	f := newFleet(t)
	a, _ := f.Join(), f.Join()
	f.DB.Put("k", "old")
	f.Agrees("k")
	tags := []string{fleettest.TagOf("k")}
	for i := range 20 {
		tags = append(tags, strconv.Itoa(i)+strings.Repeat("x", 60<<10))
	}
	f.DB.Put("k", "new")
	require.NoError(t, a.InvalidateTag(bg, tags...))
	f.Agrees("k")
}
