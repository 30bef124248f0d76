package main

import (
	_ "embed"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"text/template"
	"time"

	"github.com/klauspost/cpuid/v2"
)

//go:embed page.tmpl
var pageTemplate string

// writePage writes benchmarks.md and its charts.
func (c *comparison) writePage(took time.Duration) error {
	if err := os.MkdirAll(filepath.Join(c.docs, chartFolder), 0o755); err != nil {
		return err
	}
	for _, chart := range c.charts {
		if err := chart.save(c.docs); err != nil {
			return err
		}
	}
	var page strings.Builder
	err := template.Must(template.New("page").Funcs(template.FuncMap{"module": module}).Parse(pageTemplate)).Execute(&page, struct {
		Verdicts, Body, CPU, Go, System string
		Cores, Rounds                   int
		Turn, Took                      time.Duration
	}{
		c.verdicts(), c.body.String(), cpuid.CPU.BrandName, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH,
		runtime.GOMAXPROCS(0), c.rounds,
		c.duration, took.Round(time.Second),
	})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(c.docs, "benchmarks.md"), []byte(page.String()), 0o644)
}

// module names a module on GitHub, with the version that this program was built with.
func module(name string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == "github.com/"+name {
				return name + " " + dep.Version
			}
		}
	}
	return name
}
