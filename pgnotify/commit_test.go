package pgnotify_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/pgnotify"
)

func TestP1InvalidationsTakeEffectOnlyAtCommit(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	a, b := s.join(), s.join()
	elsewhere := join(s, setup[string]{Config: pgnotify.Config{Channel: s.name + "_other"}})
	std := stdlib.OpenDBFromPool(s.pool)
	defer std.Close() //nolint:errcheck // the test is over

	type ending = func() error
	drivers := map[string]func() (db pgnotify.DB, commit, rollback ending){
		"pgx": func() (pgnotify.DB, ending, ending) {
			tx := s.begin()
			return tx, func() error { return tx.Commit(ctx) }, func() error { return tx.Rollback(ctx) }
		},
		"database/sql": func() (pgnotify.DB, ending, ending) {
			tx, err := std.BeginTx(ctx, nil)
			require.NoError(t, err)
			return pgnotify.SQL(tx), tx.Commit, tx.Rollback
		},
	}
	writes := []struct {
		announce func(pgnotify.DB) error
		left     []string
	}{
		{func(db pgnotify.DB) error { return a.Delete(ctx, db, "x", "y") }, []string{"tagged"}},
		{func(db pgnotify.DB) error { return a.InvalidateTag(ctx, db, "none", "tag") }, []string{"x", "y"}},
		{func(db pgnotify.DB) error { return a.Clear(ctx, db) }, nil},
		{func(db pgnotify.DB) error { return a.Delete(ctx, db) }, []string{"x", "y", "tagged"}},
	}
	for _, begin := range drivers {
		for _, write := range writes {
			for _, in := range []instance[string]{a, b, elsewhere} {
				in.fill("x", "y")
				require.NoError(t, in.cache.SetWith("tagged", "old", defter.Options{Tags: []string{"tag"}}))
			}
			db, _, rollback := begin()
			require.NoError(t, write.announce(db))
			require.NoError(t, rollback())
			db, commit, _ := begin()
			require.NoError(t, write.announce(db))
			a.requireOnly("x", "y", "tagged")
			b.requireOnly("x", "y", "tagged")

			require.NoError(t, commit())
			a.requireOnly(write.left...)
			b.requireOnly(write.left...)
			elsewhere.requireOnly("x", "y", "tagged")
		}
	}
}

func TestP1AWriterThatDiesAtItsCommit(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	a, b := s.join(), s.join()
	outcomes := map[bool]int{}
	for round := range 12 {
		key := strconv.Itoa(round)
		a.fill(key)
		b.fill(key)
		pooled, err := s.pool.Acquire(ctx)
		require.NoError(t, err)
		writer := pooled.Hijack()
		_, err = writer.Exec(ctx, "BEGIN; INSERT INTO items VALUES ("+key+", 'new')")
		require.NoError(t, err)
		require.NoError(t, a.Delete(ctx, writer, key))

		// It dies before its commit, or before the reply, or with its backend.
		conn := writer.PgConn()
		if round%3 > 0 {
			conn.Frontend().Send(&pgproto3.Query{String: "COMMIT"})
			require.NoError(t, conn.Frontend().Flush())
		}
		if round%3 == 2 {
			s.exec("SELECT pg_terminate_backend($1)", conn.PID())
		}
		require.NoError(t, conn.Conn().Close())
		eventually(t, "its backend ends", func() bool { return s.count("pg_stat_activity WHERE pid = $1", conn.PID()) == 0 })

		committed := s.count("items WHERE id = $1", key) == 1
		outcomes[committed]++
		for _, in := range []instance[string]{a, b} {
			in.sync()
			require.Equal(t, committed, !in.has(key), "round %d", round)
		}
	}
	require.Len(t, outcomes, 2)
}

func TestP2NoLoadUndoesAnInvalidation(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	s.addTrigger()
	in := s.join()
	for _, write := range []struct{ sql, want string }{
		{"INSERT INTO items VALUES ('k', 'first')", "first"}, // the load finds nothing
		{"UPDATE items SET value = 'second'", "second"},
		{"TRUNCATE items; INSERT INTO items VALUES ('k', 'third')", "third"},
	} {
		in.cache.Delete("k")
		_, _ = in.cache.GetOrLoad(ctx, "k", func(ctx context.Context, id string) (string, error) {
			old, loadErr := s.load(ctx, id)
			_, err := s.pool.Exec(ctx, write.sql)
			assert.NoError(t, err)
			assert.NoError(t, in.Sync(ctx))
			return old, loadErr
		})
		got, err := in.cache.GetOrLoad(ctx, "k", s.load)
		require.NoError(t, err)
		require.Equal(t, write.want, got)
	}
}

func TestP2AnInsertEndsNotFound(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	s.addTrigger()
	in := s.join()
	for _, load := range []defter.Loader[string, string]{s.load, func(context.Context, string) (string, error) { return "not cached", nil }} {
		_, err := in.cache.GetOrLoad(ctx, "k", load)
		require.ErrorIs(t, err, defter.ErrNotFound)
	}
	s.exec("INSERT INTO items VALUES ('k', 'new')")
	in.sync()
	got, err := in.cache.GetOrLoad(ctx, "k", s.load)
	require.NoError(t, err)
	require.Equal(t, "new", got)
}

func TestP3ReadsItsOwnWritesAfterSync(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	s.exec("INSERT INTO items SELECT n, '' FROM generate_series(0, 3) AS n")
	s.addTrigger()
	in := s.join()
	var writers sync.WaitGroup
	for w := range 4 {
		writers.Go(func() {
			key := strconv.Itoa(w)
			for round := range 50 {
				want := fmt.Sprint(round)
				_, err := s.pool.Exec(ctx, "UPDATE items SET value = $2 WHERE id = $1", key, want)
				assert.NoError(t, err)
				assert.NoError(t, in.Sync(ctx))
				got, err := in.cache.GetOrLoad(ctx, key, s.load)
				assert.NoError(t, err)
				assert.Equal(t, want, got)
			}
		})
	}
	writers.Wait()
	require.Zero(t, in.Stats().Resyncs)
}

func TestP3SyncNeedsNoConnectionOfThePool(t *testing.T) {
	s := newSite(t)
	pool := s.openPool(func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	only, err := pool.Acquire(t.Context())
	require.NoError(t, err)
	defer only.Release()
	in := join(s, setup[string]{pool: pool})
	in.fill("x", "y")
	require.NoError(t, in.Delete(t.Context(), only, "x"))
	in.requireOnly("y")
}
