package memcachetier

import (
	"encoding/json"
	"math"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet/fleettest"
)

func TestNewNamesWhatIsWrong(t *testing.T) {
	f := newFleet(t)
	local, err := defter.New(f.LocalConfig)
	require.NoError(t, err)
	for want, spoil := range map[string]func(*Config){
		"Namespace is required": func(c *Config) { c.Namespace = "" },
		"TTL is 0s":             func(c *Config) { c.TTL = 0 },
		"MaxLag is -1s":         func(c *Config) { c.MaxLag = -time.Second },
		"MaxLag is 5ns":         func(c *Config) { c.MaxLag = 5 },
		"OutageLag is -1s":      func(c *Config) { c.OutageLag = -time.Second },
	} {
		cfg := f.config(f.Config)
		spoil(&cfg)
		_, err := New(local, f.client, cfg)
		require.ErrorContains(t, err, "memcachetier: Config."+want)
	}
	_, err = New[string, string](nil, f.client, f.config(f.Config))
	require.ErrorContains(t, err, "local is nil")
	_, err = New(local, nil, f.config(f.Config))
	require.ErrorContains(t, err, "client is nil")
	_, err = New(local, memcache.New(), f.config(f.Config))
	require.ErrorContains(t, err, "memcachetier: client has no servers")
}

func TestItemNamesAreLegalAndNeverCollide(t *testing.T) {
	legal := regexp.MustCompile(`^[!-~]{1,250}$`)
	seen := make(map[string]bool)
	add := func(items ...string) {
		for _, item := range items {
			require.True(t, legal.MatchString(item) && !seen[item], "%q", item)
			seen[item] = true
		}
	}
	for _, namespace := range fleettest.AwkwardNames {
		ks := newKeyspace(namespace)
		add(ks.guards[:]...)
		add(ks.server, ks.mark)
		add(ks.announcements.counter(), ks.announcements.message(math.MaxInt64), ks.stamps.counter(), ks.stamps.message(math.MaxInt64))
		for _, name := range fleettest.AwkwardNames {
			e := ks.entry(name)
			add(e.record, e.token, e.lease, ks.tag(name))
		}
	}
}

func TestWritesLeaveOthersItemsAlone(t *testing.T) {
	f := newFleet(t)
	a := f.Join()
	f.put("theirs", []byte("value"))
	for name, write := range fleettest.Writes {
		require.NoError(t, write(bg, a, "x\r\ndelete theirs\r\nflush_all\r\n"), name)
	}
	_, err := f.client.Get("theirs")
	require.NoError(t, err)
}

// The fixture holds the items that the first release stored, and must never be written again.
func TestFixtureIsServed(t *testing.T) {
	f := newFleet(t)
	f.Config.Namespace = "shop"
	f.keys = newKeyspace("shop")
	fixture, err := os.ReadFile("testdata/items-v2.json")
	require.NoError(t, err)
	var stored map[string][]byte
	require.NoError(t, json.Unmarshal(fixture, &stored))
	for item, value := range stored {
		f.put(item, value)
	}

	a := f.Join()
	e, err := a.GetOrLoadWith(bg, "price:42", f.DB.Load)
	require.NoError(t, err)
	require.Equal(t, "9.99 €", e.Value)
	require.InDelta(t, 50, time.Until(e.ExpiresAt).Minutes(), 1, "its writer's clock is far ahead, so its whole life counts, less the grace")

	// Instances of different releases run side by side, so these cannot change either.
	require.Contains(t, stored, f.keys.entry("price:42").token)
	require.Contains(t, stored, f.keys.stamps.counter())
	s := f.stores[a]
	s.heard.Add(-1)
	require.NoError(t, s.check(bg))
	require.False(t, a.Holds("price:42"), "the last announcement names its tag")
	require.Zero(t, a.Stats().Resyncs)
}

func TestSeconds(t *testing.T) {
	const month = 30 * 24 * time.Hour
	for life, want := range map[time.Duration]int32{
		time.Nanosecond: 2, 300 * time.Millisecond: 2, time.Second: 2, time.Second + 1: 3,
		month - time.Second: 2_592_000, month: never, defter.Forever: never,
	} {
		require.Equal(t, want, seconds(life), life)
	}
}

func TestRecordAndTokenExpire(t *testing.T) {
	f := newFleet(t)
	var mu sync.Mutex
	var requests strings.Builder
	f.sent = func(request string) {
		mu.Lock()
		defer mu.Unlock()
		requests.WriteString(request)
	}
	f.Join().GetWith("k", fleettest.Returning("value", defter.Options{TTL: 10 * time.Minute}, nil))
	e := f.keys.entry("k")
	require.Regexp(t, "set "+e.record+" 0 (5[4-9].|60[01]) ", requests.String())
	require.Regexp(t, "touch "+e.token+" (6[6-9].|7[0-2].)\r", requests.String())
}

func TestR6ValueOverTheServersLimitStaysInL1(t *testing.T) {
	for name, limit := range map[string]int{"the default MaxRecordBytes": 0, "the server": 8 << 20} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.Config.MaxRecordBytes = limit
			a, b := f.Join(), f.Join()
			fits, large := strings.Repeat("x", 1<<20-1200), strings.Repeat("x", 1<<20)
			require.NoError(t, a.Set(bg, "k", fits, defter.Options{}))
			require.Len(t, b.Get("k"), len(fits))

			f.DB.Put("k", large)
			require.ErrorIs(t, a.Set(bg, "k", large, defter.Options{}), defter.ErrTooLarge)
			f.Settle()
			for _, in := range f.Members {
				require.Len(t, in.Get("k"), len(large))
				require.True(t, in.Holds("k"))
				stats := in.Stats()
				require.ErrorIs(t, stats.LastError, defter.ErrTooLarge)
				require.Equal(t, Stats{SharedHits: stats.SharedHits, Loads: 1, Unshared: 1, LastError: stats.LastError}, stats)
			}
		})
	}
}
