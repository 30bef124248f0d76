package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/bench/internal/trace"
)

var loop = strings.Repeat("a\nb\nc\nd\n", 25)

// inFolder moves the test to a new folder with these files.
func inFolder(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
}

// output returns what the command prints, with each run of white space as one space.
func output(t *testing.T, args ...string) string {
	var out strings.Builder
	require.NoError(t, run(args, &out, io.Discard))
	return strings.Join(strings.Fields(out.String()), " ")
}

func TestLog(t *testing.T) {
	inFolder(t, map[string]string{"keys.log": loop})
	assert.Equal(t,
		"keys.log: 100 requests, 4 distinct keys; hits in % capacity lru optimal 3 0.00 72.00 4 96.00 96.00",
		output(t, "-policies", "LRU", "keys.log", "-capacities", "3, 4"))
	assert.Contains(t, output(t, "keys.log"), "capacity adaptive lru lfu optimal 1 ")
}

func TestPeers(t *testing.T) {
	inFolder(t, map[string]string{"keys.log": loop})
	assert.Contains(t, output(t, "-policies=otter,theine,ristretto,golang-lru", "-capacities=2000000000", "keys.log"),
		"capacity otter theine ristretto golang-lru optimal 2000000000 96.00 96.00 96.00 96.00 96.00")
	assert.Contains(t, output(t, "-policies=golang-lru", "-capacities=3", "keys.log"), "optimal 3 0.00 72.00")
}

func TestFolder(t *testing.T) {
	inFolder(t, map[string]string{"a.log": loop, "b.log": "x\nx\n", "README.md": "", ".hidden": "", "old/c.log": ""})
	assert.Contains(t, output(t, "-policies=lru", "-capacities=4", "."), "Mean of the 2 rows above lru optimal mean 73.00 73.00")
}

func TestBaselineChoosesCapacities(t *testing.T) {
	inFolder(t, map[string]string{
		"traces/loop":         loop,
		"traces/unlisted":     "x\n",
		"traces/baseline.tsv": "trace\tcapacity\toptimal\tpeer\nloop\t3\t1\t10\nloop\t4\t1\t20\n",
	})
	for _, path := range []string{"traces", "traces/loop", "traces/baseline.tsv"} {
		got := output(t, "-policies=lru", path)
		assert.Contains(t, got, "capacity lru optimal peer* 3 0.00 72.00 10.00 4 96.00 96.00 20.00", path)
		assert.Contains(t, got, "mean 48.00 84.00 15.00", path)
	}
	assert.NotContains(t, output(t, "-capacities=2", "traces"), "peer")
	assert.Contains(t, output(t, "-policies=lru", "traces", "traces/unlisted"), "rows above lru optimal mean 32.00 56.00 *")
}

func TestErrorsNameTheirCause(t *testing.T) {
	inFolder(t, map[string]string{
		"keys.log": loop, "sized.log": "a 1\n", "empty.log": "", "bare/README.md": "", "short/baseline.tsv": "trace\tcapacity\nweb\t1\n",
	})
	for args, want := range map[string]string{
		"":                            "name a file",
		"keys.log missing.log":        "missing.log",
		"empty.log":                   "empty.log: the file holds no keys",
		"bare":                        "bare: the folder holds no traces",
		"short":                       "lists the trace web",
		"-policies=fifo keys.log":     `"fifo" is not`,
		"-capacities=0 keys.log":      `"0" is not`,
		"-capacities=10,050 keys.log": `"050" is not`,

		"-capacities=1MiB keys.log":                   "needs a log with a size column",
		"-capacities=64M keys.log":                    `"64M" is not`,
		"-capacities=1,5GiB keys.log":                 "all in entries, or all in bytes",
		"-columns=url,size keys.log":                  "no column is named key",
		"-columns=key,key keys.log":                   "key is named twice",
		"-separator=:: keys.log":                      "one character",
		"-columns=key,size -policies=otter sized.log": "otter is replayed only under a cap in entries",
	} {
		var out strings.Builder
		assert.ErrorContains(t, run(strings.Fields(args), &out, io.Discard), want)
		assert.Empty(t, out.String())
	}
}

func TestDefaultCapacities(t *testing.T) {
	defaults := func(t trace.Trace) string { return fmt.Sprint(defaultCapacities(t)) }
	assert.Equal(t, "[1]", defaults(trace.Trace{Distinct: 1}))
	assert.Equal(t, "[1800 3700 9300 18000 46000 93000]", defaults(trace.Trace{Distinct: 186_880}))
	assert.Equal(t, "[2000KiB 4000KiB 10MiB 20MiB 50MiB 100MiB]",
		defaults(trace.Trace{Distinct: 2, Requests: []int32{0, 0, 0, 1}, Sizes: []int64{0, 100 << 20, 1, 100 << 20}}))
}

func TestSizesAndCosts(t *testing.T) {
	// Under 1 MiB only the small value fits.
	inFolder(t, map[string]string{"a.csv": "key,size,cost\n" + strings.Repeat("small,500kB,9\nlarge,1500kB,1\n", 10)})
	assert.Equal(t, "a.csv: 20 requests, 2 distinct keys of 2000000 bytes; hits in % capacity lru 1MiB 45.00 4MiB 90.00 "+
		"Bytes served from the cache, in % capacity lru 1MiB 22.50 4MiB 90.00 "+
		"Cost saved, in % capacity lru 1MiB 81.00 4MiB 90.00",
		output(t, "-policies=lru", "-columns=key,size,cost", "-capacities=1MiB,4mib", "a.csv"))
	assert.Contains(t, output(t, "-policies=golang-lru", "-columns=key,-,cost", "-capacities=2", "a.csv", "a.csv"),
		"golang-lru optimal mean 90.00 90.00 Cost saved, in % golang-lru mean 90.00")
}

func TestOnlyLookupsCount(t *testing.T) {
	inFolder(t, map[string]string{
		"none.csv": "key,op\n" + strings.Repeat("a,get\na,set\na,delete\n", 10),
		"all.csv":  "op,key\nset,a\nget,a\nset,b\nget,b\n",
	})
	all := "-policies=adaptive,otter,theine,ristretto,fido,kioshun,golang-lru"
	assert.Contains(t, output(t, all, "-capacities=100", "none.csv"), "30 requests, 10 of them lookups")
	assert.True(t, strings.HasSuffix(output(t, all, "-capacities=100", "none.csv"), "optimal 100"+strings.Repeat(" 0.00", 8)))
	assert.Contains(t, output(t, all, "-capacities=100", "all.csv"), "optimal 100"+strings.Repeat(" 100.00", 8))
}

func TestMeansHaveOnlyWhatEveryFileHas(t *testing.T) {
	inFolder(t, map[string]string{"a.log": loop, "b.csv": "key,size\na,1MB\na,1MB\n"})
	assert.Regexp(t, `rows above lru mean [\d.]+$`, output(t, "-policies=lru", "."))
}

func TestProgressShowsOnlyOnLongRuns(t *testing.T) {
	shown := func(took time.Duration) string {
		var out strings.Builder
		synctest.Test(t, func(*testing.T) {
			p := showProgress(&out)
			p.begin("replaying keys.log", 200)
			p.advance(50)
			time.Sleep(took)
			p.stop()
		})
		return out.String()
	}
	assert.Empty(t, shown(time.Second))
	assert.Equal(t, "replaying keys.log: 25%\n", shown(3*time.Second))
}
