package heapsize

import (
	"flag"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var buildPlugin = flag.Bool("plugin", false, "test in a plugin, which needs cgo and compiles the standard library again")

func TestAPluginSeesTheHeap(t *testing.T) {
	if !*buildPlugin {
		t.Skip("needs -plugin")
	}
	run := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	plugin := filepath.Join(t.TempDir(), "weigh.so")
	run("build", "-buildmode=plugin", "-o", plugin, "./testdata/plugin")
	assert.Equal(t, "4096 0", run("run", "./testdata/host", plugin))
}
