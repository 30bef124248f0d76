//go:build amd64 && !race

package bytecache

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The limit on address space is for a whole process, so this runs in a child.
func TestSetReportsThatTheSystemRefusesMemory(t *testing.T) {
	if os.Getenv("BYTECACHE_CHILD") == "" {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "BYTECACHE_CHILD=1")
		out, err := child.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}

	c, large := newCache(t, Config{MaxBytes: 1 << 30}), make([]byte, 256*mebibyte)
	require.NoError(t, c.Set([]byte("other"), nil))
	require.NoError(t, c.Set([]byte("k"), nil))
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	var pages uint64
	_, err = fmt.Sscan(string(statm), &pages)
	require.NoError(t, err)
	limit := pages*uint64(os.Getpagesize()) + 128*mebibyte
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit}))

	require.ErrorIs(t, c.Set([]byte("k"), large), syscall.ENOMEM)
	assert.Less(t, c.pool.Resident(), int64(mebibyte), "it kept what the rest of the process needs")
	assert.False(t, has(c, []byte("k")))
	assert.True(t, has(c, []byte("other")))
	assert.NoError(t, c.Set([]byte("k"), large[:mebibyte]))
}
