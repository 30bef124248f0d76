package dashboard

import (
	"context"
	"flag"
	"fmt"
	"html"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

var browser = flag.Bool("browser", false, "run the tests that need chromium on PATH")

// page is what Chromium made of an address, five seconds on by its own fast clock.
type page struct {
	dom     string   // without the script and the style
	console []string // errors, and whatever the Content-Security-Policy refused
}

func needBrowser(t *testing.T) {
	t.Helper()
	if !*browser {
		t.Skip("needs -browser")
	}
}

func open(t *testing.T, url string, flags ...string) page {
	t.Helper()
	flags = append(flags, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
		"--disable-background-networking", "--disable-component-update", "--user-data-dir="+t.TempDir(),
		"--enable-logging=stderr", "--virtual-time-budget=5000", "--dump-dom")
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium does not start as root otherwise
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "chromium", append(flags, url)...)
	var log strings.Builder
	cmd.Stderr, cmd.WaitDelay = &log, 10*time.Second
	dom, err := cmd.Output()
	require.NoError(t, err, log.String())
	return page{
		dom:     regexp.MustCompile(`(?s)<script.*?</script>|<style.*?</style>`).ReplaceAllString(string(dom), ""),
		console: regexp.MustCompile(`:CONSOLE.*`).FindAllString(log.String(), -1),
	}
}

func (p page) section(id string) string {
	return regexp.MustCompile(`(?s)id="` + id + `".*?</section>`).FindString(p.dom)
}

// texts returns the text of each element of a class, up to its first tag.
func texts(dom, class string) (found []string) {
	for _, m := range regexp.MustCompile(`class="`+class+`">([^<]*)<`).FindAllStringSubmatch(dom, -1) {
		found = append(found, html.UnescapeString(m[1]))
	}
	return found
}

func serve(t *testing.T, pattern string, h http.Handler) string {
	mux := http.NewServeMux()
	mux.Handle(pattern, h)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + pattern
}

// withScript adds a script to the page. It goes inside the page's own, the only one allowed to run.
func withScript(h http.Handler, script string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		original := httptest.NewRecorder()
		h.ServeHTTP(original, r)
		maps.Copy(w.Header(), original.Header())
		w.WriteHeader(original.Code)
		_, _ = fmt.Fprint(w, strings.Replace(original.Body.String(), "</script>", script+"</script>", 1))
	})
}

func TestBrowserDrawsEverything(t *testing.T) {
	needBrowser(t)
	f := newFixture(t, Config[string]{Name: "prices", Interval: time.Hour, Group: func(string) string { return "all" }})
	for i := range 120 {
		key := fmt.Sprint("private key ", i)
		f.load(key, time.Microsecond, succeed)
		for range 3 {
			f.cache.Get(key)
		}
		if i%40 == 39 {
			f.tick()
		}
	}

	// An address with a password, a prefix and a query that the data must be asked for with.
	guarded := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("token") == "t" {
			f.ServeHTTP(w, r)
		}
	})
	const point = `$("#evictions").dispatchEvent(new PointerEvent("pointermove", { clientX: 0 }));`
	url := serve(t, "/debug/cache", http.StripPrefix("/debug/cache", withScript(guarded, point)))
	p := open(t, strings.Replace(url, "//", "//user:password@", 1)+"?token=t#top")
	assert.Empty(t, p.console)
	assert.Equal(t, []string{"Live"}, texts(p.dom, "live"))
	assert.Contains(t, p.dom, "<title>prices · defter</title>")
	assert.Subset(t, texts(p.dom, "figure"), []string{"75%", "480", "120", "100", "20"})
	for id, lines := range map[string]int{"hits": 1, "memory": 2, "evictions": 2, "latency": 2} {
		drawn := regexp.MustCompile(`class="line \w+" d="M[\d.,]+(L[\d.,]+){3}"`).FindAllString(p.section(id), -1)
		assert.Len(t, drawn, lines, p.section(id))
	}
	assert.Contains(t, p.section("hits"), "<b>75%</b>")
	assert.Regexp(t, `<span>[\d:]{8}</span>.*evicted <b>0</b>`, p.section("evictions"), "the pointer is on the first sample")
	assert.Contains(t, p.section("memory"), "<b>64 MiB</b>")
	assert.Len(t, texts(p.section("loads"), "detail"), listed)
	assert.Equal(t, []string{"all"}, texts(p.section("groups"), "key"))
	assert.NotRegexp(t, "private|secret|NaN|undefined", p.dom)
}

