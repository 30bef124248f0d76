package dashboard

import (
	"context"
	"errors"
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
	assert.NotRegexp(t, `No data from the service\.</b> (?:[^IS]|I[^t]|S[^o])`, string(dom), "any other cause is a fault in the script")
	return page{
		dom:     regexp.MustCompile(`(?s)<script.*?</script>|<style.*?</style>`).ReplaceAllString(string(dom), ""),
		console: regexp.MustCompile(`:CONSOLE.*`).FindAllString(log.String(), -1),
	}
}

func (p page) section(id string) string {
	return regexp.MustCompile(`(?s)id="` + id + `".*?</section>`).FindString(p.dom)
}

// data returns what a test's script has put in the body's dataset.
func (p page) data(name string) string {
	_, rest, _ := strings.Cut(p.dom, " data-"+name+`="`)
	value, _, _ := strings.Cut(rest, `"`)
	return html.UnescapeString(value)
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
	const point = `setInterval(() => $("#evictions")?.dispatchEvent(new PointerEvent("pointermove", { clientX: 0 })), 500);`
	url := serve(t, "/debug/cache", http.StripPrefix("/debug/cache", withScript(guarded, point)))
	p := open(t, strings.Replace(url, "//", "//user:password@", 1)+"?token=t#top")
	assert.Empty(t, p.console)
	p.requireNotice(t)
	assert.Contains(t, p.dom, "<title>prices · defter</title>")
	assert.Subset(t, texts(p.dom, "figure"), []string{"75%", "480", "120", "100", "20"})
	for id, lines := range map[string]int{"hits": 1, "outcomes": 1, "size": 2, "evictions": 1, "latency": 3} {
		drawn := regexp.MustCompile(`class="line \w+" d="M[\d.,]+(L[\d.,]+){3}"`).FindAllString(p.section(id), -1)
		assert.Len(t, drawn, lines, p.section(id))
	}
	assert.Contains(t, p.section("hits"), "<b>75%</b>")
	assert.Regexp(t, `>1 h to [\d:]{8}<.*evicted <b>0</b>`, p.section("evictions"), "the pointer is on the first sample")
	assert.Regexp(t, "<h2>Entries, the tighter cap</h2>.*cap <b>100</b>", p.section("size"))
	assert.Regexp(t, `max <b>[\d.]+ .?s</b>`, p.section("latency"))
	assert.Contains(t, p.dom, `id="tier" hidden`)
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
		document.body.dataset.units = [bytes(2 ** 20 - 9), bytes(1010), duration(999_900), duration(100e9), duration(3600e9)];
		document.body.dataset.ticks = [[2e6, 70e9], [20e9, 60e9], [1, 1]].map((values) => logDurations(values).ticks.map(duration).join(" < "));
		document.body.dataset.plurals = [0, 1, 2].map((n) => plural(n, "invalidation"));
		document.body.dataset.shares = [0, 1e-9, 0.001, 0.999, 0.9996, 1].map(percent);`)))
	assert.Empty(t, p.console)
	assert.Contains(t, p.dom, `data-units="1 MiB,1010 B,1 ms,1 min 40 s,1 h"`)
	assert.Equal(t, "1 ms < 1 s < 10 min,10 s < 1 min < 10 min,1 ns < 10 ns < 100 ns", p.data("ticks"))
	assert.Equal(t, "0 invalidations,1 invalidation,2 invalidations", p.data("plurals"))
	assert.Contains(t, html.UnescapeString(p.dom), `data-shares="0%,<0.1%,0.1%,99.9%,>99.9%,100%"`)
	for _, text := range []string{"No lookups in the last", "No load succeeded in the last", "No load ended in the last", "Config.Group", "not measured", "no cap", "Paused"} {
		assert.Contains(t, p.dom, text)
	}
	assert.NotRegexp(t, "NaN|undefined|null|Infinity", p.dom)
}

func TestBrowserSaysWhenDataStops(t *testing.T) {
	needBrowser(t)
	const scrollAndLook = `setInterval(() => {
		scrollTo(0, 1e6);
		const { left, top, width, height } = $("#notice").getBoundingClientRect();
		const inSight = document.elementFromPoint(left + width / 2, top + height / 2)?.closest("#notice")?.id;
		document.body.dataset.seen = [scrollY > 100, inSight, getComputedStyle($("main")).filter];
	}, 500);`
	for _, size := range []string{"1280,600", "390,700"} {
		f := newFixture(t, Config[string]{})
		p := open(t, serve(t, "/", withScript(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f.ServeHTTP(w, r)
			if r.URL.Query().Has("format") {
				f.Close()
			}
		}), scrollAndLook)), "--window-size="+size)
		p.requireNotice(t, `No data from the service\. It answered with status 503\. These figures are from [\d:]+\.`)
		assert.Contains(t, p.dom, `data-seen="true,notice,grayscale(1)"`, size)
		assert.Contains(t, texts(p.section("now"), "detail"), "of 64 MiB", "the last figures stay")
	}
}

func TestBrowserSaysWhatIsNotCounted(t *testing.T) {
	needBrowser(t)
	cache := newCache(t, defter.Config[string, string]{MaxEntries: 10, DisableStats: true})
	d := watch(t, cache, Config[string]{})
	cache.Get("k")
	d.tick()

	p := open(t, serve(t, "/debug/cache/", d))
	assert.Empty(t, p.console)
	assert.Equal(t, []string{"–", "–"}, texts(p.section("totals"), "figure")[:2])
	assert.Equal(t, 2, strings.Count(p.section("totals"), "not counted"))
	assert.Contains(t, p.section("hits"), "Lookups are not counted")
	assert.NotContains(t, p.dom, "missed")
	assert.Contains(t, p.section("size"), "<h2>Entries</h2>")
}

func TestBrowserNeverRoundsToAllOrNothing(t *testing.T) {
	needBrowser(t)
	cache := newCache(t, defter.Config[string, string]{MaxEntries: 10})
	d := watch(t, cache, Config[string]{})
	cache.Get("k")
	require.NoError(t, cache.Set("k", "v"))
	for range 2499 {
		cache.Get("k")
	}
	d.tick()

	p := open(t, serve(t, "/", d))
	assert.Equal(t, ">99.9%", texts(p.dom, "figure")[0])
	assert.Contains(t, p.section("hits"), "<b>&gt;99.9%</b>")
}

func TestBrowserKeepsLongGroupsApart(t *testing.T) {
	needBrowser(t)
	groups := open(t, serve(t, "/", watchLongGroups(t))).section("groups")
	assert.Equal(t, []string{"75%", "3", "25%", "1"}, texts(groups, "number")[2:])
}

func TestBrowserShowsADegradedTier(t *testing.T) {
	needBrowser(t)
	p := open(t, serve(t, "/", watchFailingTier(t)))
	assert.Empty(t, p.console)
	p.requireNotice(t, `The shared tier is degraded\..*`)
	assert.Equal(t, []string{"Degraded", "2", "4", "12", "14"}, texts(p.section("tier"), "figure"))
	assert.Equal(t, 3, strings.Count(p.section("shared"), `class="line`))
	assert.NotRegexp(t, `secret|NaN|undefined|id="tier" hidden`, p.dom)
}

