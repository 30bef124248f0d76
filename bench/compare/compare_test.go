package main

import (
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

// TestMain lets the test binary take turns, as the command does.
func TestMain(m *testing.M) {
	if _, ok := os.LookupEnv(turnVariable); ok {
		main()
		return
	}
	m.Run()
}

func TestTracesAreShownBesideTheirBaseline(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "loop"), []byte(strings.Repeat("a\nb\nc\nd\n", 25)), 0o600))
	baseline := "trace\tcapacity\tone\ttwo\nloop\t4\t90\t99\nloop\t5\t90\t80\n"
	require.NoError(t, os.WriteFile(filepath.Join(folder, "baseline.tsv"), []byte(baseline), 0o600))

	var out strings.Builder
	require.NoError(t, run([]string{"-sections", "traces", "-traces", folder}, &out, os.Stderr))
	got := strings.Join(strings.Fields(out.String()), " ")
	assert.Contains(t, got, "| loop | 4, 5 | 96.00 | 96.00 | 90.00 | 89.50 | 96.00 | +6.00 |")
	assert.Contains(t, got, "| Mean | | 96.00 | 96.00 | 90.00 | 89.50 | 96.00 |")
	assert.Contains(t, got, "| Hits at 1 of the 2 points, worst on loop at 4, % | 96.00 | two | 99.00 |")
}

func TestSpeedIsComparedWithTheBestConfiguration(t *testing.T) {
	speeds := func(who contender.Contender, alone float64, s ...float64) result {
		return result{who, map[string]sample{"speed": s, "alone": {alone}}}
	}
	var c comparison
	got := c.speedRatios([]workload.Workload{workload.ReadTTL}, map[workload.Workload]results{workload.ReadTTL: {
		speeds(contender.Defter, 6, 1, 30, 90), speeds(contender.Kioshun, 8, 10), speeds(contender.KioshunAsync, 7, 20), speeds(contender.Xsync, 99, 99),
	}})
	assert.Equal(t, []string{"read-ttl", "1.50 (kioshun-async)", "-", "0.75 (kioshun)", "-", "6.0"}, got[1], "no plain LRU ran")
	assert.Equal(t, []loss{{"read-ttl, one goroutine, M/s", "6.0", "kioshun", "8.0"}}, c.Lost, "xsync is no cache")
}

func TestUpheavalsRemoveWhatTheySay(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	const entries = leastEntries / 4
	for name, least := range map[string]float64{"clear": entries, "invalidate-tag": entries, "large-set": entries / 50} {
		got, err := turn{Measure: name, Entries: entries}.measure()
		require.NoError(t, err, name)
		assert.GreaterOrEqual(t, got["removed"], least, name)
	}
}

func TestTheProbeSeesAStall(t *testing.T) {
	const stall = 50 * time.Millisecond
	var once sync.Once
	stalled := make(chan struct{})
	cache, err := defter.New(defter.Config[uint64, int]{MaxEntries: 1, OnRemove: func(uint64, int, defter.Cause) {
		once.Do(func() { time.Sleep(stall); close(stalled) })
	}})
	require.NoError(t, err)
	got, err := timeSets(cache, func() error { <-stalled; return nil })
	require.NoError(t, err)
	assert.GreaterOrEqual(t, got["slowest"], milliseconds(stall))
	assert.Positive(t, got["slow"])
}

func TestSample(t *testing.T) {
	assert.Equal(t, "10.0 ±20%", sample{12, 8, 9, 11}.format("%.1f"))
	assert.Equal(t, "3.0", sample{3}.format("%.1f"))
	assert.Equal(t, "0", sample{0.01, 0.02, 0.4}.format("%.0f"))
	assert.Equal(t, "100", sample{99.9, 100, 100.1}.format("%.0f"))
	assert.True(t, math.IsNaN(sample{}.median()))
}

func TestQuantile(t *testing.T) {
	h := newHistogram()
	for i := range 999 {
		h.add(time.Duration(i+1) * time.Microsecond)
	}
	h.add(time.Hour)
	assert.Equal(t, 500*time.Microsecond, h.quantile(0.5))
	assert.Equal(t, 999*time.Microsecond, h.quantile(0.999))
	assert.Equal(t, 5*time.Millisecond, h.quantile(1))
}

func TestLossesAreToCachesThatDidBetter(t *testing.T) {
	rs := results{
		{contender.Defter, map[string]sample{"won": {1}, "tied": {2.1}, "lost": {3}}},
		{contender.Otter, map[string]sample{"won": {2}, "tied": {2}, "lost": {2}}},
		{contender.Phuslu, map[string]sample{"won": {2}, "tied": {2}, "lost": {1}}},
	}
	r := report{terminal: io.Discard}
	r.compete("Time", rs, lowest, column{"a", "won", "%.0f"}, column{"b", "tied", "%.0f"}, column{"c", "lost", "%.0f"})
	assert.Equal(t, []loss{{"Time: c", "3", "phuslu", "1"}}, r.Lost)
}

func TestPageKeepsTheSectionsThatWereNotMeasuredAgain(t *testing.T) {
	docs := t.TempDir()
	read := func(file string) string {
		content, err := os.ReadFile(filepath.Join(docs, file))
		require.NoError(t, err)
		return strings.Join(strings.Fields(string(content)), " ")
	}
	update := func(reports ...report) string {
		p, err := readPage(docs)
		require.NoError(t, err)
		for _, r := range reports {
			p = p.with(r)
		}
		require.NoError(t, p.write(docs))
		return read(pageFile)
	}
	measure := func(section string, began int64, figure float64) report {
		r := report{Section: section, Sitting: sitting{Began: time.Unix(began, 0)}, terminal: io.Discard}
		r.paragraph("%s gave %.0f.", section, figure)
		r.Lost = []loss{{section, number("%.0f", figure), "otter", "0"}}
		return r
	}

	memory := measure("memory", 1, 2)
	memory.chart(chart{file: "singles", series: []series{{"defter", []float64{1}}, {"otter", []float64{2}}}})
	memory.chart(chart{file: "groups", groups: []string{"read", "write"}, series: []series{{"otter", []float64{1, math.NaN()}}}})
	first := update(measure("latency", 1, 3), memory)
	assert.Contains(t, first, "| latency | 3 | otter | 0 | | memory | 2 | otter | 0 |")
	assert.NotContains(t, first, "{", "the data has a file of its own")
	assert.Contains(t, first, "Not measured: throughput, lru, compat, traces, patterns, cap,")
	assert.Equal(t, first, update(), "reading and writing changes nothing")

	second := update(measure("latency", 2, 1))
	assert.Contains(t, second, "| latency | 1 | otter | 0 | | memory | 2 | otter | 0 |")
	assert.Regexp(t, "latency gave 1.*memory gave 2", second)
	assert.NotContains(t, second, "latency gave 3")
	assert.Contains(t, first, "from one run")
	assert.Contains(t, second, "from 2 runs")
	assert.Contains(t, read("charts/singles.svg"), "otter")
	assert.Contains(t, read("charts/groups.svg"), "otter")
}

func TestBadFlagsAreRefusedBeforeAnythingIsMeasured(t *testing.T) {
	t.Chdir(t.TempDir())
	for args, want := range map[string]string{
		"-write docs -contenders defter": "whole sections",
		"-sections traces":               "needs -traces",
		"-traces missing":                "baseline.tsv",
		"-entries 10":                    "at least",
		"-rounds 0":                      "positive",
	} {
		assert.ErrorContains(t, run(strings.Fields(args), io.Discard, io.Discard), want)
	}
}
