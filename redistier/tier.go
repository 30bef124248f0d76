package redistier

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"

	"github.com/defter/defter"
)

// ErrPending is wrapped by the error of a write that did not reach Redis. The write has been applied
// to this instance, and the others will be told as soon as Redis answers.
var ErrPending = errors.New("redistier: the invalidation is pending")

// A Tier joins a local cache to the fleet. It is safe for concurrent use.
//
// The local cache may still be read directly, but a write made to it reaches no other instance. Give
// each tier a cache of its own.
type Tier[V any] struct {
	local    *defter.Cache[string, V]
	localCfg defter.Config[string, V]
	typeHash uint64
	member
}

// A member is the part of a tier that does not depend on the type of its values.
type member struct {
	cfg  Config
	id   string // tells its own announcements from those of others
	keys keyspace
	l1   invalidator

	link    link
	backlog backlog
	renewer renewer
	stats   counters

	subscribed atomic.Bool
	heard      atomic.Pointer[position] // of the last announcement that L1 reflects
	repairs    chan struct{}            // wakes the repairer

	closed  atomic.Bool
	life    context.Context // ends at Close
	end     context.CancelFunc
	workers sync.WaitGroup
}

// New starts a tier. It empties local, whose entries may have missed invalidations, and waits up to
// Config.Timeout for Redis. It succeeds while Redis is down. The caller still owns local and client.
func New[V any](local *defter.Cache[string, V], client redis.UniversalClient, cfg Config) (*Tier[V], error) {
	if local == nil {
		return nil, errors.New("redistier: local is nil")
	}
	if v := reflect.ValueOf(client); client == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("redistier: client is nil")
	}
	if _, ok := client.(*redis.Ring); ok {
		return nil, errors.New("redistier: a Ring moves keys between servers, which would bring deleted records back; use a cluster")
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	t := &Tier[V]{local: local, localCfg: local.Config(), typeHash: xxhash.Sum64String(reflect.TypeFor[V]().String())}
	t.start(local, client, withDefaults(cfg, t.localCfg))
	return t, nil
}

func (m *member) start(l1 invalidator, client redis.UniversalClient, cfg Config) {
	m.cfg, m.id, m.keys, m.l1 = cfg, nonce(), newKeyspace(cfg.Namespace), l1
	m.link = link{client: client, timeout: cfg.Timeout, stats: &m.stats, broke: m.askRepair}
	m.link.calls, m.link.series = make(chan struct{}, maxCalls), make(chan struct{}, maxCalls/2)
	m.link.direct = direct{client: client, timeout: cfg.DirectTimeout}
	m.backlog.limit = cfg.MaxPending
	m.renewer = renewer{make(chan struct{}, maxRenewing), make(chan []command)}
	m.repairs = make(chan struct{}, 1)
	m.life, m.end = context.WithCancel(context.Background())
	m.applyUnattended(invalidation{kind: ofAll})

	// Waiting spares the first loads from being dropped when the subscription begins.
	ctx, tried := context.WithTimeout(m.life, cfg.Timeout)
	m.workers.Go(func() { m.listen(tried) })
	m.workers.Go(m.repairLoop)
	<-ctx.Done()
}

// Close stops the tier, and closes neither the local cache nor the client. It makes a last attempt to
// send pending invalidations, and returns an error if they are lost. Afterwards the tier's methods
// return defter.ErrClosed.
func (t *Tier[V]) Close() error {
	if t.closed.Swap(true) {
		return nil
	}
	t.end()
	err := t.flush(context.Background())

	// The wait is bounded, since the client may be stuck in a read, and OnRemove may be the caller.
	ctx, stopped := context.WithTimeout(context.Background(), t.cfg.Timeout)
	go func() {
		t.workers.Wait()
		stopped()
	}()
	<-ctx.Done()
	if err != nil {
		return fmt.Errorf("redistier: closed with %d invalidations unsent: %w", t.backlog.len(), err)
	}
	return nil
}

// readable reports whether records may be read. While an invalidation is pending, they may be outdated.
func (m *member) readable() bool { return m.link.outage.Load() == nil && m.backlog.empty() }

// nonce returns a random token.
func nonce() string { return fmt.Sprintf("%016x", rand.Uint64()) }

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
