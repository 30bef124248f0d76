package main

import (
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func TestTracesAreJudgedAgainstTheirBaseline(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "loop"), []byte(strings.Repeat("a\nb\nc\nd\n", 25)), 0o600))
	baseline := "trace\tcapacity\tone\ttwo\nloop\t4\t90\t99\nloop\t5\t90\t80\n"
	require.NoError(t, os.WriteFile(filepath.Join(folder, "baseline.tsv"), []byte(baseline), 0o600))

	var out strings.Builder
	require.NoError(t, run([]string{"-sections", "traces", "-traces", folder}, &out, os.Stderr))
	got := strings.Join(strings.Fields(out.String()), " ")
	assert.Contains(t, got, "| Mean | | 96.00 | 96.00 | 90.00 | 89.50 | 96.00 |")
	assert.Contains(t, got, "| Mean hit ratio at 2 points | at least 57.20% | 96.00% | met |")
	assert.Contains(t, got, "| Least lead over the best peer (loop at 4) | at least -2.00 | -3.00 | **missed** |")
	assert.Contains(t, got, "| Hits at 1 of the 2 points, worst on loop at 4, % | 96.00 | two | 99.00 |")
}

func TestSpeedIsJudgedAgainstTheBestConfiguration(t *testing.T) {
	speeds := func(who contender.Contender, s ...float64) result { return result{who, map[string]sample{"speed": s}} }
	var c comparison
	c.speedRatios([]workload.Workload{workload.ReadTTL}, map[workload.Workload]results{workload.ReadTTL: {
		speeds(contender.Defter, 1, 30, 90), speeds(contender.Otter, 10), speeds(contender.OtterCoarse, 20), speeds(contender.Xsync, 99),
	}})
	// No plain LRU ran, so there is no verdict on that.
	assert.Equal(t, []target{{"read-ttl: speed over the fastest rival", "at least 1.70×", "1.50×", false}}, c.Targets)
	assert.Empty(t, c.Lost, "xsync is no cache")
}

func TestSample(t *testing.T) {
	assert.Equal(t, "10.0 ±20%", sample{12, 8, 9, 11}.format("%.1f"))
	assert.Equal(t, "3.0", sample{3}.format("%.1f"))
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
		{contender.DefterStats, map[string]sample{"won": {0}, "tied": {0}, "lost": {0}}},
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
		r.atMost(section+" -->", "%.0f", figure, 1)
		return r
	}

	memory := measure("memory", 1, 2)
	memory.chart(chart{file: "singles", series: []series{{"defter", []float64{1}}, {"otter", []float64{2}}}})
	memory.chart(chart{file: "groups", groups: []string{"read", "write"}, series: []series{{"otter", []float64{1, 2}}}})
	first := update(measure("latency", 1, 3), memory)
	assert.Contains(t, first, "met 0 of 2")
	assert.Contains(t, first, "Not measured: throughput, traces, patterns, cap,")
	assert.Equal(t, first, update(), "reading and writing changes nothing")

	second := update(measure("latency", 2, 1))
	assert.Contains(t, second, "met 1 of 2")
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
		"-rounds 0":                      "positive",
	} {
		assert.ErrorContains(t, run(strings.Fields(args), io.Discard, io.Discard), want)
	}
}
