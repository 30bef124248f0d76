package pgnotify_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/dashboard"
	"github.com/defter/defter/internal/fleet/fleettest"
	"github.com/defter/defter/pgnotify"
	"github.com/defter/defter/tier"
)

var _ tier.Source = (*pgnotify.Listener[int])(nil) // as the metrics modules need

// The tests of fleet.Follower check the bound itself, on a fake clock. Here nothing else could remove an entry.
func TestP4EntriesExpireInAnOutage(t *testing.T) {
	for name, fault := range map[string]fleettest.Fault{"cut": fleettest.Cut, "silent": fleettest.Stall} {
		t.Run(name, func(t *testing.T) {
			s, wire := newSite(t), fleettest.NewWire(fleettest.None)
			in := join(s, setup[string]{
				Config: pgnotify.Config{OutageLag: 200 * time.Millisecond, Timeout: time.Hour},
				cache:  defter.Config[string, string]{StaleIfError: time.Hour},
				pool:   s.wiredPool(wire),
			})
			wire.Set(fault)
			for range 2 { // what is loaded during the outage expires too
				require.NoError(t, in.cache.Set("k", "old"))
				eventually(t, "the entry expires", func() bool { return !in.has("k") })
				require.True(t, in.Stats().Degraded)
			}
			got, _ := in.cache.GetOrLoad(t.Context(), "k", func(context.Context, string) (string, error) { return "", errors.New("down") })
			require.Equal(t, "old", got, "StaleIfError still serves")

			wire.Set(fleettest.None)
			eventually(t, "it recovers", func() bool { return !in.Stats().Degraded })
		})
	}
}

func TestP4HeartbeatsKeepEntries(t *testing.T) {
	t.Parallel()
	const lag = 4 * time.Second
	in := join(newSite(t), setup[string]{Config: pgnotify.Config{OutageLag: lag}})
	// A stall of the machine is an outage, so one quiet spell must do.
	eventually(t, "an entry outlives the lag", func() bool {
		in.fill("k")
		time.Sleep(lag)
		return in.has("k")
	})
}

func TestP4EmptiesTheCacheWhenItListensAgain(t *testing.T) {
	s, wire := newSite(t), fleettest.NewWire(fleettest.None)
	in := join(s, setup[string]{pool: s.wiredPool(wire)})
	board, err := dashboard.New(in.cache, dashboard.Config[string]{Tier: in.Listener, Interval: 10 * time.Millisecond})
	require.NoError(t, err)
	defer board.Close()
	require.Equal(t, tier.Stats{}, in.Stats())

	in.fill("k")
	wire.Set(fleettest.Cut)
	require.ErrorContains(t, in.Sync(t.Context()), "connection refused")
	require.True(t, in.has("k"), "OutageLag is Forever")
	require.Positive(t, in.Stats().Errors)
	eventually(t, "the dashboard shows the outage", func() bool {
		page := httptest.NewRecorder()
		board.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
		return strings.Contains(page.Body.String(), `"Degraded":true`)
	})

	wire.Set(fleettest.None)
	eventually(t, "it recovers", func() bool { return !in.Stats().Degraded })
	in.requireOnly()
	require.EqualValues(t, 1, in.Stats().Resyncs)

	in.fill("k")
	s.exec("SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE application_name = $1", s.name)
	in.requireOnly()

	in.fill("x", "y")
	require.NoError(t, in.Delete(t.Context(), s.pool, "x"))
	in.requireOnly("y")
}

func TestP4ReplacesASilentConnection(t *testing.T) {
	t.Parallel()
	s, wire := newSite(t), fleettest.NewWire(fleettest.None)
	in := join(s, setup[string]{Config: pgnotify.Config{Timeout: 3 * time.Second}, pool: s.wiredPool(wire)})
	in.fill("k")
	wire.Set(fleettest.Stall)
	eventually(t, "it gives the connection up", func() bool { return in.Stats().Errors > 0 })
	require.True(t, in.Stats().Degraded)
	wire.Set(fleettest.None)
	eventually(t, "it recovers", func() bool { return !in.Stats().Degraded })
	require.False(t, in.has("k"))
}

// flood sends about 40 MB, which is more than sockets and the inbox hold.
func (s *site) flood() {
	s.exec(`SELECT pg_notify($1, '{"keys":["' || repeat('x', 7900) || n || '"]}') FROM generate_series(1, 5000) AS n`, s.name)
}

func (s *site) queueIsEmpty() bool {
	s.notify(`{"keys":[]}`) // PostgreSQL wakes the listeners that are behind
	return s.count("pg_notification_queue_usage() AS used WHERE used * 8e9 < 1e6") == 1
}

// stuckOnRemove returns an instance whose OnRemove is stuck until release.
func (s *site) stuckOnRemove(cfg pgnotify.Config) (in instance[string], release func()) {
	stuck, released := make(chan struct{}), make(chan struct{})
	in = join(s, setup[string]{Config: cfg, cache: defter.Config[string, string]{OnRemove: func(key, _ string, _ defter.Cause) {
		if key == "slow" {
			close(stuck)
			<-released
		}
	}}})
	release = sync.OnceFunc(func() { close(released) })
	s.t.Cleanup(release)
	in.fill("slow", "k")
	require.NoError(s.t, in.Delete(s.t.Context(), s.pool, "slow"))
	<-stuck
	return in, release
}

func TestP8ASlowOnRemoveHoldsUpNoQueue(t *testing.T) {
	s := newSite(t)
	in, release := s.stuckOnRemove(pgnotify.Config{})
	s.flood()
	eventually(t, "the server's queue drains", s.queueIsEmpty)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, in.Sync(ctx), context.DeadlineExceeded)

	release()
	in.requireOnly()
	require.Zero(t, in.Stats().Errors)
	require.Positive(t, in.Stats().Resyncs)
}

func TestP4ASlowOnRemoveIsAnOutage(t *testing.T) {
	s := newSite(t)
	in, _ := s.stuckOnRemove(pgnotify.Config{OutageLag: 500 * time.Millisecond})
	require.NoError(t, in.cache.Set("k", "old"))
	eventually(t, "the entry expires", func() bool { return !in.has("k") })
	require.True(t, in.Stats().Degraded)
}

func TestP8TheServerDropsAnInstanceThatStopsReading(t *testing.T) {
	s, wire := newSite(t), fleettest.NewWire(fleettest.None)
	join(s, setup[string]{Config: pgnotify.Config{OutageLag: time.Second, Timeout: 3 * time.Second}, pool: s.wiredPool(wire)})
	wire.Set(fleettest.Stall)
	s.flood()
	eventually(t, "the server's queue drains", s.queueIsEmpty)
}

func TestAPanicInOnRemoveSparesNoKey(t *testing.T) {
	s := newSite(t)
	in := join(s, setup[string]{cache: defter.Config[string, string]{OnRemove: func(key, _ string, _ defter.Cause) {
		if key == "x" {
			panic("on purpose")
		}
	}}})
	in.fill("x", "y", "z")
	require.NoError(t, in.Delete(t.Context(), s.pool, "x", "y"))
	in.requireOnly("z")
}
