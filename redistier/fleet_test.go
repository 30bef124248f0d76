package redistier

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier/internal/redistest"
)

var (
	program  = flag.String("server", "", "run on this redis-server or valkey-server, not on miniredis")
	topology = flag.String("topology", "single", "single, cluster or sentinel")

	common *redistest.Deployment // a cluster or a Sentinel is too slow to start for each test
	bg     = context.Background()

	errSource = errors.New("the database is down")
)

func TestMain(m *testing.M) {
	flag.Parse()
	logging.Disable()
	debug.SetGCPercent(1000) // miniredis leaves a Lua interpreter behind for each script
	if *topology != "single" {
		var err error
		if common, err = redistest.Deploy(*program, *topology); err != nil {
			log.Fatal(err)
		}
		defer common.Stop()
	}
	m.Run()
}

// A fleet is a database, a deployment, and instances that share a namespace in it.
//
// By default no timeout, lease or heartbeat can run out, however slow the machine. A test that shortens
// one asserts only what still holds if it runs out early.
type fleet struct {
	*testing.T
	*redistest.Deployment
	redis redis.UniversalClient // for looking behind the tier's back
	keys  keyspace
	db    database

	// These apply to the instances that join later.
	cfg      Config
	localCfg defter.Config[string, string]
	tune     func(*redis.UniversalOptions)

	members []*instance
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	if common != nil {
		return fleetOn(t, common)
	}
	return fleetOn(t, deploy(t, "single"))
}

// eachRead runs a test on a fleet that reads single keys directly, and on one that does not.
func eachRead(t *testing.T, test func(t *testing.T, f *fleet)) {
	t.Run("direct", func(t *testing.T) { test(t, newFleet(t)) })
	t.Run("over the link", func(t *testing.T) {
		f := newFleet(t)
		f.cfg.DirectTimeout = -1
		test(t, f)
	})
}

func deploy(t *testing.T, topology string) *redistest.Deployment {
	d, err := redistest.Deploy(*program, topology)
	require.NoError(t, err)
	t.Cleanup(d.Stop)
	return d
}

func fleetOn(t *testing.T, d *redistest.Deployment) *fleet {
	f := &fleet{
		T: t, Deployment: d,
		cfg: Config{
			Namespace: nonce(), TTL: time.Hour,
			Timeout: time.Minute, DirectTimeout: time.Minute, Lease: time.Hour, Heartbeat: time.Hour,
		},
		localCfg: defter.Config[string, string]{MaxEntries: 10_000, NegativeTTL: time.Hour},
		tune: func(opts *redis.UniversalOptions) {
			opts.ReadTimeout, opts.DialTimeout, opts.MaxRetryBackoff = time.Minute, time.Minute, 10*time.Millisecond
			// After PoolSize failed dials, the client tries only once a second.
			opts.DialerRetries, opts.PoolSize = 1, 1000
		},
	}
	f.keys = newKeyspace(f.cfg.Namespace)
	opts := d.Options()
	f.tune(opts)
	f.redis = redis.NewUniversalClient(opts)
	t.Cleanup(func() { _ = f.redis.Close() })
	return f
}

type instance struct {
	*Tier[string]
	fleet *fleet
	wire  *redistest.Wire
	tap   *tap
}

// join starts an instance, and waits until it is subscribed.
func (f *fleet) join() *instance {
	in := f.start(redistest.None)
	f.until("the instance is healthy", func() bool { return !in.Stats().Degraded })
	if cluster, ok := in.link.client.(*redis.ClusterClient); ok { // a node gets direct reads once it is connected
		_ = cluster.ForEachMaster(bg, func(ctx context.Context, node *redis.Client) error { return node.Ping(ctx).Err() })
	}
	return in
}

