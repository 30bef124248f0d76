package defter

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryGuaranteeHasATest(t *testing.T) {
	files, err := filepath.Glob("*_test.go")
	require.NoError(t, err)
	tested := map[string]bool{}
	for _, file := range files {
		maps.Copy(tested, matchesIn(t, file, `(?m)^func Test([A-Z]\d+)`))
	}
	promised := matchesIn(t, "docs/guarantees.md", `(?m)^\| *([A-Z]\d+) *\|`)
	require.NotEmpty(t, promised)
	assert.Equal(t, promised, tested, "the numbers in docs/guarantees.md, and those that start the name of a test")
}

// matchesIn returns what the pattern's one group matches in the file.
func matchesIn(t *testing.T, file, pattern string) map[string]bool {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	found := map[string]bool{}
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
		found[string(match[1])] = true
	}
	return found
}
