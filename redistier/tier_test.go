package redistier

import (
	"context"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier/internal/redistest"
)

func TestNewNamesWhatIsWrong(t *testing.T) {
	f := newFleet(t)
	local, err := defter.New(f.localCfg)
	require.NoError(t, err)
	for want, spoil := range map[string]func(*Config){
		"Namespace is required": func(c *Config) { c.Namespace = "" },
		"Namespace has 65537":   func(c *Config) { c.Namespace = strings.Repeat("n", maxName+1) },
		"TTL is 0s":             func(c *Config) { c.TTL = 0 },
		"NegativeTTL is -1s":    func(c *Config) { c.NegativeTTL = -time.Second },
		"MaxRecordBytes is -1":  func(c *Config) { c.MaxRecordBytes = -1 },
		"MaxPending is -1":      func(c *Config) { c.MaxPending = -1 },
		"Timeout is 500ns":      func(c *Config) { c.Timeout = 500 },
		"DirectTimeout is 20ns": func(c *Config) { c.DirectTimeout = 20 },
		"Lease is -1s":          func(c *Config) { c.Lease = -time.Second },
		"Heartbeat is 2h":       func(c *Config) { c.Heartbeat = 2 * time.Hour },
	} {
		cfg := f.cfg
		spoil(&cfg)
		_, err := New(local, f.redis, cfg)
		require.ErrorContains(t, err, want)
	}

	_, err = New[string](nil, f.redis, f.cfg)
	require.ErrorContains(t, err, "local is nil")
	for _, client := range []redis.UniversalClient{nil, (*redis.Client)(nil)} {
		_, err = New(local, client, f.cfg)
		require.ErrorContains(t, err, "client is nil")
	}
	_, err = New(local, new(redis.Ring), f.cfg)
	require.ErrorContains(t, err, "Ring")
}

// calls returns the error of each method that takes a key or a tag.
func (in *instance) calls(name string) []error {
	_, one := in.GetOrLoad(bg, name, plain(in.fleet.db.load))
	_, many := in.GetOrLoadManyWith(bg, []string{name}, inBulk(in.fleet.db.load))
	_, tag := in.GetOrLoadWith(bg, "other", returning("value", defter.Options{Tags: []string{name}}, nil))
	return []error{
		one, many, tag,
		in.Set(bg, name, "value", defter.Options{}),
		in.Set(bg, "other", "value", defter.Options{Tags: []string{name}}),
		in.Delete(bg, name),
		in.InvalidateTag(bg, name),
	}
}

func TestBadArguments(t *testing.T) {
	a := newFleet(t).join()
	for i, err := range a.calls(strings.Repeat("n", maxName+1)) {
		require.ErrorContains(t, err, "the limit is 65536", i)
	}
	_, e1 := a.GetOrLoad(bg, "k", nil)
	_, e2 := a.GetOrLoadWith(bg, "k", nil)
	_, e3 := a.GetOrLoadMany(bg, nil, nil)
	_, e4 := a.GetOrLoadManyWith(bg, nil, nil)
	require.Equal(t, []error{errNilLoader, errNilLoader, errNilLoader, errNilLoader}, []error{e1, e2, e3, e4})

	trips := a.tap.count()
	got, err := a.GetOrLoadManyWith(bg, nil, inBulk(a.fleet.db.load))
	require.NoError(t, err)
	require.Empty(t, got)
	require.NoError(t, a.InvalidateTag(bg))
	require.Zero(t, trips.Load())
}

// It is not parallel, since it looks at every goroutine.
func TestClose(t *testing.T) {
	f := fleetOn(t, deploy(t, "single"))
	a := f.join()
	f.db.put("k", "value")
	a.get("k")
	require.NoError(t, a.Close())
	require.NoError(t, a.Close())
	for i, err := range append(a.calls("k"), a.Clear(bg)) {
		require.ErrorIs(t, err, defter.ErrClosed, i)
	}
	require.NoError(t, a.local.Set("k", "still open"))
	require.Equal(t, "error: "+defter.ErrClosed.Error(), a.get("k"))
	require.NoError(t, a.link.client.Ping(bg).Err())
	f.until("its goroutines have ended", func() bool {
		var stacks strings.Builder
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		return !strings.Contains(stacks.String(), "redistier.(*member)")
	})
}

