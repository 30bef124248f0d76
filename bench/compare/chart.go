package main

import (
	"fmt"
	"image/color"
	"math"
	"path/filepath"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
)

// chartFolder is beside the page.
const chartFolder = "charts"

// A chart is a bar for each series, in each of its groups. With no groups, each series has one value.
type chart struct {
	file, title, unit string
	groups            []string
	series            []series
}

type series struct {
	name   string
	values []float64
}

// colors keeps a library's colour the same in every chart: defter strong, the rivals blue and violet,
// the plain LRUs green and the bounds grey.
var colors = map[string]color.RGBA{
	"defter":     {0xd5, 0x4e, 0x00, 0xff},
	"otter":      {0x08, 0x45, 0x94, 0xff},
	"theine":     {0x42, 0x92, 0xc6, 0xff},
	"ristretto":  {0xa6, 0xce, 0xe3, 0xff},
	"fido":       {0x6a, 0x3d, 0x9a, 0xff},
	"kioshun":    {0xb9, 0x9c, 0xd6, 0xff},
	"phuslu":     {0x1b, 0x6b, 0x3a, 0xff},
	"freelru":    {0x5a, 0xb4, 0x6b, 0xff},
	"golang-lru": {0xb8, 0xe0, 0xa8, 0xff},
}

func colorOf(name string) color.Color {
	if c, ok := colors[name]; ok {
		return c
	}
	return color.Gray{0xb0}
}

const chartWidth, chartHeight = 800, 280 // points

func (c chart) path() string { return chartFolder + "/" + c.file + ".svg" }

func (c chart) save(docs string) error {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	p := plot.New()
	p.Title.Text, p.Title.Padding, p.Y.Label.Text = c.title, 8, c.unit
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{0xe4}
	p.Add(grid)

	draw := c.drawGroups
	if c.groups == nil {
		draw = c.drawSingles
	}
	if err := draw(p); err != nil {
		return err
	}
	p.X.Min, p.Y.Max = -0.5, 1.08*p.Y.Max
	return p.Save(chartWidth, chartHeight, filepath.Join(docs, c.path()))
}

// drawSingles names each bar on the axis, and writes its value above it.
func (c chart) drawSingles(p *plot.Plot) error {
	var names []string
	var tops plotter.XYLabels
	for i, s := range c.series {
		bar, err := s.bars(48)
		if err != nil {
			return err
		}
		bar.XMin = float64(i)
		p.Add(bar)
		names = append(names, s.name)
		tops.XYs = append(tops.XYs, plotter.XY{X: bar.XMin, Y: s.values[0]})
		tops.Labels = append(tops.Labels, fmt.Sprintf("%.1f", s.values[0]))
	}
	labels, err := plotter.NewLabels(tops)
	if err != nil {
		return err
	}
	labels.Offset.Y = 3
	for i := range labels.TextStyle {
		labels.TextStyle[i].XAlign = text.XCenter
	}
	p.Add(labels)
	p.NominalX(names...)
	p.X.Max = float64(len(names)) - 0.5
	return nil
}

// drawGroups leaves the room of one more group for the legend.
func (c chart) drawGroups(p *plot.Plot) error {
	width := vg.Length(0.68 * chartWidth / float64((len(c.groups)+1)*len(c.series)))
	for i, s := range c.series {
		bars, err := s.bars(width)
		if err != nil {
			return err
		}
		bars.Offset = width * vg.Length(2*i+1-len(c.series)) / 2
		p.Add(bars)
		p.Legend.Add(s.name, bars)
	}
	// With the swatches before the names, a viewer whose font is wider cannot run the two together.
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs = true, true, chartWidth-125
	p.Legend.ThumbnailWidth, p.Legend.Padding, p.Legend.TextStyle.Font.Size = 10, 3, 10
	p.NominalX(c.groups...)
	p.X.Max = float64(len(c.groups)) + 0.5
	return nil
}

func (s series) bars(width vg.Length) (*plotter.BarChart, error) {
	heights := make(plotter.Values, len(s.values))
	for i, value := range s.values {
		if !math.IsNaN(value) { // a library has no bar where it did not compete
			heights[i] = value
		}
	}
	bars, err := plotter.NewBarChart(heights, width)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.name, err)
	}
	bars.Color, bars.LineStyle.Width = colorOf(s.name), 0
	return bars, nil
}
