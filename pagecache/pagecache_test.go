package pagecache_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/pagecache"
)

func TestNewNamesTheFieldAtFault(t *testing.T) {
	for field, cfg := range map[string]pagecache.Config{
		"MaxBytes":      {},
		"MaxBodyBytes":  {MaxBytes: 1 << 20, MaxBodyBytes: -1},
		"DefaultTTL":    {MaxBytes: 1 << 20, DefaultTTL: -1},
		"RenderTimeout": {MaxBytes: 1 << 20, RenderTimeout: -1},
	} {
		_, err := pagecache.New(cfg)
		assert.ErrorContains(t, err, field)
	}
}

func TestHitRepeatsTheResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, numbered(forAMinute, "Content-Type: text/x-test", "X-Two: a", "X-Two: b",
			"Connection: X-Hop", "X-Hop: 1", "Keep-Alive: timeout=5", "Cache-Status: upstream; hit"))
		date := httpDate(0)
		first := s.get("/")
		assert.Equal(t, []string{"upstream; hit", "defter; fwd=uri-miss; stored"}, first.header["Cache-Status"])
		assert.NotContains(t, first.header, "Age")

		time.Sleep(7500 * time.Millisecond)
		assert.Equal(t, reply{200, http.Header{
			"Age":            {"7"},
			"Cache-Control":  {"max-age=60"},
			"Cache-Status":   {"upstream; hit", "defter; hit; ttl=53"},
			"Content-Length": {"1"},
			"Content-Type":   {"text/x-test"},
			"Date":           {date},
			"X-Two":          {"a", "b"},
		}, "1"}, s.get("/"))
	})
}

func TestEveryPartOfTheURLIsInTheKey(t *testing.T) {
	var requests []*http.Request
	for _, target := range []string{
		"/", "/?", "/?a=1", "/?a=2", "/?a=1&b=2", "/?b=2&a=1", "/?a=1%26b=2", "/a/b", "/a%2Fb", "/A/b", "/a/b/", "//a/b",
		"/a?b", "/a%3Fb", "https://example.com/", "http://other.test/", "http://example.com:8080/",
		// A router or a template can tell these from their twins, so one's page must not stand for the other's.
		"http://EXAMPLE.com/", "http://example.com", "/<b>", "/%3Cb%3E",
	} {
		requests = append(requests, request(http.MethodGet, target))
	}
	claimsTLS, oddHost := request(http.MethodGet, "https://example.com/"), request(http.MethodGet, "/b")
	claimsTLS.TLS, oddHost.Host = nil, "example.com/a"
	byHand, err := http.NewRequest(http.MethodGet, "http://example.com/by-hand", nil)
	require.NoError(t, err)
	overTLS, otherCase, rerouted := request(http.MethodGet, "/"), request(http.MethodGet, "/"), request(http.MethodGet, "/")
	overTLS.TLS, otherCase.Host, rerouted.URL.Host = &tls.ConnectionState{}, "EXAMPLE.com", "tenant.test"
	requests = append(requests, claimsTLS, oddHost, byHand, overTLS, otherCase, rerouted)

	s := newSite(t, numbered(forAMinute))
	for range 2 {
		for i, r := range requests {
			assert.Equal(t, fmt.Sprint(i+1), s.do(r).body, r.RequestURI)
		}
	}
}

func TestRewrittenURLs(t *testing.T) {
	t.Run("to one path", func(t *testing.T) {
		s := newSite(t, numbered(forAMinute))
		mux := http.NewServeMux()
		mux.Handle("/a/", http.StripPrefix("/a", s.Handler))
		mux.Handle("/b/", http.StripPrefix("/b", s.Handler))
		s.Handler = mux
		assert.Equal(t, "121", s.get("/a/x").body+s.get("/b/x").body+s.get("/a/x").body)
		s.do(request(http.MethodPost, "/a/x"))
		assert.Equal(t, "42", s.get("/a/x").body+s.get("/b/x").body)
	})
	t.Run("by visitor", func(t *testing.T) {
		s := newSite(t, numbered(forAMinute)).behind(func(_ http.ResponseWriter, r *http.Request) {
			r.URL.Path += r.Header.Get("X-Land")
		})
		assert.Equal(t, "121", s.get("/", "X-Land: de").body+s.get("/", "X-Land: tr").body+s.get("/", "X-Land: de").body)
	})
}

