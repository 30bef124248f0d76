package redistier

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/dashboard"
	"github.com/defter/defter/tier"
)

func TestDashboardFollowsAnOutageOfTheServer(t *testing.T) {
	if *program == "" || *topology != "single" {
		t.Skip("it needs -server, and -topology single")
	}
	t.Parallel()
	deployment := deploy(t, "single")
	client := redis.NewUniversalClient(deployment.Options())
	t.Cleanup(func() { _ = client.Close() })
	local, err := defter.New(defter.Config[string, string]{MaxEntries: 100})
	require.NoError(t, err)
	shared, err := New(local, client, Config{Namespace: "dashboard", TTL: time.Hour})
	require.NoError(t, err)
	t.Cleanup(func() { _ = shared.Close() })
	board, err := dashboard.New(local, dashboard.Config[string]{Tier: shared})
	require.NoError(t, err)
	t.Cleanup(board.Close)

	type reading struct {
		Stats defter.Stats
		Tier  tier.Stats
	}
	type report struct {
		reading
		Samples []reading
	}
	await := func(what string, holds func(report) bool) (r report) {
		t.Helper()
		require.Eventually(t, func() bool {
			w := httptest.NewRecorder()
			board.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
			return json.Unmarshal(w.Body.Bytes(), &r) == nil && holds(r)
		}, time.Minute, 10*time.Millisecond, what)
		return r
	}
	healthy := func(r report) bool { return !r.Tier.Degraded }
	await("the tier is healthy", healthy)

	deployment.Primaries[0].Kill()
	require.ErrorIs(t, shared.Delete(t.Context(), "changed"), ErrPending)
	_, err = shared.GetOrLoad(t.Context(), "cold", func(context.Context, string) (string, error) { return "value", nil })
	require.NoError(t, err)
	down := await("a chart shows the outage", func(r report) bool {
		return len(r.Samples) > 0 && r.Samples[len(r.Samples)-1].Tier.Pending > 0
	})
	require.True(t, down.Tier.Degraded)
	require.Positive(t, down.Tier.Errors)
	require.EqualValues(t, 1, down.Tier.Loads)
	require.Zero(t, down.Stats.LoadErrors, "the source is not to blame")

	require.NoError(t, deployment.Primaries[0].Start())
	require.Zero(t, await("the tier has recovered", healthy).Tier.Pending)
}
