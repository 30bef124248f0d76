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
	dataFile = "benchmarks.json" // the reports, without their text

	// The text of each section stands between two comments, the first of which names it.
	sectionOpens, sectionCloses = "<!-- section %s -->\n", "\n<!-- end -->\n"
)

// A page is reports, in the order of the sections. Its exported methods serve the template.
type page []report

// readPage returns the sections that earlier runs wrote, if there were any.
func readPage(docs string) (page, error) {
	data, err := os.ReadFile(filepath.Join(docs, dataFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var p page
	if err := json.Unmarshal(data, &p); err != nil {
		return nil, fmt.Errorf("%s: %w; restore the file or delete it", dataFile, err)
	}
	content, err := os.ReadFile(filepath.Join(docs, pageFile))
	if err != nil {
		return nil, fmt.Errorf("%w; restore the file, or delete %s too", err, dataFile)
	}
	text := strings.ReplaceAll(string(content), "\r\n", "\n")
	for i := range p {
		_, rest, _ := strings.Cut(text, fmt.Sprintf(sectionOpens, p[i].Section))
		body, _, closed := strings.Cut(rest, sectionCloses)
		if !closed {
			return nil, fmt.Errorf("%s: the comments around section %s are damaged; restore the file, or delete %s", pageFile, p[i].Section, dataFile)
		}
		p[i].body = body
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

// write writes the page, its data file, and the charts of the sections that were measured in this run.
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
	data, err := json.MarshalIndent(p, "", "\t")
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(docs, pageFile), []byte(text.String()), 0o644),
		os.WriteFile(filepath.Join(docs, dataFile), append(data, '\n'), 0o644))
}

// Sections returns the body of the page, in the form that readPage reads.
func (p page) Sections() string {
	var text strings.Builder
	for _, r := range p {
		fmt.Fprintf(&text, sectionOpens+"%s"+sectionCloses, r.Section, r.body)
	}
	return text.String()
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
