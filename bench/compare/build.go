package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/defter/defter/bench/internal/contender"
)

const benchModule = "github.com/defter/defter/bench"

func (c *comparison) buildCost() error {
	rs, err := c.interleave(turn{Measure: "build"}, []contender.Contender{contender.Defter, contender.Otter}, min(c.rounds, 3))
	if err != nil {
		return err
	}
	c.heading("The cost of a build")
	c.paragraph(`Go compiles generic code again in each package whose types reach it. Here a store makes three caches, and a handler only
imports the store. Functions are counted by go tool nm. The time is the processor's, for go build after an edit of the handler.`)
	c.compete("Build", rs, lowest, column{"Functions in the store", "store", "%.0f"}, column{"Functions in the handler", "handler", "%.0f"},
		column{"Rebuild, s", "rebuild", "%.2f"})
	return nil
}

var functionSymbol = regexp.MustCompile(`(?m)^\s*[0-9a-f]+ [Tt] `)

// measureBuild builds the contender's packages in testdata.
func measureBuild(t turn) (figures, error) {
	scratch, err := os.MkdirTemp("", "compare")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	archive, app := filepath.Join(scratch, "package.a"), benchModule+"/compare/testdata/"+t.Contender.Name+"/"

	result := figures{}
	for _, pkg := range []string{"store", "handler"} {
		if _, _, err := goCommand("build", "-o", archive, app+pkg); err != nil {
			return nil, err
		}
		symbols, _, err := goCommand("tool", "nm", archive)
		if err != nil {
			return nil, err
		}
		result[pkg] = float64(len(functionSymbol.FindAll(symbols, -1)))
	}

	// As an edit would, a new flag makes the build cache miss for this package alone. -D affects only relative imports.
	_, spent, err := goCommand("build", fmt.Sprint("-gcflags=-D=", time.Now().UnixNano()), "-o", archive, app+"handler")
	result["rebuild"] = spent.Seconds()
	return result, err
}

// goCommand returns the command's output, and the processor time of it and its children.
func goCommand(args ...string) ([]byte, time.Duration, error) {
	var complaint bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w\n%s", cmd, err, &complaint)
	}
	return out, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), nil
}
