package redistier

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
	"github.com/defter/defter/redistier/internal/redistest"
)

func TestNewNamesWhatIsWrong(t *testing.T) {
	f := newFleet(t)
	local, err := defter.New(f.LocalConfig)
	require.NoError(t, err)
	for want, spoil := range map[string]func(*Config){
		"Namespace is required": func(c *Config) { c.Namespace = "" },
		"Namespace has 65537":   func(c *Config) { c.Namespace = strings.Repeat("n", fleet.MaxName+1) },
		"Shape has 65":          func(c *Config) { c.Shape = strings.Repeat("s", 65) },
		"TTL is 0s":             func(c *Config) { c.TTL = 0 },
		"NegativeTTL is -1s":    func(c *Config) { c.NegativeTTL = -time.Second },
		"MaxRecordBytes is -1":  func(c *Config) { c.MaxRecordBytes = -1 },
		"MaxPending is -1":      func(c *Config) { c.MaxPending = -1 },
		"Timeout is 500ns":      func(c *Config) { c.Timeout = 500 },
		"DirectTimeout is 20ns": func(c *Config) { c.DirectTimeout = 20 },
		"Lease is -1s":          func(c *Config) { c.Lease = -time.Second },
		"OutageLag is -1s":      func(c *Config) { c.OutageLag = -time.Second },
		"Heartbeat is 2h":       func(c *Config) { c.Heartbeat = 2 * time.Hour },
	} {
		cfg := f.config(f.Config)
		spoil(&cfg)
		_, err := New(local, f.redis, cfg)
		require.ErrorContains(t, err, want)
	}

	_, err = New[string, string](nil, f.redis, f.config(f.Config))
	require.ErrorContains(t, err, "local is nil")
	for _, client := range []redis.UniversalClient{nil, (*redis.Client)(nil)} {
		_, err = New(local, client, f.config(f.Config))
		require.ErrorContains(t, err, "client is nil")
	}
}

func TestNamesNeverCollide(t *testing.T) {
	seen := make(map[string]bool)
	add := func(redisKey string) {
		_, rest, _ := strings.Cut(redisKey, "}") // so that the buckets' luck proves nothing
		require.False(t, seen[rest], "%q", redisKey)
		seen[rest] = true
	}
	for _, namespace := range fleettest.AwkwardNames {
		ks := newKeyspace(namespace)
		add(ks.journal)
		add(ks.guard(0))
		add(ks.adopter(0))
		for _, name := range fleettest.AwkwardNames {
			add(ks.record(name))
			add(ks.lease(name))
			add(ks.tag(name))
			require.Equal(t, []string{ks.record(name), ks.lease(name), ks.guard(bucketOf(name)), ks.adopter(bucketOf(name))}, ks.forEntry(name))
		}
	}
}

func TestEveryKeyExpiresAndEveryPrimaryHasSome(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	for _, write := range fleettest.Writes {
		require.NoError(t, write(bg, a.Instance, "k"))
	}
	for i := range 60 {
		key := strconv.Itoa(i)
		require.NoError(t, a.Set(bg, key, "value", defter.Options{TTL: defter.Forever, Tags: []string{key}}))
	}
	a.Get("absent")
	defer a.SlowGet("leased")()

	kinds := make(map[string]bool)
	for _, primary := range f.Primaries {
		keys := scan(t, primary, "*"+f.Config.Namespace+"*")
		require.NotEmpty(t, keys)
		for _, key := range keys {
			require.Positive(t, f.ttl(key), key)
			kinds[strings.Split(key, ":")[4]] = true
		}
	}
	require.Equal(t, map[string]bool{"record": true, "lease": true, "guard": true, "tag": true, "journal": true}, kinds)
}

func scan(t *testing.T, s *redistest.Server, pattern string) []string {
	client := redis.NewClient(&redis.Options{Addr: s.Addr(), ReadTimeout: time.Minute})
	defer client.Close() //nolint:errcheck // the replies are in
	found := client.Scan(context.Background(), 0, pattern, 1000).Iterator()
	keys := slices.Collect(found.Vals(bg))
	require.NoError(t, found.Err())
	return keys
}
