package redistier

import (
	"context"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
	"github.com/defter/defter/redistier/internal/redistest"
)

// These need what only a real server does. .ci/redis runs them.

func realFleet(t *testing.T, topologies ...string) *rig {
	if *program == "" || !slices.Contains(topologies, *topology) {
		t.Skipf("it needs -server, and a -topology among %v", topologies)
	}
	t.Parallel()
	return fleetOn(t, deploy(t, *topology))
}

func (f *rig) configure(args ...any) {
	for _, s := range append([]*redistest.Server{f.Replica}, f.Primaries...) {
		if s != nil {
			require.NoError(f, s.Await("OK", args...))
		}
	}
}

// exercise takes two instances through every script.
func (f *rig) exercise() {
	f.Config.Lease = 200 * time.Millisecond
	f.heartbeat = 20 * time.Millisecond
	a, b := f.join(), f.join()
	for name, write := range fleettest.Writes {
		finish := b.SlowGet(name)
		time.Sleep(f.Config.Lease / 2)
		f.DB.Put(name, "new")
		require.NoError(f, write(bg, a.Instance, name))
		finish()
		f.Agrees(name)
	}
	require.NotZero(f, b.Stats().SharedHits+a.Stats().SharedHits)
}

func TestDocumentedACLIsEnough(t *testing.T) {
	f := realFleet(t, "single", "cluster")
	doc, err := os.ReadFile("../docs/redis.md")
	require.NoError(t, err)
	var args []any
	for _, word := range strings.Fields(regexp.MustCompile("ACL SETUSER [^`]+").FindString(string(doc))) {
		args = append(args, word)
	}
	f.configure(args...)
	tune := f.tune
	for name, set := range map[string]func(*redis.UniversalOptions){
		"defaults":       func(*redis.UniversalOptions) {},
		"ClientName":     func(opts *redis.UniversalOptions) { opts.ClientName = "shop" },
		"RESP2":          func(opts *redis.UniversalOptions) { opts.Protocol, opts.ClientName = 2, "shop" },
		"RouteByLatency": func(opts *redis.UniversalOptions) { opts.RouteByLatency = true },
		"DB": func(opts *redis.UniversalOptions) {
			if *topology == "single" {
				opts.DB = 3
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fleetOn(t, f.Deployment)
			f.tune = func(opts *redis.UniversalOptions) {
				tune(opts)
				set(opts)
				opts.Username, opts.Password = "cache", "secret"
			}
			opts := f.Options()
			f.tune(opts)
			f.redis = redis.NewUniversalClient(opts)
			defer f.redis.Close() //nolint:errcheck // the replies are in
			require.NoError(t, f.redis.Ping(bg).Err())
			require.ErrorContains(t, f.redis.Get(bg, "not ours").Err(), "NOPERM")
			f.exercise()
			for _, in := range f.Members {
				require.NotContains(t, strings.ToLower(fmt.Sprint(in.Stats().LastError)), "perm")
			}
		})
	}
}

func TestClientThatReadsFromReplicas(t *testing.T) {
	f := realFleet(t, "cluster", "sentinel")
	tune := f.tune
	f.tune = func(opts *redis.UniversalOptions) { tune(opts); opts.RouteRandomly = true }
	f.exercise()
}

func TestFullServerStillInvalidates(t *testing.T) {
	f := realFleet(t, "single")
	a, b := f.join(), f.join()
	for name := range fleettest.Writes {
		f.DB.Put(name, "old")
		f.Agrees(name)
	}
	f.configure("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1")
	for _, name := range []string{"Delete", "Set", "InvalidateTag", "Clear"} {
		b.Local.Delete(name)
		hits := b.Stats().SharedHits
		require.Equal(t, "old", b.Get(name))
		require.Equal(t, hits+1, b.Stats().SharedHits, "it can still be read")

		f.DB.Put(name, "new")
		if err := fleettest.Writes[name](bg, a.Instance, name); name == "Set" {
			require.ErrorIs(t, err, ErrPending)
		} else {
			require.NoError(t, err)
		}
		f.Agrees(name)
	}
	require.ErrorContains(t, b.Stats().LastError, "OOM")
}

// Since version 8, a full server refuses SUBSCRIBE.
func TestR3InstanceThatStartsOnAFullServerFollowsWrites(t *testing.T) {
	f := realFleet(t, "single")
	f.heartbeat = 20 * time.Millisecond
	a := f.join()
	f.configure("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1")
	b := f.Start(fleettest.None)
	for _, name := range []string{"Delete", "InvalidateTag", "Clear"} {
		f.DB.Put(name, "old")
		f.Until("it holds the key", func() bool { return f.CaughtUp(b) && b.Get(name) == "old" && b.Holds(name) })
		f.DB.Put(name, "new")
		require.NoError(t, fleettest.Writes[name](bg, a.Instance, name))
		f.Until("it has the new value", func() bool { return b.Get(name) == "new" })
	}
	f.configure("CONFIG", "SET", "maxmemory", "0")
	f.Agrees("Clear")
}

func TestClientSideCacheHoldsNoRecord(t *testing.T) {
	f := realFleet(t, "single")
	f.share("k")
	tune := f.tune
	f.tune = func(opts *redis.UniversalOptions) {
		tune(opts)
		opts.ClientSideCacheConfig = &redis.ClientSideCacheConfig{MaxEntries: 100}
	}
	a := f.join()
	for range 3 {
		before := f.redis.Info(bg, "commandstats").Val()
		require.True(t, a.readsDirectly(bg, "k"))
		mgets := regexp.MustCompile(`cmdstat_mget:calls=\d+`)
		require.NotEqual(t, mgets.FindString(before), mgets.FindString(f.redis.Info(bg, "commandstats").Val()))
	}
	f.exercise()
}