func TestBypass(t *testing.T) {
	withBody := httptest.NewRequest(http.MethodGet, "/", strings.NewReader("query"))
	for name, r := range map[string]*http.Request{
		"Cookie":              request(http.MethodGet, "/", "Cookie: a=b"),
		"Authorization":       request(http.MethodGet, "/", "Authorization: Bearer x"),
		"Upgrade":             request(http.MethodGet, "/", "Upgrade: websocket"),
		"If-Match":            request(http.MethodGet, "/", `If-Match: "a"`),
		"If-Unmodified-Since": request(http.MethodGet, "/", "If-Unmodified-Since: "+httpDate(0)),
		"a body":              withBody,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, numbered("Cache-Control: public, max-age=60"))
			assert.Equal(t, "fwd=bypass", s.do(r).status())
			assert.Equal(t, "232", s.get("/").body+s.do(r).body+s.get("/").body)
		})
	}
}

func TestAllowCredentials(t *testing.T) {
	allow := func(cfg *pagecache.Config) {
		cfg.AllowCredentials = func(r *http.Request) bool {
			_, err := r.Cookie("session")
			return err != nil
		}
	}
	s := newSite(t, numbered(forAMinute), allow)
	assert.Equal(t, "112", s.get("/", "Cookie: theme=1").body+s.get("/", "Cookie: theme=2").body+s.get("/", "Cookie: session=1").body)

	for directives, next := range map[string]string{
		"max-age=60": "2", "public, max-age=60": "1", "s-maxage=60": "1", "max-age=60, must-revalidate": "1",
	} {
		s := newSite(t, numbered("Cache-Control: "+directives), allow)
		s.get("/", "Authorization: Bearer x")
		assert.Equal(t, next, s.get("/").body, directives)
	}
}

func TestStatuses(t *testing.T) {
	for status, want := range map[int][2]bool{ // stored with max-age; stored by DefaultTTL
		200: {true, true}, 204: {true, true}, 301: {true, true}, 404: {true, true}, 302: {true, false}, 307: {true, false},
		201: {}, 206: {}, 304: {}, 400: {}, 401: {}, 403: {}, 429: {}, 500: {}, 503: {}, 599: {},
	} {
		for i, field := range []string{forAMinute, "X-Other: 1"} {
			s := newSite(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
				addFields(w.Header(), field)
				w.WriteHeader(status)
			}, func(cfg *pagecache.Config) { cfg.DefaultTTL = time.Minute })
			assert.Equal(t, status, s.get("/").code)
			assert.Equal(t, status, s.get("/").code)
			assert.Equal(t, want[i], s.renders.Load() == 1, "%d with %s", status, field)
		}
	}
}

func TestCacheStatusHoldsNothingFromTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
			pagecache.Tag(r.Context(), r.URL.Path)
			numbered(forAMinute, "Vary: X-Odd")(w, r, n)
		})
		const target, field = `/",x;hit%0D%0AX:%201?";key=`, `X-Odd: "; hit, other`
		assert.Equal(t, []string{"defter; fwd=uri-miss; stored"}, s.get(target, field).header["Cache-Status"])
		assert.Equal(t, []string{"defter; hit; ttl=60"}, s.get(target, field).header["Cache-Status"])
	})
}

func TestWrappingTwiceDoesNotWaitForItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, numbered(forAMinute))
		s.Handler = s.cache.Handler(s.Handler)
		began := time.Now()
		assert.Equal(t, "11", s.get("/").body+s.get("/").body)
		assert.Zero(t, time.Since(began))
	})
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestMaxBytesIsTheHeapKeptAlive(t *testing.T) {
	const maxBytes = 2 << 20
	long := strings.Repeat("x", 20<<10)
	for name, c := range map[string]struct {
		pages int
		query string
		h     handler
	}{
		"small pages": {3000, "", numbered(forAMinute, "Content-Type: text/html; charset=utf-8", `Etag: "1"`)},
		"long URLs":   {100, long, numbered(forAMinute)},
		"markers":     {4500, "", numbered("Cache-Control: private")},
		"large pages, written in pieces": {100, "", func(w http.ResponseWriter, _ *http.Request, _ int64) {
			addFields(w.Header(), forAMinute)
			for range 33 {
				write(w, long[:1000])
			}
		}},
		"variants, tags and fields cut from long strings": {2000, "", func(w http.ResponseWriter, r *http.Request, n int64) {
			cut := strings.Clone(long[:4096])[:40]
			pagecache.Tag(r.Context(), cut, fmt.Sprint(n))
			w.Header().Set("Etag", cut)
			numbered(forAMinute, "Vary: accept-language")(w, r, n)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			before := liveHeap()
			s := newSite(t, c.h, func(cfg *pagecache.Config) { cfg.MaxBytes = maxBytes })
			r := request(http.MethodGet, "/", "Accept-Language: tr")
			for i := range c.pages {
				r.URL.RawQuery = fmt.Sprint(i, c.query)
				r.RequestURI = r.URL.RequestURI()
				s.do(r)
				require.LessOrEqual(t, s.cache.Bytes(), int64(maxBytes))
			}
			full := liveHeap()
			s.cache.Clear()
			empty := liveHeap()
			ratio := float64(full-empty) / maxBytes
			t.Logf("the heap is %.2f times the cap", ratio)
			assert.InDelta(t, 0.925, ratio, 0.125)
			assert.Less(t, empty-before, int64(maxBytes/5), "nothing is held out of Clear's reach")
			assert.Zero(t, s.cache.Bytes())
		})
	}
}

func TestPageLargerThanTheCacheStillCoalesces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(numbered(forAMinute, "X-Long: "+strings.Repeat("x", 128<<10))),
			func(cfg *pagecache.Config) { cfg.MaxBytes = 64 << 10 })
		replies := s.crowd(2)
		assert.Equal(t, "112", replies[0].body+replies[1].body+s.get("/").body)
	})
}

// sink is a ResponseWriter that costs next to nothing.
type sink http.Header

func (s sink) Header() http.Header       { return http.Header(s) }
func (sink) WriteHeader(int)             {}
func (sink) Write(p []byte) (int, error) { return len(p), nil }

func BenchmarkUnshareable(b *testing.B) {
	s := newSite(b, numbered("Cache-Control: private"))
	w, r := sink{}, request(http.MethodGet, "/")
	b.ReportAllocs()
	for b.Loop() {
		clear(w)
		s.ServeHTTP(w, r)
	}
}

func BenchmarkHit(b *testing.B) {
	for name, vary := range map[string]string{"plain": "X-Other: 1", "vary": "Vary: Accept-Encoding"} {
		b.Run(name, func(b *testing.B) {
			s := newSite(b, func(w http.ResponseWriter, _ *http.Request, _ int64) {
				addFields(w.Header(), "Cache-Control: max-age=3600", "Content-Type: text/html", `Etag: "1"`, vary)
				write(w, strings.Repeat("x", 16<<10))
			})
			s.get("/products/42?view=full")
			w, r := sink{}, request(http.MethodGet, "/products/42?view=full", "Accept-Encoding: gzip")
			s.ServeHTTP(w, r)
			renders := s.renders.Load()
			b.ReportAllocs()
			for b.Loop() {
				clear(w)
				s.ServeHTTP(w, r)
			}
			require.Equal(b, renders, s.renders.Load())
		})
	}
}
