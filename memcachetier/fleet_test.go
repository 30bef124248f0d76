package memcachetier

import (
	"context"
	"errors"
	"flag"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
	"github.com/defter/defter/memcachetier/internal/memcachetest"
)

var (
	program    = flag.String("server", "", "run on this memcached, not on a stand-in")
	servers    = flag.Int("servers", 1, "how many servers each test has")
	soakRounds = flag.Int("soak", 1, "rounds of the soak test")

	bg = context.Background()
)

// A rig is a fleet on Memcached. By default an instance checks for writes only when the fleet settles.
type rig struct {
	*fleettest.Fleet
	servers []*memcachetest.Server
	list    memcache.ServerList // that every client has, by default
	client  *memcache.Client    // for looking behind the tier's back
	keys    *keyspace
	stores  map[*fleettest.Instance]*store

	// These apply to the instances that join later.
	maxLag, outageLag, clientTimeout time.Duration
	selector                         memcache.ServerSelector
	dial                             fleettest.Dialer
	sent                             func(request string) // nil, or sees each request
}

func newFleet(t *testing.T) *rig {
	t.Parallel()
	return fleetOf(t, *servers)
}

// realFleet skips the test unless it has a real server, which it gives the arguments.
func realFleet(t *testing.T, args ...string) *rig {
	if *program == "" {
		t.Skip("it needs -server")
	}
	t.Parallel()
	return fleetOf(t, 1, args...)
}

func fleetOf(t *testing.T, servers int, args ...string) *rig {
	f := &rig{stores: make(map[*fleettest.Instance]*store), maxLag: time.Hour, clientTimeout: time.Minute}
	f.selector, f.dial = &f.list, new(net.Dialer).DialContext
	f.Fleet = fleettest.NewFleet(t, f, ErrPending)
	f.keys = newKeyspace(f.Config.Namespace)
	for range servers {
		s, err := memcachetest.Start(*program, args...)
		require.NoError(t, err)
		t.Cleanup(s.Close)
		f.servers = append(f.servers, s)
	}
	f.use(f.servers...)
	f.client = memcache.NewFromSelector(&f.list)
	f.client.Timeout = time.Minute
	t.Cleanup(func() { _ = f.client.Close() })
	return f
}

// use changes the list of servers under the clients that have it.
func (f *rig) use(servers ...*memcachetest.Server) {
	require.NoError(f, f.list.SetServers(addrsOf(servers)...))
}

// startOn starts an instance with a list of its own.
func (f *rig) startOn(servers ...*memcachetest.Server) *fleettest.Instance {
	list := new(memcache.ServerList)
	require.NoError(f, list.SetServers(addrsOf(servers)...))
	f.selector = list
	return f.Start(fleettest.None)
}

func (f *rig) stop(in *fleettest.Instance) {
	_ = in.Close() // it may have writes pending
	f.Members = slices.DeleteFunc(f.Members, func(m *fleettest.Instance) bool { return m == in })
}

func addrsOf(servers []*memcachetest.Server) (addrs []string) {
	for _, s := range servers {
		addrs = append(addrs, s.Addr())
	}
	return addrs
}

func (f *rig) config(c fleet.Config) Config {
	return Config{
		Namespace: c.Namespace, TTL: c.TTL, NegativeTTL: c.NegativeTTL, Codec: c.Codec, Shape: c.Shape,
		MaxRecordBytes: c.MaxRecordBytes, Timeout: c.Timeout, Lease: c.Lease, MaxPending: c.MaxPending,
		MaxLag: f.maxLag, OutageLag: f.outageLag,
	}
}

func (f *rig) Connect(in *fleettest.Instance) {
	client, sent := memcache.NewFromSelector(f.selector), f.sent
	client.Timeout = f.clientTimeout
	dial := in.Wire.Through(f.dial)
	client.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		return tapped{conn, in, sent}, err
	}
	started, err := New(in.Local, client, f.config(in.Fleet.Config))
	require.NoError(f, err)
	in.Tier, in.Core = started, &started.core.Member
	f.stores[in] = started.store
}

// A tapped is a connection that shows each request before it is sent.
type tapped struct {
	net.Conn
	in   *fleettest.Instance
	sent func(request string)
}

func (c tapped) Write(request []byte) (int, error) {
	if c.sent != nil {
		c.sent(string(request))
	}
	if err := c.in.Trip(); err != nil {
		return 0, err
	}
	return c.Conn.Write(request)
}

// CaughtUp checks as if MaxLag had passed since the last check.
func (f *rig) CaughtUp(in *fleettest.Instance) bool {
	s := f.stores[in]
	last := s.surveyed.Load()
	aged := *last
	aged.since = aged.since.Add(-s.maxLag)
	s.surveyed.CompareAndSwap(last, &aged)
	return s.check(bg) == nil && s.Following.Load()
}

func (f *rig) Record(key string) []byte {
	item, err := f.client.Get(f.keys.entry(key).record)
	require.NoError(f, err)
	return item.Value
}

func (f *rig) Overwrite(key string, data []byte) { f.put(f.keys.entry(key).record, data) }

func (f *rig) put(item string, data []byte) {
	require.NoError(f, f.client.Set(&memcache.Item{Key: item, Value: data}))
}

func (f *rig) evict(item string) {
	if err := f.client.Delete(item); !errors.Is(err, memcache.ErrCacheMiss) {
		require.NoError(f, err)
	}
}

func (*rig) CanRestart() bool { return true }

func (f *rig) Kill() {
	for _, s := range f.servers {
		s.Kill()
	}
}

func (f *rig) Restart() {
	for _, s := range f.servers {
		require.NoError(f, s.Restart())
	}
	require.NoError(f, f.client.Close())
}