func (f *fleet) start(fault redistest.Fault) *instance {
	opts := f.Options()
	f.tune(opts)
	in := &instance{fleet: f, wire: redistest.NewWire(opts), tap: new(tap)}
	in.wire.Set(fault)
	client := redis.NewUniversalClient(opts)
	client.AddHook(in.tap)
	if cluster, ok := client.(*redis.ClusterClient); ok {
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(nodeTap{in.tap}) })
	}
	local, err := defter.New(f.localCfg)
	require.NoError(f, err)
	in.Tier, err = New(local, client, f.cfg)
	require.NoError(f, err)
	f.Cleanup(func() {
		in.wire.Set(redistest.Cut)
		_, _, _ = client.Close(), in.Close(), local.Close()
	})
	f.members = append(f.members, in)
	return in
}

func (f *fleet) until(what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		require.True(f, time.Now().Before(deadline), "waited a minute until "+what)
	}
}

// settle waits until every instance is healthy, and has applied every announcement.
func (f *fleet) settle() {
	f.Helper()
	f.until("the fleet has settled", func() bool {
		if slices.ContainsFunc(f.members, func(in *instance) bool { return in.Stats().Degraded }) {
			return false
		}
		reply, err := positionScript.Run(bg, f.redis, []string{f.keys.journal}, nonce()).Result()
		now := positionIn(reply)
		return err == nil && !slices.ContainsFunc(f.members, func(in *instance) bool {
			heard := in.heard.Load()
			return heard.id != now.id || heard.sent != now.sent
		})
	})
}

// agrees checks that, once settled, every L1 and Redis itself answer as the database does.
func (f *fleet) agrees(keys ...string) {
	f.Helper()
	f.settle()
	for _, key := range keys {
		for i, in := range f.members {
			require.Equal(f, f.db.row(key), in.get(key), "L1 of instance %d", i)
			in.local.Delete(key)
			require.Equal(f, f.db.row(key), in.get(key), "Redis, from instance %d", i)
		}
	}
}

func (f *fleet) ttl(redisKey string) time.Duration {
	ttl, err := f.redis.PTTL(bg, redisKey).Result()
	require.NoError(f, err)
	return ttl
}

// get loads from the database, and returns "" for a key that is not found.
func (in *instance) get(key string) string { return in.getWith(key, in.fleet.db.load) }

func (in *instance) getWith(key string, load defter.LoaderWith[string, string]) string {
	e, err := in.GetOrLoadWith(bg, key, load)
	if err != nil && !errors.Is(err, defter.ErrNotFound) {
		return "error: " + err.Error()
	}
	return e.Value
}

func (in *instance) holds(key string) bool {
	_, ok := in.local.Peek(key)
	return ok
}

// A database counts its queries. Each key's entry has one tag.
type database struct {
	rows    sync.Map
	queries atomic.Int64
}

func tagOf(key string) string          { return "tag of " + key }
func tagged(key string) defter.Options { return defter.Options{Tags: []string{tagOf(key)}} }

func (db *database) put(key, value string) { db.rows.Store(key, value) }

func (db *database) row(key string) string {
	value, _ := db.rows.Load(key)
	row, _ := value.(string)
	return row
}

func (db *database) load(_ context.Context, key string) (string, defter.Options, error) {
	db.queries.Add(1)
	if row := db.row(key); row != "" {
		return row, tagged(key), nil
	}
	return "", tagged(key), fmt.Errorf("no row: %w", defter.ErrNotFound)
}

func plain(load defter.LoaderWith[string, string]) defter.Loader[string, string] {
	return func(ctx context.Context, key string) (string, error) {
		value, _, err := load(ctx, key)
		return value, err
	}
}

func inBulk(load defter.LoaderWith[string, string]) defter.BulkLoader[string, defter.Loaded[string]] {
	return func(ctx context.Context, keys []string) (map[string]defter.Loaded[string], error) {
		rows := make(map[string]defter.Loaded[string])
		for _, key := range keys {
			if value, opts, err := load(ctx, key); err == nil {
				rows[key] = defter.Loaded[string]{Value: value, Options: opts}
			} else if !errors.Is(err, defter.ErrNotFound) {
				return rows, err
			}
		}
		return rows, nil
	}
}