func TestBrowserShowsAPageCache(t *testing.T) {
	needBrowser(t)
	p := open(t, serve(t, "/", watchPages(t)))
	assert.Empty(t, p.console)
	assert.Equal(t, "75%", texts(p.dom, "figure")[0])
	assert.Subset(t, texts(p.dom, "detail"), []string{"1 missed", "2 more bypassed"})
}

func TestBrowserShowsLoadsThatHang(t *testing.T) {
	needBrowser(t)
	cache := newCache(t, defter.Config[string, string]{MaxEntries: 10, MaxLoads: 2, LoadTimeout: time.Hour})
	d := watch(t, cache, Config[string]{})
	for _, key := range []string{"a", "b", "c", "d", "e"} {
		go fixture{d, t, cache}.load(key, 0, func() (string, error) {
			<-t.Context().Done()
			return succeed()
		})
	}
	require.Eventually(t, func() bool { return cache.Stats().Queued == 3 }, time.Minute, time.Millisecond)
	d.tick()

	p := open(t, serve(t, "/", d))
	assert.Empty(t, p.console)
	assert.Regexp(t, `Loads under way</dt><dd class="figure">2</dd><dd class="detail">3 queued</dd><dd class="detail">oldest [\d.]+ \w+<`, p.dom)
	assert.Regexp(t, "running <b>2</b>.*queued <b>3</b>", p.section("loading"))
	assert.Regexp(t, `age <b>[\d.]+ .?s</b>`, p.section("oldest"))
}

func TestBrowserCountsNoRememberedErrorAsAHit(t *testing.T) {
	needBrowser(t)
	cache := newCache(t, defter.Config[string, string]{MaxEntries: 10, ErrorBackoff: time.Hour})
	f := fixture{watch(t, cache, Config[string]{}), t, cache}
	for range 5 {
		f.load("fine", 0, succeed)
		f.load("failing", 0, func() (string, error) { return "", errors.New("down") })
	}
	f.tick()
	require.InDelta(t, 0.4, cache.Stats().HitRatio(), 1e-9)

	p := open(t, serve(t, "/", f))
	assert.Equal(t, "40%", texts(p.dom, "figure")[0])
	assert.Contains(t, p.section("hits"), "<b>40%</b>")
	assert.Subset(t, texts(p.dom, "detail"), []string{"2 missed", "4 error hits"})
}
