package dashboard

import (
	"crypto/rand"
	_ "embed" // the page's files
	"encoding/json"
	"net/http"
	"strings"
)

var (
	//go:embed page/index.html
	indexHTML string
	//go:embed page/style.css
	styleCSS string
	//go:embed page/text.js
	textJS string
	//go:embed page/stats.js
	statsJS string
	//go:embed page/troubles.js
	troublesJS string
	//go:embed page/series.js
	seriesJS string
	//go:embed page/charts.js
	chartsJS string
	//go:embed page/forecast.js
	forecastJS string
	//go:embed page/figures.js
	figuresJS string
	//go:embed page/app.js
	appJS string

	script = textJS + statsJS + troublesJS + seriesJS + chartsJS + forecastJS + figuresJS + appJS
)

// policy lets the page run its own script and style, and ask its own origin for data. Requiring
// trusted types, with none allowed, makes the browser refuse to parse any string as markup.
const policy = "default-src 'none'; script-src 'nonce-{{nonce}}'; style-src 'nonce-{{nonce}}'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// ServeHTTP answers GET and HEAD with the page, or with its data if the query has format=json.
// It ignores the path, so it works under any prefix, stripped or not.
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The page is the same for every cache: no user's text is ever written into it.
	fill := strings.NewReplacer("{{nonce}}", rand.Text(), "/*style.css*/", styleCSS, "/*script*/", script)
	h := w.Header()
	h.Set("Content-Security-Policy", fill.Replace(policy))
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-store")

	// A write fails only when the client has left, and then there is nobody to tell.
	switch format := r.URL.Query().Get("format"); {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		h.Set("Allow", "GET, HEAD")
		http.Error(w, "the dashboard is read-only", http.StatusMethodNotAllowed)
	case d.closed():
		http.Error(w, "the dashboard is closed", http.StatusServiceUnavailable)
	case format == "json":
		h.Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(d.report())
	case format == "":
		h.Set("Content-Type", "text/html; charset=utf-8")
		_, _ = fill.WriteString(w, indexHTML)
	default:
		http.Error(w, "format must be json, or left out", http.StatusBadRequest)
	}
}
