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

	"github.com/defter/defter/redistier/internal/redistest"
)

// These need what only a real server does. .ci/redis runs them.

func realFleet(t *testing.T, topologies ...string) *fleet {
	if *program == "" || !slices.Contains(topologies, *topology) {
		t.Skipf("it needs -server, and a -topology among %v", topologies)
	}
	t.Parallel()
	return fleetOn(t, deploy(t, *topology))
}

func (f *fleet) configure(args ...any) {
	for _, s := range append([]*redistest.Server{f.Replica}, f.Primaries...) {
		if s != nil {
			require.NoError(f, s.Await("OK", args...))
		}
	}
}

// exercise takes two instances through every script.
func (f *fleet) exercise() {
	f.cfg.Lease = 200 * time.Millisecond
	f.cfg.Heartbeat = 20 * time.Millisecond
	a, b := f.join(), f.join()
	for name, write := range writes {
		finish := b.slowGet(name)
		time.Sleep(f.cfg.Lease / 2)
		f.db.put(name, "new")
		require.NoError(f, write(bg, a, name))
		finish()
		f.agrees(name)
	}
	require.NotZero(f, b.Stats().SharedHits+a.Stats().SharedHits)
}

func TestDocumentedACLIsEnough(t *testing.T) {
	f := realFleet(t, "single", "cluster")
	doc, err := os.ReadFile("../docs/fleet.md")
	require.NoError(t, err)
	var args []any
	for _, word := range strings.Fields(regexp.MustCompile("ACL SETUSER [^`]+").FindString(string(doc))) {
		args = append(args, word)
	}
	f.configure(args...)
	tune := f.tune
	f.tune = func(opts *redis.UniversalOptions) { tune(opts); opts.Username, opts.Password = "cache", "secret" }
	f.exercise()
	for _, in := range f.members {
		require.NotContains(t, fmt.Sprint(in.Stats().LastError), "perm")
		require.ErrorContains(t, in.link.client.Get(bg, "not ours").Err(), "NOPERM")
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
	for name := range writes {
		f.db.put(name, "old")
		f.agrees(name)
	}
	f.configure("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1")
	for _, name := range []string{"Delete", "Set", "InvalidateTag", "Clear"} {
		b.local.Delete(name)
		hits := b.Stats().SharedHits
		require.Equal(t, "old", b.get(name))
		require.Equal(t, hits+1, b.Stats().SharedHits, "it can still be read")

		f.db.put(name, "new")
		if err := writes[name](bg, a, name); name == "Set" {
			require.ErrorIs(t, err, ErrPending)
		} else {
			require.NoError(t, err)
		}
		f.agrees(name)
	}
	require.ErrorContains(t, b.Stats().LastError, "OOM")
}

func TestEveryEvictionPolicyIsSafe(t *testing.T) {
	for _, policy := range strings.Fields("allkeys-lru allkeys-lfu allkeys-random volatile-lru volatile-lfu volatile-random volatile-ttl") {
		t.Run(policy, func(t *testing.T) {
			f := realFleet(t, "single")
			f.configure("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", "3mb")
			f.cfg.Heartbeat = 20 * time.Millisecond
			a, _ := f.join(), f.join()
			padding := strings.Repeat("x", 32<<10)
			for round, name := range []string{"Set", "InvalidateTag", "Delete", "InvalidateTag"} {
				for i := range 100 {
					key := strconv.Itoa(i)
					f.db.put(key, strconv.Itoa(round)+padding)
					require.NoError(t, writes[name](bg, a, key))
					f.agrees(key)
				}
			}
			require.NotContains(t, f.redis.Info(bg, "stats").Val(), "evicted_keys:0")
		})
	}
}

// placeOnFirstPrimary gives the fleet default options and a namespace whose journal is there, and
// returns a key in the same bucket.
func (f *fleet) placeOnFirstPrimary() (key string) {
	for i := 0; ; i++ {
		f.cfg = Config{Namespace: strconv.Itoa(i), TTL: time.Hour}
		f.keys = newKeyspace(f.cfg.Namespace)
		if _, err := f.Primaries[0].Do("EXISTS", f.keys.journal); err == nil {
			return f.cfg.Namespace
		}
	}
}

// The primary that holds the journal dies, and its replica has missed the last Delete.
func TestFailover(t *testing.T) {
	f := realFleet(t, "cluster", "sentinel")
	key := f.placeOnFirstPrimary()
	f.tune = func(*redis.UniversalOptions) {}
	a, b := f.join(), f.join()
	f.db.put(key, "old")
	f.db.put("during", "old")
	f.agrees(key, "during")
	f.until("the replica has the record", func() bool {
		a.local.Delete(key)
		a.get(key)
		return len(scan(t, f.Replica, f.keys.record(key))) == 1
	})

	require.NoError(t, f.Replica.Await("OK", "CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody"))
	require.NoError(t, f.Primaries[0].Await("1", "CLIENT", "KILL", "TYPE", "replica"))
	f.db.put(key, "new")
	for range 10 { // a gap that the retries below cannot close before it is seen
		f.until("the key is deleted", func() bool { return a.Delete(bg, key) == nil })
	}
	f.settle()
	f.Primaries[0].Kill()

	f.db.put("during", "new")
	require.ErrorIs(t, b.Delete(bg, "during"), ErrPending)
	require.Equal(t, "new", b.get("during"))
	require.NoError(t, f.Replica.Await("role:master", "INFO", "replication"))
	promoted := time.Now()
	f.until("both have subscribed again", func() bool {
		return a.Stats().Resyncs > 0 && b.Stats().Resyncs > 0 && !a.Stats().Degraded && !b.Stats().Degraded
	})
	t.Logf("healthy %v after the promotion", time.Since(promoted).Round(time.Millisecond))
	f.agrees(key, "during")
}

// A primary whose host vanishes closes no connection, so the client is never told to look elsewhere.
func TestFailoverFromASilentPrimary(t *testing.T) {
	f := realFleet(t, "cluster", "sentinel")
	key := f.placeOnFirstPrimary()
	f.tune = func(opts *redis.UniversalOptions) { opts.ReadTimeout = time.Second }
	subscriber := f.start(redistest.Deaf) // it calls nothing until it has subscribed
	f.cfg.Heartbeat = time.Hour
	writer := f.join() // it does not miss its subscription

	require.NoError(t, f.Primaries[0].Freeze())
	require.ErrorIs(t, writer.Delete(bg, key), ErrPending)
	subscriber.wire.Set(redistest.None)
	require.NoError(t, f.Replica.Await("role:master", "INFO", "replication"))
	promoted := time.Now()
	for name, in := range map[string]*instance{"the writer": writer, "the subscriber": subscriber} {
		f.until(name+" is healthy", func() bool { return !in.Stats().Degraded })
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
	a.link.direct.limit.Store(nil) // as a few milliseconds would, by default
	f.db.put("k", "new")
	require.NoError(t, a.Delete(bg, "k"))
	require.Equal(t, "new", a.get("k"))
}
