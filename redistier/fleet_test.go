package redistier

import (
	"context"
	"flag"
	"log"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
	"github.com/defter/defter/redistier/internal/redistest"
)

var (
	program    = flag.String("server", "", "run on this redis-server or valkey-server, not on miniredis")
	soakRounds = flag.Int("soak", 1, "rounds of the soak test")
	topology   = flag.String("topology", "single", "single, cluster or sentinel")

	common *redistest.Deployment // a cluster or a Sentinel is too slow to start for each test
	bg     = context.Background()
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

// A rig is a fleet on Redis. By default no heartbeat can come due, however slow the machine.
type rig struct {
	*fleettest.Fleet
	*redistest.Deployment
	redis     redis.UniversalClient // for looking behind the tier's back
	keys      keyspace
	instances map[*fleettest.Instance]*instance

	// These apply to the instances that join later.
	heartbeat, directTimeout, outageLag time.Duration
	tune                                func(*redis.UniversalOptions)
	wrap                                func(redis.UniversalClient) redis.UniversalClient
}

func newFleet(t *testing.T) *rig {
	t.Parallel()
	if common != nil {
		return fleetOn(t, common)
	}
	return fleetOn(t, deploy(t, "single"))
}

// eachRead runs a test on a fleet that reads single keys directly, and on one that does not.
func eachRead(t *testing.T, test func(t *testing.T, f *rig)) {
	t.Run("direct", func(t *testing.T) { test(t, newFleet(t)) })
	t.Run("over the link", func(t *testing.T) {
		f := newFleet(t)
		f.directTimeout = -1
		test(t, f)
	})
}

func deploy(t *testing.T, topology string) *redistest.Deployment {
	d, err := redistest.Deploy(*program, topology)
	require.NoError(t, err)
	t.Cleanup(d.Stop)
	return d
}

func fleetOn(t *testing.T, d *redistest.Deployment) *rig {
	f := &rig{
		Deployment: d, instances: make(map[*fleettest.Instance]*instance),
		heartbeat: time.Hour, directTimeout: time.Minute, outageLag: defter.Forever,
		tune: func(opts *redis.UniversalOptions) {
			opts.ReadTimeout, opts.DialTimeout, opts.MaxRetryBackoff = time.Minute, time.Minute, 10*time.Millisecond
			// After PoolSize failed dials, the client tries only once a second.
			opts.DialerRetries, opts.PoolSize = 1, 1000
		},
		wrap: func(client redis.UniversalClient) redis.UniversalClient { return client },
	}
	f.Fleet = fleettest.NewFleet(t, f, ErrPending)
	f.keys = newKeyspace(f.Config.Namespace)
	opts := d.Options()
	f.tune(opts)
	f.redis = redis.NewUniversalClient(opts)
	t.Cleanup(func() { _ = f.redis.Close() })
	return f
}

func (f *rig) config(c fleet.Config) Config {
	return Config{
		Namespace: c.Namespace, TTL: c.TTL, NegativeTTL: c.NegativeTTL, Codec: c.Codec, Shape: c.Shape,
		MaxRecordBytes: c.MaxRecordBytes, Timeout: c.Timeout, Lease: c.Lease, MaxPending: c.MaxPending,
		Heartbeat: f.heartbeat, DirectTimeout: f.directTimeout, OutageLag: f.outageLag,
	}
}

type instance struct {
	*fleettest.Instance
	rig   *rig
	store *store
	tap   *tap
}

func (f *rig) join() *instance { return f.instances[f.Join()] }

func (f *rig) Connect(in *fleettest.Instance) {
	opts := f.Options()
	f.tune(opts)
	opts.Dialer = in.Wire.Through(opts.Dialer)
	client, tap := redis.NewUniversalClient(opts), &tap{in: in}
	f.Cleanup(func() {
		in.Wire.Set(fleettest.Cut)
		_ = client.Close()
	})
	client.AddHook(tap)
	cluster, clustered := client.(*redis.ClusterClient)
	if clustered {
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(nodeTap{tap}) })
	}
	tier, err := New(in.Local, f.wrap(client), f.config(in.Fleet.Config))
	require.NoError(f, err)
	if clustered && !tier.Stats().Degraded { // a node gets direct reads once it is connected
		_ = cluster.ForEachMaster(bg, func(ctx context.Context, node *redis.Client) error { return node.Ping(ctx).Err() })
	}
	in.Tier, in.Core = tier, &tier.core.Member
	f.instances[in] = &instance{in, f, tier.store.(*store), tap}
}

func (f *rig) CaughtUp(in *fleettest.Instance) bool {
	s := f.instances[in].store
	reply, err := positionScript.Run(bg, f.redis, []string{s.keys.journal}, fleet.Nonce(), s.Keys.Type).Result()
	now, heard := positionIn(reply), s.heard.Load()
	return err == nil && heard != nil && heard.id == now.id && heard.sent == now.sent
}

func (f *rig) Record(key string) []byte {
	data, err := f.redis.Get(bg, f.keys.record(key)).Bytes()
	require.NoError(f, err)
	return data
}

func (f *rig) Overwrite(key string, data []byte) {
	require.NoError(f, f.redis.Set(bg, f.keys.record(key), data, time.Hour).Err())
}

func (f *rig) CanRestart() bool { return f.Replica == nil }
func (f *rig) Kill()            { f.Primaries[0].Kill() }
func (f *rig) Restart()         { require.NoError(f, f.Primaries[0].Start()) }

func (f *rig) ttl(redisKey string) time.Duration {
	ttl, err := f.redis.PTTL(bg, redisKey).Result()
	require.NoError(f, err)
	return ttl
}

// A tap sees each of the tier's round trips before it is sent, and can hold it up or fail it.
type tap struct {
	in     *fleettest.Instance // nil, or it sees them too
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
	if !slices.Contains([]string{"evalsha", "del", "pttl", "pexpire"}, trip[0].Name()) {
		return nil
	}
	if before := t.before.Load(); before != nil {
		return (*before)(ctx, trip)
	}
	if t.in != nil {
		return t.in.Trip()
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
