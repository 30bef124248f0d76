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
}

func TestSpeedIsJudgedAgainstTheBestConfiguration(t *testing.T) {
	speeds := func(who contender.Contender, s ...float64) result { return result{who, map[string]sample{"speed": s}} }
	var c comparison
	c.speedRatios([]workload.Workload{workload.ReadTTL}, map[workload.Workload]results{workload.ReadTTL: {
		speeds(contender.Defter, 1, 30, 90), speeds(contender.Otter, 10), speeds(contender.OtterCoarse, 20), speeds(contender.Xsync, 99),
	}})
	// No plain LRU ran, so there is no verdict on that.
	assert.Equal(t, []target{{"read-ttl: speed over the fastest rival", "at least 1.70×", "1.50×", false}}, c.targets)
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

func TestPageShowsLossesAndCharts(t *testing.T) {
	c := comparison{docs: t.TempDir()}
	c.atMost("Heap", "%.0f", 2, 1)
	c.chart(chart{file: "singles", series: []series{{"defter", []float64{1}}, {"otter", []float64{2}}}})
	c.chart(chart{file: "groups", groups: []string{"read", "write"}, series: []series{{"otter", []float64{1, 2}}}})
	require.NoError(t, c.writePage(time.Minute))

	for file, want := range map[string]string{"benchmarks.md": "met 0 of 1", "charts/singles.svg": "otter", "charts/groups.svg": "otter"} {
		content, err := os.ReadFile(filepath.Join(c.docs, file))
		require.NoError(t, err)
		assert.Contains(t, string(content), want)
	}
}

func TestPartOfTheComparisonCannotOverwriteThePage(t *testing.T) {
	assert.ErrorContains(t, run([]string{"-write", t.TempDir(), "-contenders", "defter"}, io.Discard, io.Discard), "whole comparison")
}
