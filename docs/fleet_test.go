package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBothTiersTestEveryPromise(t *testing.T) {
	if _, err := os.Stat("../redistier/go.mod"); err != nil {
		t.Skip("needs a checkout, since a downloaded module lacks the nested ones")
	}
	promised := numbersIn(t, "fleet.md", `(?m)^\| *(R\d+) *\|`)
	require.NotEmpty(t, promised)
	for _, module := range []string{"redistier", "memcachetier"} {
		tested := numbersIn(t, "../"+module+"/*_test.go", `(?m)^func Test(R\d+)`)
		assert.Equal(t, promised, tested, "the numbers in fleet.md, and those that start the name of a test in %s", module)
	}
}

// numbersIn returns what the pattern's one group matches in the files of a glob.
func numbersIn(t *testing.T, glob, pattern string) map[string]bool {
	files, err := filepath.Glob(glob)
	require.NoError(t, err)
	number, found := regexp.MustCompile(pattern), map[string]bool{}
	for _, file := range files {
		for _, match := range number.FindAllStringSubmatch(read(t, file), -1) {
			found[match[1]] = true
		}
	}
	return found
}
