package pagecache_test

import (
	"bytes"
	"context"
	"log"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/defter/defter/pagecache"
)

func TestLifetime(t *testing.T) {
	const ( // a bubble's clock starts at midnight
		earlier = "Fri, 31 Dec 1999 23:59:50 GMT"
		later   = "Sat, 01 Jan 2000 00:00:30 GMT"
	)
	for fields, seconds := range map[string]time.Duration{
		"X-Nothing: 1":                                   7,
		"Cache-Control: public":                          7,
		"Cache-Control: max-age=60":                      60,
		`Cache-Control: Max-Age="60"`:                    60,
		`Cache-Control: a="b, max-age=1\"", max-age=60`:  60,
		"Cache-Control: max-age=60, max-age=5":           5,
		"Cache-Control: max-age=60, s-maxage=90":         90,
		"Cache-Control: s-maxage=5|" + forAMinute:        5,
		"Cache-Control: max-age=99999999999999999999999": 1 << 31,
		"Expires: " + later:                              30,
		"Expires: " + later + "|" + forAMinute:           60,
		"Expires: " + later + "|Date: " + earlier:        30,
		"Age: 45|" + forAMinute:                          15,
		"Age: 5|Date: " + earlier + "|" + forAMinute:     50,
		"Date: " + later + "|" + forAMinute:              60,
		"Age: 60|" + forAMinute:                          0,
		"Expires: 0":                                     0,
		"Expires: " + earlier:                            0,
		"Cache-Control: max-age=-1":                      0,
		"Cache-Control: max-age=soon":                    0,
		"Cache-Control: max-age=60, s-maxage=0":          0,
		"Cache-Control: no-cache":                        0,
	} {
		bubble(t, fields, func(t *testing.T) {
			s := newSite(t, numbered(strings.Split(fields, "|")...), func(cfg *pagecache.Config) { cfg.DefaultTTL = 7 * time.Second })
			s.get("/")
			if seconds > 0 {
				time.Sleep(seconds*time.Second - 1)
				assert.Equal(t, "1", s.get("/").body)
				time.Sleep(time.Nanosecond)
			}
			assert.Equal(t, "2", s.get("/").body)
		})
	}
}

func TestRenderTimeIsAgeOnlyForARelayedResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		own, relayed := newSite(t, slow(numbered("Cache-Control: max-age=1"))), newSite(t, slow(numbered(forAMinute, "Age: 10")))
		own.get("/")
		assert.Equal(t, "hit; ttl=1", own.get("/").status())
		relayed.get("/")
		assert.Equal(t, []string{"11"}, relayed.get("/").header["Age"])
	})
}

func TestRequestDirectives(t *testing.T) {
	for _, c := range []struct {
		response, request string
		age               time.Duration
		want              string
	}{
		{"", "Cache-Control: no-cache", 0, "fwd=request; stored"},
		{"", "Pragma: no-cache", 0, "fwd=request; stored"},
		{"", "Cache-Control: max-age=0", 0, "fwd=request; stored"},
		{"", "Cache-Control: max-age=10", 10, "hit; ttl=50"},
		{"", "Cache-Control: max-age=10", 11, "fwd=request; stored"},
		{"", "Cache-Control: min-fresh=10", 50, "hit; ttl=10"},
		{"", "Cache-Control: min-fresh=10", 51, "fwd=request; stored"},
		{"", "Cache-Control: max-stale=10", 70, "hit; ttl=-10"},
		{"", "Cache-Control: max-stale=10", 71, "fwd=stale; stored"},
		{"", "Cache-Control: max-stale", 600, "hit; ttl=-540"},
		{"must-revalidate", "Cache-Control: max-stale", 61, "fwd=stale; stored"},
		{"stale-while-revalidate=60", "Cache-Control: max-age=100", 61, "fwd=stale; stored"},
		{"", "Cache-Control: no-store", 1, "hit; ttl=59"},
		{"", "Cache-Control: no-store", 61, "fwd=stale"},
		{"", "Cache-Control: only-if-cached", 1, "hit; ttl=59"},
		{"", "Cache-Control: only-if-cached", 61, ""},
	} {
		bubble(t, c.request, func(t *testing.T) {
			s := newSite(t, numbered(forAMinute+", "+c.response))
			s.get("/")
			time.Sleep(c.age * time.Second)
			r := s.get("/", c.request)
			assert.Equal(t, c.want, r.status())
			assert.Equal(t, strings.HasPrefix(c.want, "fwd"), r.body == "2")
			assert.Equal(t, c.want == "", r.code == http.StatusGatewayTimeout)
			assert.Equal(t, c.want == "", r.header.Get("Cache-Control") == "no-store")
			assert.Equal(t, strings.HasSuffix(c.want, "stored"), s.get("/", "Cache-Control: only-if-cached").body == "2")
		})
	}
}

