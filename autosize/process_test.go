package autosize_test

import (
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/autosize"
)

func metric(name string) float64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// The test runs itself again under GOMEMLIMIT, with the real collector and the real clock.
func TestFollowsGOMEMLIMIT(t *testing.T) {
	const (
		inChild = "AUTOSIZE_TEST_CHILD"
		limit   = 192 * mib
	)
	if os.Getenv(inChild) == "" {
		if runtime.GOARCH == "wasm" {
			t.Skip("needs to start a process")
		}
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1", "GOMEMLIMIT=192MiB", "GOGC=100")
		out, err := child.CombinedOutput()
		t.Logf("%s", out)
		require.NoError(t, err)
		return
	}

	pool, err := autosize.New(autosize.Config{})
	require.NoError(t, err)
	defer pool.Close() //nolint:errcheck // it is always nil
	c, err := defter.New(config{MaxBytes: 16 * mib, Forecast: true})
	require.NoError(t, err)
	_, err = pool.Add(c)
	require.NoError(t, err)

	// Each step stores 1 MiB of new values.
	next, steps := scan(), time.Tick(10*time.Millisecond)
	step := func() {
		<-steps
		for range mib / entry {
			require.NoError(t, c.Set(next(), make([]byte, entry)))
		}
	}
	fillTo := func(bytes int64) {
		for deadline := time.Now().Add(time.Minute); c.Stats().Bytes < bytes; step() {
			require.True(t, time.Now().Before(deadline), "the cap is still %d MiB", c.MaxBytes()/mib)
		}
	}
	fillTo(limit / 2)

	// With the cache as it is, this would take the live heap past the limit.
	var rest [][]byte
	var peak float64
	collections := metric("/gc/cycles/total:gc-cycles")
	for i := range 300 {
		if i < 200 {
			rest = append(rest, make([]byte, mib/2))
		}
		step()
		peak = max(peak, metric("/gc/heap/live:bytes"))
	}
	collections = metric("/gc/cycles/total:gc-cycles") - collections
	t.Logf("the cap fell to %d MiB; the live heap peaked at %.0f MiB; %.0f collections", c.MaxBytes()/mib, peak/mib, collections)
	assert.Less(t, c.MaxBytes(), int64(limit/4))
	assert.Less(t, peak, 0.9*limit)
	assert.Less(t, collections, 40.0, "for 400 MiB of allocation")
	runtime.KeepAlive(rest)

	fillTo(limit / 2)
}