func returning(value string, opts defter.Options, err error) defter.LoaderWith[string, string] {
	return func(context.Context, string) (string, defter.Options, error) { return value, opts, err }
}

// A gate holds loaders up after they have read their row.
type gate struct{ reached, opened chan struct{} }

func newGate() *gate {
	return &gate{make(chan struct{}, 1000), make(chan struct{})}
}

func (g *gate) open() { close(g.opened) }

func (g *gate) after(load defter.LoaderWith[string, string]) defter.LoaderWith[string, string] {
	return func(ctx context.Context, key string) (string, defter.Options, error) {
		value, opts, err := load(ctx, key)
		g.reached <- struct{}{}
		<-g.opened
		return value, opts, err
	}
}

// slowGet returns once the loader has read the row. finish lets it end, and returns what the caller got.
func (in *instance) slowGet(key string) (finish func() string) {
	g := newGate()
	got := async(func() string { return in.getWith(key, g.after(in.fleet.db.load)) })
	<-g.reached
	return func() string {
		g.open()
		return <-got
	}
}

func async[T any](fn func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- fn() }()
	return result
}

// writes are the ways to tell the fleet that a key's row has changed.
var writes = map[string]func(ctx context.Context, in *instance, key string) error{
	"Delete": func(ctx context.Context, in *instance, key string) error { return in.Delete(ctx, key) },
	"Set": func(ctx context.Context, in *instance, key string) error {
		return in.Set(ctx, key, in.fleet.db.row(key), tagged(key))
	},
	"InvalidateTag": func(ctx context.Context, in *instance, key string) error {
		return in.InvalidateTag(ctx, "another", tagOf(key))
	},
	"Clear": func(ctx context.Context, in *instance, _ string) error { return in.Clear(ctx) },
}

// eachWrite runs a test for each of the writes, as a function that changes a row and tells the fleet.
func eachWrite(t *testing.T, test func(t *testing.T, write func(in *instance, key, value string) error)) {
	t.Parallel()
	for name, tell := range writes {
		t.Run(name, func(t *testing.T) {
			test(t, func(in *instance, key, value string) error {
				in.fleet.db.put(key, value)
				return tell(bg, in, key)
			})
		})
	}
}

// A tap sees each of the tier's round trips before it is sent, and can hold it up or fail it.
type tap struct {
	before atomic.Pointer[func(ctx context.Context, trip []redis.Cmder) error]
}

func (t *tap) set(before func(ctx context.Context, trip []redis.Cmder) error) {
	t.before.Store(&before)
}

func (t *tap) clear() { t.before.Store(nil) }

// count counts round trips from now on.
func (t *tap) count() *atomic.Int64 {
	trips := new(atomic.Int64)
	t.set(func(context.Context, []redis.Cmder) error {
		trips.Add(1)
		return nil
	})
	return trips
}

func (t *tap) see(ctx context.Context, trip ...redis.Cmder) error {
	// The rest are the client's own handshakes, and a script's source after NOSCRIPT.
	if before := t.before.Load(); before != nil && slices.Contains([]string{"evalsha", "del", "pttl", "pexpire"}, trip[0].Name()) {
		return (*before)(ctx, trip)
	}
	return nil
}

func (t *tap) DialHook(next redis.DialHook) redis.DialHook { return next }

func (t *tap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := t.see(ctx, cmd); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

func (t *tap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := t.see(ctx, cmds...); err != nil {
			return err
		}
		return next(ctx, cmds)
	}
}

// A nodeTap shows a tap the direct reads of a cluster, which go straight to a node.
type nodeTap struct{ *tap }

func (nodeTap) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (n nodeTap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if isDirect(cmds) {
			return n.tap.ProcessPipelineHook(next)(ctx, cmds)
		}
		return next(ctx, cmds)
	}
}

func isDirect(trip []redis.Cmder) bool {
	return slices.ContainsFunc(trip, func(cmd redis.Cmder) bool { return cmd.Name() == "mget" })
}

func runs(trip []redis.Cmder, script *redis.Script) bool { return trip[0].Args()[1] == script.Hash() }