func TestL1HitAllocatesNothing(t *testing.T) {
	a := fleetOn(t, deploy(t, "single")).join()
	with := returning("value", defter.Options{}, nil)
	load := plain(with)
	require.Zero(t, testing.AllocsPerRun(10_000, func() {
		_, _ = a.GetOrLoad(bg, "k", load)
		_, _ = a.GetOrLoadWith(bg, "k", with)
	}))
	require.EqualValues(t, 2*10_000+1, a.local.Stats().Hits)
}

var awkwardNames = []string{
	"", " ", "a", "a:", ":a", "a:b", "{", "}", "{}", "{a}", "}{a}", "*", "\x00", "\xff\xfe", "\r\nDEL a\r\n", "'); return 1 --",
	"guard", "journal", "record:a", "lease:a", "tag:a", "a:record:", "1:a", strings.Repeat("n", maxName-len(tagOf(""))),
}

func TestNamesNeverCollide(t *testing.T) {
	seen := make(map[string]bool)
	add := func(redisKey string) {
		_, rest, _ := strings.Cut(redisKey, "}") // so that the buckets' luck proves nothing
		require.False(t, seen[rest], "%q", redisKey)
		seen[rest] = true
	}
	for _, namespace := range awkwardNames {
		ks := newKeyspace(namespace)
		add(ks.journal)
		add(ks.guard(0))
		for _, name := range awkwardNames {
			add(ks.record(name))
			add(ks.lease(name))
			add(ks.tag(name))
			record, guard := ks.pair(name)
			require.Equal(t, [...]string{ks.record(name), ks.guard(bucketOf(name))}, [...]string{record, guard})
		}
	}
}

func TestAnyBytesWorkAsKeyTagAndNamespace(t *testing.T) {
	f := newFleet(t)
	f.cfg.Namespace = "{}\r\n*\xff{" + f.cfg.Namespace
	f.keys = newKeyspace(f.cfg.Namespace)
	a, b := f.join(), f.join()
	for _, name := range awkwardNames {
		require.NoError(t, a.Set(bg, name, "of "+name, defter.Options{Tags: []string{name}}))
	}
	f.settle()
	for i, name := range awkwardNames {
		require.Equal(t, "of "+name, b.get(name))
		if i%2 == 0 {
			require.NoError(t, a.Delete(bg, name))
		} else {
			require.NoError(t, a.InvalidateTag(bg, name))
		}
		f.agrees(name)
	}
}

func TestNamespacesStayApart(t *testing.T) {
	f := newFleet(t)
	other := fleetOn(t, f.Deployment)
	a, b := f.join(), other.join()
	other.db.put("k", "theirs")
	b.get("k")
	for _, write := range writes {
		require.NoError(t, write(bg, a, "k"))
	}
	require.NoError(t, b.Delete(bg, "announced after those"))
	other.settle()
	require.True(t, b.holds("k"))
	other.agrees("k")
	require.EqualValues(t, 1, other.db.queries.Load())
}

func TestEveryKeyExpiresAndEveryPrimaryHasSome(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	for _, write := range writes {
		require.NoError(t, write(bg, a, "k"))
	}
	for i := range 60 {
		key := strconv.Itoa(i)
		require.NoError(t, a.Set(bg, key, "value", defter.Options{TTL: defter.Forever, Tags: []string{key}}))
	}
	a.get("absent")
	defer a.slowGet("leased")()

	kinds := make(map[string]bool)
	for _, primary := range f.Primaries {
		keys := scan(t, primary, "*"+f.cfg.Namespace+"*")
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

func TestBatchLargerThanAPipeline(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	keys := make([]string, maxPipeline+1)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	echo := func(_ context.Context, key string) (string, defter.Options, error) { return key, defter.Options{}, nil }
	for _, in := range f.members {
		got, err := in.GetOrLoadManyWith(bg, keys, inBulk(echo))
		require.NoError(t, err)
		for _, key := range keys {
			require.Equal(t, key, got[key].Value)
		}
	}
	require.Equal(t, Stats{SharedHits: uint64(len(keys))}, b.Stats())

	require.NoError(t, a.invalidate(bg, invalidation{ofKeys, keys}))
	f.settle()
	require.Zero(t, b.local.Len())
}
