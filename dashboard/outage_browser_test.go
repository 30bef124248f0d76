package dashboard

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// showing serves the page with a report of the past.
func showing(t *testing.T, r report) http.Handler {
	return answering(t, func(w http.ResponseWriter) { assert.NoError(t, json.NewEncoder(w).Encode(r)) })
}

// answering serves the page, and leaves its requests for data to answer.
func answering(t *testing.T, answer func(http.ResponseWriter)) http.Handler {
	f := newFixture(t, Config[string]{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("format") {
			answer(w)
		} else {
			f.ServeHTTP(w, r)
		}
	})
}

// look opens the page with a report, which must draw without a fault.
func look(t *testing.T, r report) page {
	t.Helper()
	p := open(t, serve(t, "/", showing(t, r)))
	assert.Empty(t, p.console)
	assert.NotRegexp(t, "NaN|undefined|null|Infinity|secret", p.dom)
	return p
}

// notice returns the lines of the notice.
func (p page) notice() (lines []string) {
	notice := regexp.MustCompile(`(?s)id="notice".*?</div>`).FindString(p.dom)
	for _, m := range regexp.MustCompile(`<p><b>(.*?)</b>(.*?)</p>`).FindAllStringSubmatch(notice, -1) {
		lines = append(lines, html.UnescapeString(m[1]+m[2]))
	}
	return lines
}

func (p page) requireNotice(t *testing.T, patterns ...string) {
	t.Helper()
	require.Regexp(t, "^"+strings.Join(patterns, "\n")+"$", strings.Join(p.notice(), "\n"))
	require.Equal(t, len(patterns) == 0, len(texts(p.dom, "live")) > 0, "the status is green only if nothing is wrong")
}

func TestBrowserFollowsAnOutage(t *testing.T) {
	needBrowser(t)
	o := playOutage(t, defter.Config[string, string]{StaleIfError: time.Hour})
	const stale = `Stale values stand in for loads\. 100% of lookups in the last 10 s\.`
	look(t, o.healthy).requireNotice(t)

	p := look(t, o.hung)
	p.requireNotice(t, `Loads are stuck\. 200 under way, the oldest for [\d.]+ s\.`, stale)
	assert.Equal(t, listed, strings.Count(p.section("loads"), ">stuck<"))

	p = look(t, o.failing)
	p.requireNotice(t, `Loads are failing\. [\d.]+K of [\d.]+K in the last 10 s\.`, stale)
	assert.Contains(t, p.section("recent"), "<h2>Last 10 s</h2>")
	assert.Equal(t, "0%", texts(p.dom, "figure")[0])
	assert.Regexp(t, `all hits <b>0%</b>.*fallbacks <b>100%</b>.*class="line bad"`, p.section("hits"))
	assert.Regexp(t, `succeeded <b>0</b>.*failed <b>30[01]</b>.*class="line bad"`, p.section("outcomes"))
	assert.Contains(t, p.section("latency"), "median <b>–</b>")

	look(t, o.recovered).requireNotice(t)
}

func TestBrowserNamesEachKindOfTrouble(t *testing.T) {
	needBrowser(t)
	inline := playOutage(t, defter.Config[string, string]{InlineLoads: true})
	look(t, inline.hung).requireNotice(t, `Callers are giving up on loads\. [\d.]+K of [\d.]+K in the last 10 s\.`)

	limited := playOutage(t, defter.Config[string, string]{MaxLoads: 5, ErrorBackoff: time.Hour})
	assert.Regexp(t, `Loads are stuck\. 5 under way.*Loads are queued\. \d+ waiting`, look(t, limited.hung).notice())
	look(t, limited.failing).requireNotice(t, `Callers get remembered errors\. 100% of lookups in the last 10 s\.`)

	rare := inline.healthy
	rare.Recent.Stats.LoadErrors = 1
	look(t, rare).requireNotice(t)
}

func TestBrowserExplainsAnAnswerThatIsNotData(t *testing.T) {
	needBrowser(t)
	for _, body := range []string{"<html>Please sign in</html>", `{"error": "sign in"}`} {
		p := open(t, serve(t, "/", answering(t, func(w http.ResponseWriter) { _, _ = fmt.Fprint(w, body) })))
		p.requireNotice(t, `No data from the service\. Something else answered, such as a proxy or a login page\. Try reloading\. `)
	}
}

func TestBrowserHoldsStillOnAPhone(t *testing.T) {
	needBrowser(t)
	// Headless Chromium has no window under 500 px, so the body is narrowed instead.
	const measure = `document.body.style.width = "360px";
	setTimeout(() => {
		const heights = new Set();
		const samples = report.Samples;
		for (let n = 0; n <= samples.length; n++) {
			report.Samples = samples.slice(0, n);
			for (const clientX of [0, 200, 360]) {
				draw();
				for (const card of $("#charts").children) card.dispatchEvent(new PointerEvent("pointermove", { clientX }));
				heights.add($("main").offsetHeight);
			}
		}
		const spills = [...document.querySelectorAll(".legend, .legend span, .window, dd")].filter((e) => e.scrollWidth > e.clientWidth);
		document.body.dataset.seen = [heights.size, spills.length, $("#pause").offsetHeight, $("#json").offsetHeight];
	}, 2000);`
	r := playOutage(t, defter.Config[string, string]{StaleIfError: time.Hour}).failing
	p := open(t, serve(t, "/", withScript(showing(t, r), measure)), "--window-size=500,800")
	assert.Empty(t, p.console)
	assert.Equal(t, "1,0,44,44", p.data("seen"))
}

// The contrast is that of WCAG 2, which asks for 4.5.
func TestBrowserTextHasContrast(t *testing.T) {
	needBrowser(t)
	const measure = `setTimeout(() => {
		const channels = (color) => color.match(/[\d.]+/g).map(Number);
		const light = (rgb) => [0.2126, 0.7152, 0.0722].reduce((sum, w, i) => sum + w * ((rgb[i] / 255 + 0.055) / 1.055) ** 2.4, 0.05);
		const contrast = (e) => {
			let [opacity, behind] = [1, null];
			for (let up = e; up; up = up.parentElement) {
				const style = getComputedStyle(up);
				opacity *= style.opacity;
				if (channels(style.backgroundColor)[3] !== 0) behind ??= channels(style.backgroundColor);
			}
			const ink = channels(getComputedStyle(e)[e.tagName === "text" ? "fill" : "color"]);
			const ratio = light(behind.map((c, i) => c + opacity * (ink[i] - c))) / light(behind);
			return Math.max(ratio, 1 / ratio);
		};
		const least = ["trouble", "paused", "lost"].flatMap((state) => {
			setState(state, "status", [["headline", "detail"]]);
			return [...document.querySelectorAll("body :is(h1 span, h2, p, b, dt, dd, th, td, text, a, button)")].map(contrast);
		});
		document.body.dataset.least = Math.min(...least);
		document.body.dataset.dark = matchMedia("(prefers-color-scheme: dark)").matches;
	}, 2000);`
	r := playOutage(t, defter.Config[string, string]{}).failing
	for scheme, dark := range []string{"true", "false"} {
		p := open(t, serve(t, "/", withScript(showing(t, r), measure)), fmt.Sprint("--blink-settings=preferredColorScheme=", scheme))
		require.Equal(t, dark, p.data("dark"))
		least, err := strconv.ParseFloat(p.data("least"), 64)
		require.NoError(t, err)
		assert.GreaterOrEqual(t, least, 4.5)
	}
}
