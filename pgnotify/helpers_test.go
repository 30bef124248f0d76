package pgnotify_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet/fleettest"
	"github.com/defter/defter/pgnotify"
)

// patience is how long a test waits for what must happen.
const patience = 30 * time.Second

// address returns that of a server which .ci/postgres has started.
func address(t testing.TB, server string) string {
	addr := os.Getenv("PGNOTIFY_" + server)
	if addr == "" {
		t.Skip("needs a server; see .ci/postgres")
	}
	return addr
}

func openPool(t testing.TB, server string, adjust ...func(*pgxpool.Config)) *pgxpool.Pool {
	cfg, err := pgxpool.ParseConfig(address(t, server))
	require.NoError(t, err)
	for _, do := range adjust {
		do(cfg)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// A site is one test's schema and channel, which have the same name. It has a table of items, with no trigger.
type site struct {
	t    testing.TB
	name string
	pool *pgxpool.Pool
}

func newSite(t testing.TB) *site {
	s := &site{t: t, name: "test_" + strings.ToLower(rand.Text())}
	s.pool = s.openPool()
	s.exec("CREATE SCHEMA " + s.name + "; CREATE TABLE items (id text PRIMARY KEY, value text)")
	return s
}

func (s *site) openPool(adjust ...func(*pgxpool.Config)) *pgxpool.Pool {
	return openPool(s.t, "PRIMARY", append(adjust, func(cfg *pgxpool.Config) {
		cfg.ConnConfig.RuntimeParams["search_path"] = s.name
	})...)
}

// wiredPool returns a pool whose connections pass through the wire, and have the site's name as their application's.
func (s *site) wiredPool(wire *fleettest.Wire) *pgxpool.Pool {
	s.t.Cleanup(func() { wire.Set(fleettest.Cut) })
	return s.openPool(func(cfg *pgxpool.Config) {
		cfg.ConnConfig.DialFunc = wire.Through(new(net.Dialer).DialContext)
		cfg.ConnConfig.RuntimeParams["application_name"] = s.name
	})
}

func (s *site) exec(sql string, args ...any) {
	s.t.Helper()
	_, err := s.pool.Exec(s.t.Context(), sql, args...)
	require.NoError(s.t, err)
}

func (s *site) count(from string, args ...any) (n int) {
	require.NoError(s.t, s.pool.QueryRow(s.t.Context(), "SELECT count(*) FROM "+from, args...).Scan(&n))
	return n
}

func (s *site) addTrigger() { s.exec(pgnotify.TriggerSQL(s.name, "items", "id")) }

func (s *site) notify(payload string) { s.exec("SELECT pg_notify($1, $2)", s.name, payload) }

func (s *site) begin() pgx.Tx {
	tx, err := s.pool.Begin(s.t.Context())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func (s *site) load(ctx context.Context, id string) (value string, err error) {
	err = s.pool.QueryRow(ctx, "SELECT value FROM items WHERE id = $1", id).Scan(&value)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", defter.ErrNotFound
	}
	return value, err
}

// payloadsOf returns what is sent on the channel during write.
func (s *site) payloadsOf(write func()) (payloads []string) {
	conn, err := pgx.Connect(s.t.Context(), address(s.t, "PRIMARY"))
	require.NoError(s.t, err)
	defer conn.Close(s.t.Context()) //nolint:errcheck // it has served
	_, err = conn.Exec(s.t.Context(), "LISTEN "+s.name)
	require.NoError(s.t, err)
	write()
	s.notify(`{"keys":[]}`)
	for {
		n, err := conn.WaitForNotification(s.t.Context())
		require.NoError(s.t, err)
		if n.Payload == `{"keys":[]}` {
			return payloads
		}
		payloads = append(payloads, n.Payload)
	}
}

type instance[K comparable] struct {
	*pgnotify.Listener[K]
	t     testing.TB
	cache *defter.Cache[K, string]
}

// A setup is what differs about an instance.
type setup[K comparable] struct {
	pgnotify.Config
	cache defter.Config[K, string]
	pool  *pgxpool.Pool
}

func newCache[K comparable](t testing.TB, cfg defter.Config[K, string]) *defter.Cache[K, string] {
	cfg.MaxEntries, cfg.NegativeTTL = 100_000, time.Hour
	cache, err := defter.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = cache.Close() })
	return cache
}

func join[K comparable](s *site, with setup[K]) instance[K] {
	if with.pool == nil {
		with.pool = s.pool
	}
	if with.Channel == "" {
		with.Channel = s.name
	}
	// A busy machine must not pass for an outage.
	if with.OutageLag == 0 {
		with.OutageLag = defter.Forever
	}
	if with.Timeout == 0 {
		with.Timeout = patience
	}
	cache := newCache(s.t, with.cache)
	listener, err := pgnotify.New(cache, with.pool, with.Config)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, listener.Close()) })
	return instance[K]{listener, s.t, cache}
}

func (s *site) join() instance[string] { return join(s, setup[string]{}) }

func (in instance[K]) sync() {
	in.t.Helper()
	ctx, cancel := context.WithTimeout(in.t.Context(), patience)
	defer cancel()
	require.NoError(in.t, in.Sync(ctx))
}

// fill caches the keys, once nothing is on its way to remove them.
func (in instance[K]) fill(keys ...K) {
	in.sync()
	for _, key := range keys {
		require.NoError(in.t, in.cache.Set(key, "old"))
	}
}

func (in instance[K]) has(key K) bool {
	_, ok := in.cache.Peek(key)
	return ok
}

// requireOnly syncs, and checks what is left in the cache.
func (in instance[K]) requireOnly(keys ...K) {
	in.t.Helper()
	in.sync()
	require.Equal(in.t, len(keys), in.cache.Len(), "%+v", in.Stats())
	for _, key := range keys {
		require.True(in.t, in.has(key), key)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waiting until %s", what)
	}
}