func TestStaleWhileRevalidate(t *testing.T) {
	const directives = forAMinute + ", stale-while-revalidate=30"
	bubble(t, "serves at once and renders once", func(t *testing.T) {
		s := newSite(t, slow(func(w http.ResponseWriter, r *http.Request, n int64) {
			assert.NoError(t, r.Context().Err())
			assert.Equal(t, "GET", r.Method+r.Header.Get("Range")+r.Header.Get("If-None-Match"))
			numbered(directives)(w, r, n)
		}))
		s.get("/")
		time.Sleep(89 * time.Second)
		ctx, leave := context.WithCancel(t.Context())
		s.do(request(http.MethodHead, "/", "Range: bytes=0-0", `If-None-Match: "x"`).WithContext(ctx))
		leave()
		for _, r := range s.crowd(20) {
			assert.Equal(t, "1 hit; ttl=-29", r.body+" "+r.status())
		}
		time.Sleep(2 * time.Second)
		r := s.get("/")
		assert.Equal(t, "2 hit; ttl=59", r.body+" "+r.status())

		time.Sleep(89 * time.Second)
		assert.Equal(t, "3", s.get("/").body, "past the window the visitor waits")
	})

	// What the second render does, and the body that the next visitor gets.
	for name, c := range map[string]struct {
		second handler
		want   string
	}{
		"fails":            {func(w http.ResponseWriter, _ *http.Request, _ int64) { w.WriteHeader(http.StatusBadGateway) }, "1"},
		"panics":           {func(http.ResponseWriter, *http.Request, int64) { panic("boom") }, "1"},
		"aborts":           {func(http.ResponseWriter, *http.Request, int64) { panic(http.ErrAbortHandler) }, "1"},
		"hangs":            {func(_ http.ResponseWriter, r *http.Request, _ int64) { <-r.Context().Done() }, "1"},
		"is private":       {numbered("Cache-Control: private"), "3"},
		"becomes a stream": {events, "3"},
	} {
		bubble(t, "a refresh that "+name, func(t *testing.T) {
			var logged bytes.Buffer
			defer log.SetOutput(log.Writer())
			log.SetOutput(&logged)
			s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
				if n == 2 {
					c.second(w, r, n)
					return
				}
				numbered(directives)(w, r, n)
			}, func(cfg *pagecache.Config) { cfg.RenderTimeout = 5 * time.Second })
			s.get("/")
			time.Sleep(time.Minute)
			assert.Equal(t, "1", s.get("/").body)
			time.Sleep(10 * time.Second)
			assert.Equal(t, c.want, s.get("/").body)
			synctest.Wait()
			assert.Equal(t, "3", s.get("/").body)
			assert.Equal(t, name == "panics", strings.Contains(logged.String(), "panic"))
		})
	}
}

// events sends one event, and then waits for the visitor to leave.
func events(w http.ResponseWriter, r *http.Request, _ int64) {
	addFields(w.Header(), forAMinute, "Content-Type: text/event-stream")
	write(w, "data: 1\n\n")
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

// failing answers once with the fields, and afterwards with the status.
func failing(status int, fields ...string) handler {
	return slow(func(w http.ResponseWriter, r *http.Request, n int64) {
		if n == 1 {
			numbered(fields...)(w, r, n)
			return
		}
		addFields(w.Header(), "X-Failure: 1")
		http.Error(w, "failure", status)
	})
}

func TestStaleIfError(t *testing.T) {
	const directives = forAMinute + ", stale-if-error=3600"
	bubble(t, "covers a crowd with one render", func(t *testing.T) {
		s := newSite(t, failing(http.StatusServiceUnavailable, directives))
		s.get("/")
		time.Sleep(3658 * time.Second)
		replies := s.crowd(5)
		for _, r := range replies {
			assert.Equal(t, "1", r.body)
			assert.Equal(t, http.StatusOK, r.code)
			assert.NotContains(t, r.header, "X-Failure")
		}
		assert.Equal(t, "fwd=stale; fwd-status=503; detail=stale-if-error; ttl=-3599", replies[0].status())
		assert.EqualValues(t, 2, s.renders.Load())
		time.Sleep(time.Second)
		assert.Equal(t, http.StatusServiceUnavailable, s.get("/").code, "past the window")
	})
	for status, want := range map[int]int{500: 200, 502: 200, 504: 200, 501: 501, 404: 404} {
		bubble(t, http.StatusText(status), func(t *testing.T) {
			s := newSite(t, failing(status, directives))
			s.get("/")
			time.Sleep(time.Minute)
			assert.Equal(t, want, s.get("/").code)
		})
	}
	bubble(t, "at the request's asking", func(t *testing.T) {
		s := newSite(t, failing(500, forAMinute))
		s.get("/")
		time.Sleep(time.Minute)
		assert.Equal(t, 500, s.get("/").code)
		assert.Equal(t, "1", s.get("/", "Cache-Control: stale-if-error=30").body)
	})
	bubble(t, "for a waiter who runs out of time", func(t *testing.T) {
		s := newSite(t, slow(numbered(directives)))
		s.get("/")
		time.Sleep(time.Minute)
		leader := s.startGet("/")
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		assert.Equal(t, "12", s.do(request(http.MethodGet, "/").WithContext(ctx)).body+(<-leader).body)
	})
	bubble(t, "never with an invalidated page", func(t *testing.T) {
		s := newSite(t, failing(500, directives))
		s.get("/")
		time.Sleep(time.Minute)
		leader, waiter := s.startGet("/"), s.startGet("/")
		s.cache.Clear()
		assert.Equal(t, []int{500, 500}, []int{(<-leader).code, (<-waiter).code})
	})
}

func TestDirectivesThatForbidStalePages(t *testing.T) {
	for _, directive := range []string{"must-revalidate", "proxy-revalidate", "s-maxage=60", "no-cache"} {
		bubble(t, directive, func(t *testing.T) {
			s := newSite(t, failing(500, `Etag: "1"`, forAMinute+", stale-while-revalidate=99, stale-if-error=99, "+directive))
			s.get("/")
			time.Sleep(time.Minute)
			assert.Equal(t, 500, s.get("/", "Cache-Control: max-stale, stale-if-error=99").code)
		})
	}
}
