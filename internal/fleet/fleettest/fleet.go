// Package fleettest is the contract of a shared tier: tests that each tier runs on its own kind of
// server, and the means to build more.
package fleettest

import (
	"context"
	"errors"
	"iter"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/tier"
)

var bg = context.Background()

// A Backend is the servers of a test, and the kind of tier that uses them.
type Backend interface {
	// Connect gives the instance its Tier and Core, from the fleet's Config. The client connects through
	// the instance's Wire, and calls its Trip before each round trip.
	Connect(in *Instance)
	// CaughtUp reports whether the instance has applied every announcement.
	CaughtUp(in *Instance) bool

	// Record and Overwrite reach a key's record behind the tier's back.
	Record(key string) []byte
	Overwrite(key string, data []byte)

	// Kill ends a server at once, and Restart starts it empty. They need CanRestart.
	CanRestart() bool
	Kill()
	Restart()
}

// A Maker returns a fleet with no instances yet, and makes the test parallel.
type Maker func(t *testing.T) *Fleet

// run makes each test a subtest of its own name, beside the package's other tests.
func run(t *testing.T, newFleet Maker, tests ...func(*testing.T, Maker)) {
	t.Parallel()
	runInTurn(t, newFleet, tests...)
}

func runInTurn(t *testing.T, newFleet Maker, tests ...func(*testing.T, Maker)) {
	for _, test := range tests {
		name := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
		t.Run(strings.TrimPrefix(path.Ext(name), "."), func(t *testing.T) { test(t, newFleet) })
	}
}

// A Fleet is a database, servers, and instances that share a namespace on them.
//
// By default no timeout or lease can run out, however slow the machine. A test that shortens one asserts
// only what still holds if it runs out early.
type Fleet struct {
	*testing.T
	Backend Backend
	DB      Database
	Members []*Instance

	// These apply to the instances that join later.
	Config      fleet.Config
	LocalConfig defter.Config[string, string]
}

// NewFleet returns a fleet with a namespace of its own.
func NewFleet(t *testing.T, backend Backend, errPending error) *Fleet {
	return &Fleet{
		T: t, Backend: backend,
		Config:      fleet.Config{ErrPending: errPending, Namespace: fleet.Nonce(), TTL: time.Hour, Timeout: time.Minute, Lease: time.Hour},
		LocalConfig: defter.Config[string, string]{MaxEntries: 10_000, NegativeTTL: time.Hour},
	}
}

// A Tier has the methods that both tiers export.
type Tier interface {
	GetOrLoad(ctx context.Context, key string, load defter.Loader[string, string]) (string, error)
	GetOrLoadWith(ctx context.Context, key string, load defter.LoaderWith[string, string]) (defter.Entry[string, string], error)
	GetOrLoadMany(ctx context.Context, keys []string, load defter.BulkLoader[string, string]) (map[string]string, error)
	GetOrLoadManyWith(ctx context.Context, keys []string, load defter.BulkLoader[string, defter.Loaded[string]]) (map[string]defter.Entry[string, string], error)
	Set(ctx context.Context, key, value string, opts defter.Options) error
	Delete(ctx context.Context, key string) error
	InvalidateTag(ctx context.Context, tags ...string) error
	Clear(ctx context.Context) error
	Refresh(ctx context.Context, key string, load defter.Loader[string, string]) (string, error)
	RefreshWith(ctx context.Context, key string, load defter.LoaderWith[string, string]) (defter.Entry[string, string], error)
	Warm(ctx context.Context, keys iter.Seq[string], load defter.BulkLoader[string, string], cfg defter.WarmConfig) error
	WarmWith(ctx context.Context, keys iter.Seq[string], load defter.BulkLoader[string, defter.Loaded[string]], cfg defter.WarmConfig) error
	WriteThrough(ctx context.Context, key, value string, save func(context.Context, string, string) error) error
	WriteThroughWith(ctx context.Context, key, value string, opts defter.Options, save func(context.Context, string, string) error) error
	tier.Source // which is what the metrics modules take
	Close() error
}

// An Instance is one member of a fleet.
type Instance struct {
	Tier
	Core  *fleet.Member
	Local *defter.Cache[string, string]
	Fleet *Fleet
	Wire  *Wire

	tap atomic.Pointer[func() error]
}

func (f *Fleet) newInstance(fault Fault) *Instance {
	local, err := defter.New(f.LocalConfig)
	require.NoError(f, err)
	in := &Instance{Local: local, Fleet: f, Wire: NewWire(fault)}
	f.Cleanup(func() {
		in.Wire.Set(Cut)
		if in.Tier != nil {
			_ = in.Close()
		}
		_ = local.Close()
	})
	f.Members = append(f.Members, in)
	return in
}

// Start starts an instance whose wire has the fault.
func (f *Fleet) Start(fault Fault) *Instance {
	in := f.newInstance(fault)
	f.Backend.Connect(in)
	return in
}

// Join starts an instance, and waits until it is healthy.
func (f *Fleet) Join() *Instance {
	in := f.Start(None)
	f.Until("the instance is healthy", func() bool { return !in.Stats().Degraded })
	return in
}

// Settle waits until every instance is healthy, and has applied every announcement.
func (f *Fleet) Settle() {
	f.Helper()
	degraded := func(in *Instance) bool { return in.Stats().Degraded }
	pending := func(in *Instance) bool { return in.Stats().Pending > 0 }
	behind := func(in *Instance) bool { return !f.Backend.CaughtUp(in) }
	f.Until("the fleet has settled", func() bool {
		return !slices.ContainsFunc(f.Members, pending) && !slices.ContainsFunc(f.Members, behind) && !slices.ContainsFunc(f.Members, degraded)
	})
}

// Until waits for the condition, for up to a minute.
func (f *Fleet) Until(what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		require.True(f, time.Now().Before(deadline), "waited a minute until "+what)
	}
}

// Agrees checks that, once settled, every L1 and the server itself answer as the database does.
func (f *Fleet) Agrees(keys ...string) {
	f.Helper()
	f.Settle()
	for _, key := range keys {
		for i, in := range f.Members {
			require.Equal(f, f.DB.Row(key), in.Get(key), "L1 of instance %d", i)
			in.Local.Delete(key)
			require.Equal(f, f.DB.Row(key), in.Get(key), "the server, from instance %d", i)
		}
	}
}

// Get loads from the database, and returns "" for a key that is not found.
func (in *Instance) Get(key string) string { return in.GetWith(key, in.Fleet.DB.Load) }

// GetWith is Get with another loader.
func (in *Instance) GetWith(key string, load defter.LoaderWith[string, string]) string {
	e, err := in.GetOrLoadWith(bg, key, load)
	if err != nil && !errors.Is(err, defter.ErrNotFound) {
		return "error: " + err.Error()
	}
	return e.Value
}

// Holds reports whether L1 has the key.
func (in *Instance) Holds(key string) bool {
	_, ok := in.Local.Peek(key)
	return ok
}

// SlowGet returns once the loader has read the row. finish lets it end, and returns what the caller got.
func (in *Instance) SlowGet(key string) (finish func() string) {
	g := NewGate()
	got := Async(func() string { return in.GetWith(key, g.After(in.Fleet.DB.Load)) })
	<-g.Reached
	return func() string {
		g.Open()
		return <-got
	}
}
