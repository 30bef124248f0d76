// Package compiled lets tests hold down what a generic package costs its users' builds. Go compiles every method of
// every generic type again, in each package whose types reach it.
package compiled

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/defter/defter/internal/race"
)

// functions counts those compiled in two packages of a user's.
type functions struct {
	Maker    int // in one that makes a value, and keeps it in an exported field
	Importer int // in one that only imports that
}

// budget is the most that a Cache may cost, and that any other package may add to it.
var budget = functions{Maker: 590, Importer: 510}

// A Use is how a program makes a value, in Go source. That may name the type Row, and cache, which is a
// *defter.Cache[string, *Row]. The zero Use makes the cache alone.
type Use struct {
	Import string // the path of the package, whose last element is its name
	Type   string // of the value
	Make   string // an expression for the value and an error
}

const makerSource = `package maker

import "github.com/defter/defter"
%s

type Row struct {
	ID   int
	Name string
}

type Store struct {
	Cache *defter.Cache[string, *Row]
	Value %s
}

func New() (*Store, error) {
	cache, err := defter.New(defter.Config[string, *Row]{MaxEntries: 100})
	if err != nil {
		return nil, err
	}
	value, err := %s
	return &Store{cache, value}, err
}
`

const importerSource = `package importer

import %q

func Handle(store *maker.Store) bool { return store.Cache != nil }
`

// Check fails the test if the use adds more than the budget to a bare cache.
func Check(t testing.TB, use Use) {
	t.Helper()
	cost := count(t, use)
	if use != (Use{}) {
		bare := count(t, Use{})
		cost = functions{cost.Maker - bare.Maker, cost.Importer - bare.Importer}
	}
	t.Logf("functions compiled: %+v", cost)
	if cost.Maker > budget.Maker || cost.Importer > budget.Importer {
		t.Errorf("that is over the budget of %+v", budget)
	}
}

// count builds the two packages as if they lay below the test's own, so that they belong to its module.
func count(t testing.TB, use Use) functions {
	t.Helper()
	if race.Enabled || runtime.GOARCH != "amd64" {
		t.Skip("the budget is for a plain build on amd64")
	}
	maker := fmt.Sprintf(makerSource, "", "int", "0, error(nil)")
	if use != (Use{}) {
		maker = fmt.Sprintf(makerSource, fmt.Sprintf("import %s %q", path.Base(use.Import), use.Import), use.Type, use.Make)
	}
	importer := fmt.Sprintf(importerSource, path.Join(strings.TrimSpace(goCommand(t, "list")), "maker"))
	overlay := overlayOf(t, map[string]string{"maker/maker.go": maker, "importer/importer.go": importer})

	// Reading the directories makes go test run this again when their files change.
	dirs := goCommand(t, "list", "-overlay", overlay, "-deps", "-f", "{{if not .Standard}}{{.Dir}}\n{{end}}", "./maker")
	for dir := range strings.Lines(dirs) {
		_, _ = os.ReadDir(strings.TrimSpace(dir))
	}
	return functions{functionsIn(t, overlay, "./maker"), functionsIn(t, overlay, "./importer")}
}

var functionSymbol = regexp.MustCompile(`(?m)^\s*[0-9a-f]+ [Tt] `)

func functionsIn(t testing.TB, overlay, pkg string) int {
	archive := filepath.Join(t.TempDir(), "package.a")
	goCommand(t, "build", "-overlay", overlay, "-o", archive, pkg)
	n := len(functionSymbol.FindAllString(goCommand(t, "tool", "nm", archive), -1))
	if n == 0 {
		t.Fatalf("go tool nm shows no function in %s", pkg)
	}
	return n
}

// overlayOf returns a file for the go command's -overlay flag.
func overlayOf(t testing.TB, sources map[string]string) string {
	dir, files := t.TempDir(), map[string]string{}
	write := func(name, text string) string {
		file := filepath.Join(dir, path.Base(name))
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return file
	}
	for name, source := range sources {
		files[name] = write(name, source)
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{files})
	if err != nil {
		t.Fatal(err)
	}
	return write("overlay.json", string(overlay))
}

func goCommand(t testing.TB, args ...string) string {
	var complaint strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &complaint)
	}
	return string(out)
}
