package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/codec"
	"github.com/defter/defter/tier"
)

// A Tier joins a local cache to the fleet. The tiers that wrap it describe its methods.
type Tier[V any] struct {
	local    *defter.Cache[string, V]
	localCfg defter.Config[string, V]

	// Records of version 1 have no shape. They are known by the hash of the type's name, unless the
	// user has named another shape than the type's own.
	typeHash uint64
	ownShape bool

	// Direct is nil, or set before Start. What it reads is good for DirectTimeout.
	Direct        DirectReader
	DirectTimeout time.Duration

	Member
}

// A Member is the part of a tier that does not depend on the type of its values.
type Member struct {
	Config  Config
	Link    Link
	Backlog Backlog

	Following atomic.Bool     // announcements arrive as they should
	Life      context.Context // ends at Close
	Workers   sync.WaitGroup  // the goroutines that Close waits for

	id      string // tells its own announcements from those of others
	l1      invalidator
	store   Store
	renewer renewer
	stats   counters
	repairs chan struct{} // wakes the repairer
	closed  atomic.Bool
	end     context.CancelFunc
}

// New returns a tier that has yet to be started.
func New[V any](local *defter.Cache[string, V], cfg Config) (*Tier[V], error) {
	if local == nil {
		return nil, cfg.Errorf("local is nil")
	}
	if err := cfg.validate(); err != nil {
		return nil, cfg.Errorf("%w", err)
	}
	t := &Tier[V]{local: local, localCfg: local.Config()}
	t.Config = withDefaults(cfg, t.localCfg)
	t.typeHash = xxhash.Sum64String(reflect.TypeFor[V]().String())
	t.ownShape = t.Config.Shape == tier.ShapeOf[V]()
	t.id, t.l1 = Nonce(), local
	t.Link.init(&t.Member)
	t.Backlog.limit = t.Config.MaxPending
	t.renewer = renewer{make(chan struct{}, MaxRenewing), make(chan []Lease)}
	t.repairs = make(chan struct{}, 1)
	t.Life, t.end = context.WithCancel(context.Background())
	t.checkCodec()
	return t, nil
}

// checkCodec reports a type that can never be shared. That is no error of New, since such a tier still
// caches and invalidates.
func (t *Tier[V]) checkCodec() {
	if _, ok := t.Config.Codec.(codec.Default); !ok {
		return
	}
	if _, err := codec.For(reflect.TypeFor[V]()); err != nil {
		t.stats.lastError.Store(new(t.Config.Errorf("no value can be shared: %w", err)))
		slog.Error(t.Config.Package+": no value can be shared, so each instance will load for itself and Set will fail; set Config.Codec",
			"namespace", t.Config.Namespace, "error", err)
	}
}

// Start empties L1, whose entries may have missed invalidations, and waits up to Timeout for the server.
func (m *Member) Start(store Store) {
	m.store = store
	m.DropL1()

	// Waiting spares the first loads from being dropped when the instance begins to follow.
	ctx, tried := context.WithTimeout(m.Life, m.Config.Timeout)
	m.Workers.Go(func() { store.Follow(tried) })
	m.Workers.Go(m.repairLoop)
	<-ctx.Done()
}

// Close makes a last attempt to send the backlog.
func (m *Member) Close() error {
	if m.closed.Swap(true) {
		return nil
	}
	m.end()
	err := m.Flush(context.Background())

	// The wait is bounded, since the client may be stuck in a read, and OnRemove may be the caller.
	ctx, stopped := context.WithTimeout(context.Background(), m.Config.Timeout)
	go func() {
		m.Workers.Wait()
		stopped()
	}()
	<-ctx.Done()
	if err != nil {
		return m.Config.Errorf("closed with %d invalidations unsent: %w", m.Backlog.Len(), err)
	}
	return nil
}

// readable reports whether records may be read. While an invalidation is pending, they may be outdated.
func (m *Member) readable() bool { return m.Link.outage.Load() == nil && m.Backlog.empty() }

// Nonce returns a random token.
func Nonce() string { return fmt.Sprintf("%016x", rand.Uint64()) }

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Millis rounds up, so that the server keeps nothing for less than was asked.
func Millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