func TestBrowserShowsMarkupAsText(t *testing.T) {
	needBrowser(t)
	keys := []string{
		`<img src=x onerror="console.log('ran')">`,
		`</script><script>console.log('ran')</script>`,
		`"><svg onload=console.log('ran')></td></table>`,
		`&lt;b&gt; {{nonce}} ${1+1} <!--`,
		strings.Repeat("W", maxTextBytes),
	}
	f := newFixture(t, Config[string]{Name: "</title>" + keys[0], ShowKeys: true, Group: wholeKey})
	for _, key := range keys {
		f.load(key, 0, succeed)
	}
	require.Eventually(t, func() bool { return len(f.report().SlowLoads) == len(keys) }, time.Minute, time.Millisecond)

	const measure = `setTimeout(() => {
		const root = document.documentElement;
		root.dataset.overflow = root.scrollWidth - root.clientWidth;
	}, 2000);`
	p := open(t, serve(t, "/a/b/", withScript(f, measure)), "--window-size=500,900")
	assert.Empty(t, p.console)
	assert.ElementsMatch(t, keys, texts(p.section("loads"), "key"))
	assert.ElementsMatch(t, keys, texts(p.section("groups"), "key"))
	assert.Contains(t, p.dom, `<span id="name">&lt;/title&gt;&lt;img src=x`)
	assert.NotContains(t, p.dom, "<img")
	assert.Contains(t, p.dom, `data-overflow="0"`, "a narrow window scrolls sideways")
}

// This also shows that the other tests would see a complaint on the console.
func TestBrowserRefusesToParseMarkup(t *testing.T) {
	needBrowser(t)
	p := open(t, serve(t, "/", withScript(newFixture(t, Config[string]{}), `document.body.innerHTML = "<p>replaced</p>";`)))
	assert.NotContains(t, p.dom, "replaced")
	assert.Contains(t, strings.Join(p.console, "\n"), "TrustedHTML")
}

func TestBrowserExplainsAnIdleCache(t *testing.T) {
	needBrowser(t)
	cache, err := defter.New(defter.Config[int, int]{MaxEntries: defter.Unlimited})
	require.NoError(t, err)
	d, err := New(cache, Config[int]{})
	require.NoError(t, err)
	defer d.Close()
	d.tick()

	p := open(t, serve(t, "/", withScript(d, `
		setTimeout(() => $("#pause").click(), 1500);
		document.body.dataset.units = [bytes(2 ** 20 - 9), bytes(1010), duration(999_900), duration(90e9)];`)))
	assert.Empty(t, p.console)
	assert.Contains(t, p.dom, `data-units="1 MiB,1010 B,1 ms,1.5 min"`)
	for _, text := range []string{"No lookups counted", "No recent loads", "Config.Group", "not measured", "no cap", "Paused"} {
		assert.Contains(t, p.dom, text)
	}
	assert.NotRegexp(t, "NaN|undefined|null|Infinity", p.dom)
}

func TestBrowserSaysWhenDataStops(t *testing.T) {
	needBrowser(t)
	f := newFixture(t, Config[string]{})
	p := open(t, serve(t, "/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.ServeHTTP(w, r)
		if r.URL.Query().Has("format") {
			f.Close()
		}
	})))
	assert.Regexp(t, `class="lost">No data since [\d:]+: status 503<`, p.dom)
	assert.Len(t, texts(p.dom, "figure"), 6, "the last figures stay")
}
