//go:build unix

package snapshot

import (
	"io"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func text(s string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return err
	}
}

func assertFile(t *testing.T, path, want string, mode fs.FileMode) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, want, string(got))
	info, err := os.Lstat(path)
	require.NoError(t, err)
	assert.Equal(t, mode, info.Mode())
}

func TestReplaceFileKeepsPermissions(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, ReplaceFile("f", text("old")))
	assertFile(t, "f", "old", 0o600)
	require.NoError(t, os.Chmod("f", 0o640))
	require.NoError(t, ReplaceFile("f", text("new")))
	assertFile(t, "f", "new", 0o640)
}

func TestFailedReplaceFileLeavesNoTrace(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, ReplaceFile("f", text("old")))
	assert.ErrorIs(t, ReplaceFile("f", func(w io.Writer) error {
		require.NoError(t, text("half")(w))
		assertFile(t, "f", "old", 0o600)
		return assert.AnError
	}), assert.AnError)
	assert.Panics(t, func() { _ = ReplaceFile("f", func(io.Writer) error { panic("codec") }) })

	assertFile(t, "f", "old", 0o600)
	files, err := os.ReadDir(".")
	require.NoError(t, err)
	assert.Len(t, files, 1)
}

func TestReplaceFileFollowsLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("volume/current", 0o700))
	require.NoError(t, os.Symlink("volume/current", "dir"))
	require.NoError(t, os.Symlink("../f", "dir/link"))
	for _, content := range []string{"while the link dangles", "and afterwards"} {
		require.NoError(t, ReplaceFile("dir/link", text(content)))
		assertFile(t, "volume/f", content, 0o600)
	}
}

func TestReplaceFileRefusesBadPaths(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Symlink("loop", "loop"))
	assert.ErrorContains(t, ReplaceFile("loop", text("")), "too many links")
	assert.ErrorContains(t, ReplaceFile(".", text("")), "not a regular file")
	assert.ErrorIs(t, ReplaceFile("missing/f", text("")), fs.ErrNotExist)
	assert.ErrorIs(t, ReplaceFile("", text("")), fs.ErrNotExist)
}
