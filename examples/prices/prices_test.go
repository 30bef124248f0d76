package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// play runs a scenario against each design, on a fake clock.
func play(t *testing.T, s scenario) (direct, plain, cached *trial) {
	t.Helper()
	var trials []*trial
	for _, d := range designs {
		synctest.Test(t, func(t *testing.T) {
			got, err := runTrial(s, d)
			require.NoError(t, err)
			trials = append(trials, got)
		})
	}
	return trials[0], trials[1], trials[2]
}

func TestNormalTraffic(t *testing.T) {
	direct, plain, cached := play(t, normalTraffic)
	assert.EqualValues(t, lookups, direct.queries)
	assert.Equal(t, queryTime, direct.percentile(100), "the baseline must not queue for a connection")
	assert.Less(t, cached.queries, direct.queries/5)
	assert.LessOrEqual(t, cached.queries, plain.queries)
	assert.Less(t, direct.heap, int64(16<<10))
	assert.Greater(t, cached.heap, 16*cached.queries, "each query left an id and a price")
}

func TestStampede(t *testing.T) {
	direct, plain, cached := play(t, stampede)
	assert.EqualValues(t, crowd, direct.queries)
	assert.EqualValues(t, crowd, plain.queries)
	assert.EqualValues(t, 1, cached.queries)
}

func TestFlood(t *testing.T) {
	direct, _, cached := play(t, flood)
	assert.EqualValues(t, lookups, direct.queries)
	assert.Less(t, cached.queries, direct.queries*2/3)
	assert.InEpsilon(t, maxBytes, cached.heap, 0.15, "absent ids fill the free room, and no more")
	assert.Equal(t, "0 of 500 real prices cached", direct.verdict)
	assert.Equal(t, "500 of 500 real prices cached", cached.verdict)
}

func TestPriceChange(t *testing.T) {
	direct, plain, cached := play(t, priceChange)
	assert.Equal(t, "0 of 100 got the outdated price", direct.verdict)
	assert.Equal(t, "50 of 100 got the outdated price", plain.verdict)
	assert.Equal(t, "0 of 100 got the outdated price", cached.verdict)
}

func TestComparePrintsEveryRow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, compare(&out))
		rows := regexp.MustCompile(`(?m)^ +(no cache|plain map|defter) +\d+( +[\d.]+ [nµm]s){2} +\d+ KiB`)
		assert.Len(t, rows.FindAllString(out.String(), -1), 12, out.String())
	})
}

func TestDashboardShowsLoadOnLoopback(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r, w := io.Pipe()
	go func() { w.CloseWithError(serveDashboard(ctx, w, 0)) }()
	out := bufio.NewReader(r)
	line, err := out.ReadString('\n')
	require.NoError(t, err)
	url := regexp.MustCompile(`http://127\.0\.0\.1:\d+/`).FindString(line)
	require.NotEmpty(t, url, line)

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		resp, err := http.Get(url + "?format=json")
		require.NoError(t, err)
		defer func() { assert.NoError(t, resp.Body.Close()) }()
		var report struct{ Stats struct{ Hits, Loads int } }
		require.NoError(t, json.NewDecoder(resp.Body).Decode(&report))
		assert.Positive(t, report.Stats.Hits)
		assert.Positive(t, report.Stats.Loads)
	}, time.Minute, 20*time.Millisecond)

	cancel()
	_, err = io.ReadAll(out)
	assert.NoError(t, err)
}