func TestEveryEvictionPolicyIsSafe(t *testing.T) {
	for _, policy := range strings.Fields("allkeys-lru allkeys-lfu allkeys-random volatile-lru volatile-lfu volatile-random volatile-ttl") {
		t.Run(policy, func(t *testing.T) {
			f := realFleet(t, "single")
			f.configure("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", "3mb")
			f.heartbeat = 20 * time.Millisecond
			a, _ := f.join(), f.join()
			padding := strings.Repeat("x", 32<<10)
			for round, name := range []string{"Set", "InvalidateTag", "Delete", "InvalidateTag"} {
				for i := range 100 {
					key := strconv.Itoa(i)
					f.DB.Put(key, strconv.Itoa(round)+padding)
					require.NoError(t, fleettest.Writes[name](bg, a.Instance, key))
					f.Agrees(key)
				}
			}
			require.NotContains(t, f.redis.Info(bg, "stats").Val(), "evicted_keys:0")
		})
	}
}

// placeOnFirstPrimary gives the fleet default options and a namespace whose journal is there, and
// returns a key in the same bucket.
func (f *rig) placeOnFirstPrimary() (key string) {
	for i := 0; ; i++ {
		f.Config = fleet.Config{Namespace: strconv.Itoa(i), TTL: time.Hour}
		f.heartbeat, f.directTimeout = 0, 0
		f.keys = newKeyspace(f.Config.Namespace)
		if _, err := f.Primaries[0].Do("EXISTS", f.keys.journal); err == nil {
			return f.Config.Namespace
		}
	}
}

// cutReplica keeps the replica from hearing of any more writes.
func (f *rig) cutReplica() {
	require.NoError(f, f.Replica.Await("OK", "CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody"))
	require.NoError(f, f.Primaries[0].Await("1", "CLIENT", "KILL", "TYPE", "replica"))
}

// The primary that holds the journal dies, and its replica has missed the last Delete.
func TestFailover(t *testing.T) {
	f := realFleet(t, "cluster", "sentinel")
	key := f.placeOnFirstPrimary()
	f.tune = func(*redis.UniversalOptions) {}
	a, b := f.join(), f.join()
	f.DB.Put(key, "old")
	f.DB.Put("during", "old")
	f.Agrees(key, "during")
	f.Until("the replica has the record", func() bool {
		a.Local.Delete(key)
		a.Get(key)
		return len(scan(t, f.Replica, f.keys.record(key))) == 1
	})

	f.cutReplica()
	f.DB.Put(key, "new")
	f.Until("the key is deleted", func() bool { return a.Delete(bg, key) == nil })
	f.Settle()
	f.Primaries[0].Kill()

	f.DB.Put("during", "new")
	require.ErrorIs(t, b.Delete(bg, "during"), ErrPending)
	require.Equal(t, "new", b.Get("during"))
	require.NoError(t, f.Replica.Await("role:master", "INFO", "replication"))
	promoted := time.Now()
	f.Until("both have subscribed again", func() bool {
		return a.Stats().Resyncs > 0 && b.Stats().Resyncs > 0 && !a.Stats().Degraded && !b.Stats().Degraded
	})
	t.Logf("healthy %v after the promotion", time.Since(promoted).Round(time.Millisecond))
	f.Agrees(key, "during")
}

// A primary whose host vanishes closes no connection, so the client is never told to look elsewhere.
func TestFailoverFromASilentPrimary(t *testing.T) {
	f := realFleet(t, "cluster", "sentinel")
	key := f.placeOnFirstPrimary()
	f.tune = func(opts *redis.UniversalOptions) { opts.ReadTimeout = time.Second }
	subscriber := f.Start(fleettest.Deaf)
	f.heartbeat = time.Hour
	writer := f.join() // it does not miss its subscription

	require.NoError(t, f.Primaries[0].Freeze())
	require.ErrorIs(t, writer.Delete(bg, key), ErrPending)
	subscriber.Wire.Set(fleettest.None)
	require.NoError(t, f.Replica.Await("role:master", "INFO", "replication"))
	promoted := time.Now()
	for name, in := range map[string]*fleettest.Instance{"the writer": writer.Instance, "the subscriber": subscriber} {
		f.Until(name+" is healthy", func() bool { return !in.Stats().Degraded })
		t.Logf("%s was healthy %v after the promotion", name, time.Since(promoted).Round(time.Millisecond))
		require.Less(t, time.Since(promoted), 40*time.Second, "the client looks by itself once a minute")
	}
}

// The client's address now leads to a new primary, and its open connections to a replica that lags.
func TestDirectReadsLeaveADemotedPrimary(t *testing.T) {
	f := realFleet(t, "single")
	f.share("k")
	next, gone := deploy(t, "single").Options(), deploy(t, "single").Primaries[0]
	var moved atomic.Bool
	f.tune = func(opts *redis.UniversalOptions) {
		dial := opts.Dialer
		opts.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if moved.Load() {
				return next.Dialer(ctx, network, next.Addrs[0])
			}
			return dial(ctx, network, addr)
		}
	}
	a := f.join()
	require.True(t, a.readsDirectly(bg, "k"))

	host, port, err := net.SplitHostPort(gone.Addr())
	require.NoError(t, err)
	gone.Kill()
	f.configure("replicaof", host, port)
	moved.Store(true)
	a.store.direct.limit.Store(nil) // as a few milliseconds would, by default
	f.DB.Put("k", "new")
	require.NoError(t, a.Delete(bg, "k"))
	require.Equal(t, "new", a.Get("k"))
}
