package main

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"text/template"
)

//go:embed page.tmpl
var pageTemplate string

const (
	pageFile = "benchmarks.md"

	// Each section stands between two comments, the first of which holds its report as JSON.
	sectionOpens, reportEnds, sectionCloses = "<!-- section ", " -->\n", "\n<!-- end -->\n"
)

// A page is reports, in the order of the sections. Its exported methods serve the template.
type page []report

// readPage returns the sections that earlier runs wrote, if there were any.
func readPage(docs string) (page, error) {
	path := filepath.Join(docs, pageFile)
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var p page
	for _, text := range strings.Split(strings.ReplaceAll(string(content), "\r\n", "\n"), sectionOpens)[1:] {
		var r report
		text, _, closed := strings.Cut(text, sectionCloses)
		encoded, body, _ := strings.Cut(text, reportEnds)
		if json.Unmarshal([]byte(encoded), &r) != nil || !closed {
			return nil, fmt.Errorf("%s: the comments around section %d are damaged; restore the file or delete it", path, len(p)+1)
		}
		r.body = body
		p = append(p, r)
	}
	return p, nil
}

// with returns the page with a report in place of its section's last one.
func (p page) with(latest report) page {
	var merged page
	for _, s := range sections {
		if s.name == latest.Section {
			merged = append(merged, latest)
		} else if i := p.index(s.name); i >= 0 {
			merged = append(merged, p[i])
		}
	}
	return merged
}

func (p page) index(section string) int {
	return slices.IndexFunc(p, func(r report) bool { return r.Section == section })
}

// write writes the page, and the charts of the sections that were measured in this run.
func (p page) write(docs string) error {
	if err := os.MkdirAll(filepath.Join(docs, chartFolder), 0o755); err != nil {
		return err
	}
	for _, r := range p {
		for _, chart := range r.charts {
			if err := chart.save(docs); err != nil {
				return err
			}
		}
	}
	var text strings.Builder
	if err := template.Must(template.New("page").Funcs(template.FuncMap{"module": module}).Parse(pageTemplate)).Execute(&text, p); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(docs, pageFile), []byte(text.String()), 0o644)
}

// Sections returns the body of the page, in the form that readPage reads.
func (p page) Sections() (string, error) {
	var text strings.Builder
	for _, r := range p {
		encoded, err := json.Marshal(r) // it escapes >, so nothing in it can end the comment
		if err != nil {
			return "", err
		}
		text.WriteString(sectionOpens + string(encoded) + reportEnds + r.body + sectionCloses)
	}
	return text.String(), nil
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
