package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/defter/defter/internal/codec"
	"github.com/defter/defter/internal/erased"
)

// A Member is a Follower that also shares records through a Store.
type Member struct {
	Follower
	Config  Config
	Link    Link
	Backlog Backlog

	// Direct is nil, or set before Start. What it reads is good for DirectTimeout.
	Direct        DirectReader
	DirectTimeout time.Duration

	// Mixed is set by a Store that knows the namespace to be in use with another type of key too. Nobody
	// can tell which of those keys a write concerns, so each write of a key then clears the namespace.
	Mixed atomic.Bool

	localCfg localConfig
	values   *erased.Type
	shape    string // of its records: Config.Shape, and the type of keys unless that is string

	// Records of version 1 have no shape. They are known by the hash of the type's name, unless the
	// user has named another shape than the type's own.
	typeHash uint64
	ownShape bool

	id      string // tells its own announcements from those of others
	store   Store
	renewer renewer
	early   uint64        // the serial up to which AnnounceBacklog has told; only the repairer uses it
	repairs chan struct{} // wakes the repairer
	closed  atomic.Bool
}

func (m *Member) init(local any, cfg Config, localCfg localConfig) error {
	if err := cfg.validate(); err != nil {
		return cfg.Errorf("%w", err)
	}
	if err := m.Init(cfg.Package, local); err != nil {
		return err
	}
	_, m.values = m.l1.Types()
	ownShape := fmt.Sprintf("%016x", codec.Shape(m.values.Reflect()))
	m.Config, m.localCfg = withDefaults(cfg, localCfg, ownShape), localCfg
	m.shape = m.Config.Shape
	if m.Keys.Type != "" {
		m.shape += "/" + m.Keys.Type
	}
	m.typeHash, m.ownShape = xxhash.Sum64String(m.values.Reflect().String()), m.shape == ownShape
	m.id = Nonce()
	m.Link.init(m)
	m.Backlog.limit = m.Config.MaxPending
	m.renewer = renewer{make(chan struct{}, MaxRenewing), make(chan []Lease)}
	m.repairs = make(chan struct{}, 1)
	m.checkCodec()
	return nil
}

// checkCodec reports a type that can never be shared. That is no error of New, since such a tier still
// caches and invalidates.
func (m *Member) checkCodec() {
	if _, ok := m.Config.Codec.(codec.Default); !ok {
		return
	}
	if _, err := codec.For(m.values.Reflect()); err != nil {
		m.stats.lastError.Store(new(m.Config.Errorf("no value can be shared: %w", err)))
		slog.Error(m.Config.Package+": no value can be shared, so each instance will load for itself and Set will fail; set Config.Codec",
			"namespace", m.Config.Namespace, "error", err)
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
	m.Stop()
	err := m.Flush(context.Background())
	m.Wait(m.Config.Timeout)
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
