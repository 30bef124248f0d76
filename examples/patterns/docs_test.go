package patterns

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n") // as Git checks files out on Windows
}

func TestDocsShowThisCode(t *testing.T) {
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	var code string
	for _, file := range files {
		if !strings.HasSuffix(file, "_test.go") {
			code += read(t, file)
		}
	}

	goBlock := regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	for _, doc := range []string{"patterns.md", "write-behind.md"} {
		blocks := goBlock.FindAllStringSubmatch(read(t, filepath.Join("..", "..", "docs", doc)), -1)
		require.NotEmpty(t, blocks, doc)
		for _, block := range blocks {
			assert.True(t, strings.Contains(code, "\n"+block[1]), "%s shows code that this package lacks:\n%s", doc, block[1])
		}
	}
}
