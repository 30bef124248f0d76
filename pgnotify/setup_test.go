package pgnotify_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet/fleettest"
	"github.com/defter/defter/pgnotify"
)

func TestP5AStandbyIsAnError(t *testing.T) {
	_, err := pgnotify.New(newCache(t, defter.Config[int, string]{}), openPool(t, "STANDBY"), pgnotify.Config{Channel: "c", Timeout: patience})
	require.ErrorContains(t, err, "standby")
}

func TestP5TransactionPoolingIsAnError(t *testing.T) {
	t.Parallel()
	pool := openPool(t, "TRANSACTION_POOLER")
	_, err := pgnotify.New(newCache(t, defter.Config[int, string]{}), pool, pgnotify.Config{Channel: "c"})
	require.ErrorContains(t, err, "PgBouncer in transaction")
}

func TestListensInSessionModeAndAnnouncesInTransactionMode(t *testing.T) {
	in := join(newSite(t), setup[string]{pool: openPool(t, "SESSION_POOLER")})
	writer := openPool(t, "TRANSACTION_POOLER", func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec })
	in.fill("x", "y")
	require.NoError(t, in.Delete(t.Context(), writer, "x"))
	in.requireOnly("y")
}

func TestFollowsThePoolsSettings(t *testing.T) {
	s := newSite(t)
	in := join(s, setup[string]{pool: s.openPool(func(cfg *pgxpool.Config) {
		cfg.ConnConfig.User = "nobody"
		cfg.BeforeConnect = func(_ context.Context, cfg *pgx.ConnConfig) error {
			cfg.User = s.pool.Config().ConnConfig.User
			return nil
		}
		cfg.ConnConfig.OnNotification = func(*pgconn.PgConn, *pgconn.Notification) { t.Error("the pool's handler was called") }
	})})
	in.fill("x", "y")
	require.NoError(t, in.Delete(t.Context(), s.pool, "x"))
	in.requireOnly("y")
}

func TestNewAndClose(t *testing.T) {
	s := newSite(t)
	pool, cfg := s.wiredPool(fleettest.NewWire(fleettest.None)), pgnotify.Config{Channel: s.name, Timeout: patience}
	cache := newCache(t, defter.Config[int, string]{})
	for range 2 {
		require.NoError(t, cache.Set(1, "from before"))
		listener, err := pgnotify.New(cache, pool, cfg)
		require.NoError(t, err)
		require.Zero(t, cache.Len())
		_, err = pgnotify.New(cache, pool, cfg)
		require.ErrorContains(t, err, "already in use")
		require.ErrorContains(t, listener.Clear(t.Context(), nil), "db is nil")

		require.NoError(t, listener.Close())
		require.NoError(t, listener.Close())
		require.ErrorIs(t, listener.Sync(t.Context()), defter.ErrClosed)
		require.Zero(t, listener.Stats().Errors)
		eventually(t, "its connections end", func() bool { return s.count("pg_stat_activity WHERE application_name = $1", s.name) == 0 })
	}
}

func TestNewRefuses(t *testing.T) {
	poolConfig, err := pgxpool.ParseConfig("host=127.0.0.1")
	require.NoError(t, err)
	poolConfig.ConnConfig.DialFunc = func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }
	pool, err := pgxpool.NewWithConfig(t.Context(), poolConfig)
	require.NoError(t, err)
	defer pool.Close()
	cache, good := newCache(t, defter.Config[int, string]{}), pgnotify.Config{Channel: "c"}

	for cfg, cause := range map[pgnotify.Config]string{
		{}:                 "Config.Channel",
		{Channel: "a\x00"}: "Config.Channel",
		{Channel: "0123456789012345678901234567890123456789012345678901234567890123"}: "Config.Channel",
		{Channel: "c", OutageLag: -time.Second}:                                       "Config.OutageLag",
		{Channel: "c", Timeout: -time.Second}:                                         "Config.Timeout",
	} {
		_, err = pgnotify.New(cache, pool, cfg)
		require.ErrorContains(t, err, cause)
	}
	_, err = pgnotify.New[int, string](nil, pool, good)
	require.ErrorContains(t, err, "cache is nil")
	_, err = pgnotify.New(cache, nil, good)
	require.ErrorContains(t, err, "pool is nil")
	_, err = pgnotify.New(newCache(t, defter.Config[*int, string]{}), pool, good)
	require.ErrorContains(t, err, "another process cannot compare")
	for range 2 { // a failure leaves the cache free
		_, err = pgnotify.New(cache, pool, good)
		require.ErrorIs(t, err, net.ErrClosed)
	}
}
