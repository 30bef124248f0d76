// Package docs checks the manual against the code. CONTRIBUTING.md says what it asks of an author.
package docs

import (
	"fmt"
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	goBlock    = regexp.MustCompile("(?ms)^[ >]*```go(?:lang)?\\b[^\n]*\n(.*?)^[ >]*```")
	program    = regexp.MustCompile(`(?m)^package \w+`)
	omission   = regexp.MustCompile(`(?m)^\s*// (\.\.\.|…).*$`)
	errorCheck = regexp.MustCompile(`\bif err != nil \{[^{}]*\} |\brequire \. NoError \( \w+ , err \) `)
	notBuilt   = regexp.MustCompile(`(?m)^//go:build ignore`)
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n") // as Git checks files out on Windows
}

// essence returns Go code as its tokens, each followed by a space, without comments and plain error checks.
func essence(code string) string {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(code)), []byte(code), nil, 0)
	var out strings.Builder
	for {
		switch _, tok, text := s.Scan(); {
		case tok == token.EOF:
			return errorCheck.ReplaceAllString(out.String(), "")
		case tok == token.STRING: // so that code in a string does not pass for code
			fmt.Fprintf(&out, "%x ", text)
		case tok.IsLiteral():
			out.WriteString(text + " ")
		case tok != token.SEMICOLON:
			out.WriteString(tok.String() + " ")
		}
	}
}

// isExcerpt reports whether the parts of a snippet stand, in order, in the essence of a file.
func isExcerpt(parts []string, file string) bool {
	for _, part := range parts {
		_, rest, found := strings.Cut(" "+file, " "+part)
		if !found {
			return false
		}
		file = rest
	}
	return true
}

func partsOf(snippet string) []string {
	parts := omission.Split(snippet, -1)
	for i, part := range parts {
		parts[i] = essence(part)
	}
	return parts
}

// builtFiles returns the essence of every Go file that "go test work" compiles.
func builtFiles(t *testing.T) (files []string) {
	require.NoError(t, filepath.WalkDir("..", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil || path == "..":
			return err
		case d.IsDir() && (d.Name() == "testdata" || strings.ContainsAny(d.Name()[:1], "._")):
			return fs.SkipDir
		case strings.HasSuffix(path, ".go"):
			if code := read(t, path); !notBuilt.MatchString(code) {
				files = append(files, essence(code))
			}
		}
		return nil
	}))
	return files
}

func TestSnippetsCompile(t *testing.T) {
	if _, err := os.Stat("../metrics/prom/go.mod"); err != nil {
		t.Skip("needs a checkout, since a downloaded module lacks the nested ones")
	}
	top, err := filepath.Glob("../*.md")
	require.NoError(t, err)
	manual, err := filepath.Glob("*.md")
	require.NoError(t, err)

	files, snippets := builtFiles(t), 0
	for _, page := range slices.Concat(top, manual) {
		for _, block := range goBlock.FindAllStringSubmatch(read(t, page), -1) {
			snippets++
			snippet := block[1]
			if program.MatchString(snippet) {
				build(t, page, snippet)
				continue
			}
			parts := partsOf(snippet)
			if !slices.ContainsFunc(files, func(file string) bool { return isExcerpt(parts, file) }) {
				t.Errorf("%s shows code that no Go file has. Paste it into an example or a test, in any module:\n%s", page, snippet)
			}
		}
	}
	assert.Positive(t, snippets)
}

func build(t *testing.T, page, code string) {
	dir := t.TempDir()
	source := filepath.Join(dir, "main.go")
	require.NoError(t, os.WriteFile(source, []byte(code), 0o600))
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", filepath.Join(dir, "program"), source).CombinedOutput()
	assert.NoError(t, err, "a program in %s:\n%s", page, out)
}

func TestWhatCountsAsAnExcerpt(t *testing.T) {
	file := essence(`
		cache, err := open("a b") // a comment
		if err != nil {
			return err
		}
		cache.Set(1)
		cache.Get(2)
		// cache.Delete(3)
		log(" cache . Clear ( ) ")`)
	for snippet, want := range map[string]bool{
		"cache, err := open(\"a b\")\ncache.Set(1) // another": true,
		"open(\"a b\")\n// ... later\ncache.Get(2)":            true,
		"open(\"a b\")\ncache.Get(2)":                          false,
		"cache.Get(2)\n// ...\ncache.Set(1)":                   false,
		"open(\"ab\")":                                         false,
		"ache.Set(1)":                                          false,
		"cache.Delete(3)":                                      false,
		"cache.Clear()":                                        false,
	} {
		assert.Equal(t, want, isExcerpt(partsOf(snippet), file), snippet)
	}
}
