package pgnotify_test

import (
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/pgnotify"
)

func TestP6TheTriggerCoversEveryWrite(t *testing.T) {
	s := newSite(t)
	s.addTrigger()
	in := s.join()
	for _, write := range []struct{ sql, left string }{
		{"INSERT INTO items VALUES ('a'), ('b')", "c d"},
		{"UPDATE items SET value = 'new' WHERE id = 'a'", "b c d"},
		{"UPDATE items SET id = 'c' WHERE id = 'a'", "b d"},
		{"UPDATE items SET value = 'new' WHERE false", "a b c d"},
		{"INSERT INTO items VALUES ('b'), ('d') ON CONFLICT (id) DO UPDATE SET value = 'new'", "a c"},
		{"DELETE FROM items WHERE id = 'b'", "a c d"},
		{"SET LOCAL session_replication_role = replica; DELETE FROM items WHERE id = 'c'", "a b d"},
		{"BEGIN; SAVEPOINT s; DELETE FROM items; ROLLBACK TO s; INSERT INTO items VALUES ('a'); COMMIT", "b c d"},
		{"ALTER TABLE items DROP CONSTRAINT items_pkey, ALTER id DROP NOT NULL; INSERT INTO items VALUES (NULL), ('b')", "a c d"},
		{"TRUNCATE items", ""},
	} {
		in.fill("a", "b", "c", "d")
		s.exec(write.sql)
		in.requireOnly(strings.Fields(write.left)...)
	}
	require.Zero(t, in.Stats().Errors)
}

func TestP6LargeStatementsSendFewNotifications(t *testing.T) {
	s := newSite(t)
	s.exec("CREATE UNLOGGED TABLE numbers (n int)")
	s.exec(pgnotify.TriggerSQL(s.name, "numbers", "n"))
	in := join(s, setup[int]{})
	run := func(sql string) []string {
		in.fill(0, 1, 5000, 10_000)
		return s.payloadsOf(func() { s.exec(sql) })
	}

	require.Len(t, run("INSERT INTO numbers SELECT generate_series(1, 10000)"), 13)
	in.requireOnly(0)
	require.Len(t, run("UPDATE numbers SET n = n"), 13)
	in.requireOnly(0)
	require.Equal(t, []string{`{"clear":true}`}, run("INSERT INTO numbers SELECT generate_series(1, 10001)"))
	require.Equal(t, []string{`{"clear":true}`}, run("INSERT INTO numbers SELECT generate_series(1, 1000000)"))
	in.requireOnly()
}

func TestP6TheTriggerCoversPartitions(t *testing.T) {
	for _, table := range []string{"parent", "low"} {
		s := newSite(t)
		s.exec(`CREATE TABLE parent (n int, value text) PARTITION BY RANGE (n);
			CREATE TABLE low (value text, n int);
			ALTER TABLE parent ATTACH PARTITION low FOR VALUES FROM (0) TO (10);
			CREATE TABLE high PARTITION OF parent FOR VALUES FROM (10) TO (20)`)
		s.exec(pgnotify.TriggerSQL(s.name, table, "n"))
		in := join(s, setup[int]{})
		in.fill(1, 2, 3)
		s.exec("INSERT INTO parent (n) VALUES (1); INSERT INTO low (n) VALUES (2)")
		in.requireOnly(3)
		in.fill(1, 11)
		s.exec("UPDATE parent SET n = 11 WHERE n = 1")
		in.requireOnly(3)
	}
}

func TestTriggerSQLIsSafeToRunAgain(t *testing.T) {
	s := newSite(t)
	var starters sync.WaitGroup
	for range 4 {
		starters.Go(func() {
			_, err := s.pool.Exec(t.Context(), pgnotify.TriggerSQL(s.name, s.name+".items", "id"))
			assert.NoError(t, err)
		})
	}
	starters.Wait()
	require.Equal(t, 4, s.count("pg_trigger WHERE tgrelid = 'items'::regclass"))

	s.exec(pgnotify.TriggerSQL(s.name, "items", "value"))
	require.ElementsMatch(t, []string{`{"keys":["k"]}`, `{"keys":["v"]}`}, s.payloadsOf(func() { s.exec("INSERT INTO items VALUES ('k', 'v')") }))
}

func TestTriggerSQLRefuses(t *testing.T) {
	s := newSite(t)
	for sql, cause := range map[string]string{
		pgnotify.TriggerSQL("c", "nothing", "id"):                   `"nothing" does not exist`,
		pgnotify.TriggerSQL("c", "items", "ID"):                     `no column "ID"`,
		pgnotify.TriggerSQL("", "items", "id"):                      "1 to 63 bytes",
		pgnotify.TriggerSQL(strings.Repeat("c", 64), "items", "id"): "1 to 63 bytes",
		pgnotify.TriggerSQL("c", "items\x00", "id"):                 "0x00",
	} {
		_, err := s.pool.Exec(t.Context(), sql)
		require.ErrorContains(t, err, cause)
	}
	require.Zero(t, s.count("pg_trigger WHERE tgrelid = 'items'::regclass"))
}

func TestP7NamesNeverBecomeSQL(t *testing.T) {
	s := newSite(t)
	for i, name := range []string{`Mixed Case.é`, `'; DROP TABLE items; --`, `"; DROP TABLE items; --`, `$install$ $function$ $$`, `\' %s %1$L {{name}}`, "message", "r"} {
		quoted := pgx.Identifier{name}.Sanitize()
		s.exec("CREATE TABLE " + quoted + " (" + quoted + " text)")
		s.exec(pgnotify.TriggerSQL(name, name, name))
		in := join(s, setup[string]{Config: pgnotify.Config{Channel: name}})
		other := strconv.Itoa(i)
		in.fill(name, other, "kept")
		s.exec("INSERT INTO "+quoted+" VALUES ($1)", name)
		require.NoError(t, in.Delete(t.Context(), s.pool, other))
		in.requireOnly("kept")
	}
	require.Zero(t, s.count("items"))
}
