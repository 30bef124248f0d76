package pagecache_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/pagecache"
)

func TestVisitorsConditions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, document(forAMinute, `Etag: "a,b"`, "Last-Modified: "+httpDate(-time.Hour)))
		s.get("/")
		for _, c := range []struct {
			want   int
			fields []string
		}{
			{304, []string{`If-None-Match: "a,b"`}},
			{304, []string{`If-None-Match: "x", W/"a,b"`}},
			{304, []string{`If-None-Match: "x"`, `If-None-Match: "a,b"`}},
			{304, []string{"If-None-Match: *"}},
			{200, []string{`If-None-Match: "a"`}},
			{304, []string{"If-Modified-Since: " + httpDate(-time.Hour)}},
			{200, []string{"If-Modified-Since: " + httpDate(-time.Hour-time.Second)}},
			{200, []string{"If-Modified-Since: yesterday"}},
			{200, []string{`If-None-Match: "x"`, "If-Modified-Since: " + httpDate(0)}},
			{206, []string{"Range: bytes=6-", `If-Range: "a,b"`}},
			{200, []string{"Range: bytes=6-", `If-Range: "x"`}},
			{304, []string{"Range: bytes=6-", `If-None-Match: "a,b"`}},
		} {
			r := s.get("/", c.fields...)
			assert.Equal(t, c.want, r.code, c.fields)
			assert.Equal(t, map[int]string{200: "whole page", 206: "page"}[c.want], r.body)
			assert.Equal(t, `"a,b" max-age=60`, r.header.Get("Etag")+" "+r.header.Get("Cache-Control"))
			assert.Equal(t, c.want == 304, r.header.Get("Content-Type") == "")
		}
		head := s.do(request(http.MethodHead, "/"))
		assert.Equal(t, "10", head.header.Get("Content-Length")+head.body)
		assert.EqualValues(t, 1, s.renders.Load())
	})
}

func TestDateStandsInForLastModified(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, numbered(forAMinute))
		s.get("/")
		assert.Equal(t, 304, s.get("/", "If-Modified-Since: "+httpDate(0)).code)
		assert.Equal(t, 200, s.get("/", "If-Modified-Since: "+httpDate(-time.Second)).code)
	})
}

func TestConditionsApplyOnlyTo200(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
		addFields(w.Header(), forAMinute, `Etag: "1"`)
		w.WriteHeader(http.StatusNotFound)
	})
	for range 2 {
		assert.Equal(t, 404, s.get("/", `If-None-Match: "1"`).code)
	}
}

func TestConditionsOnAnUnshareablePage(t *testing.T) {
	s := newSite(t, document("Cache-Control: private", `Etag: "1"`))
	first, second := s.get("/", `If-None-Match: "1"`), s.get("/", `If-None-Match: "1"`)
	assert.Equal(t, "304 fwd=uri-miss; fwd-status=200", fmt.Sprint(first.code, " ", first.body, first.status()))
	assert.Equal(t, "304 fwd=uri-miss", fmt.Sprint(second.code, " ", second.body, second.status()), "now the handler judges")
	assert.EqualValues(t, 2, s.renders.Load())
}

// unchanged answers any conditional request with a 304 that has the fields.
func unchanged(full handler, fields ...string) handler {
	return func(w http.ResponseWriter, r *http.Request, n int64) {
		if r.Header.Get("If-None-Match") == "" {
			full(w, r, n)
			return
		}
		addFields(w.Header(), fields...)
		w.WriteHeader(http.StatusNotModified)
	}
}

func TestRevalidation(t *testing.T) {
	full := numbered(forAMinute, `Etag: "1"`, "Content-Type: text/x-page", "Link: a", "X-Kept: 1", "X-Changed: 1", "Age: 5")
	bubble(t, "sends the stored validators, not the visitor's", func(t *testing.T) {
		modified := httpDate(-time.Hour)
		s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
			if n == 2 {
				assert.Equal(t, http.Header{"If-None-Match": {`"1"`}, "If-Modified-Since": {modified}}, r.Header)
			}
			document(forAMinute, `Etag: "1"`, "Last-Modified: "+modified)(w, r, n)
		})
		s.get("/")
		time.Sleep(time.Minute)
		r := s.get("/", `If-None-Match: "0"`)
		assert.Equal(t, "whole page fwd=stale; fwd-status=304; stored", r.body+" "+r.status())
	})
	bubble(t, "renews the page and updates its fields", func(t *testing.T) {
		s := newSite(t, slow(unchanged(func(w http.ResponseWriter, r *http.Request, n int64) {
			pagecache.Tag(r.Context(), "old")
			full(w, r, n)
		}, "Cache-Control: max-age=90", "Link: a", "X-Changed: 2", "Content-Length: 0", "Content-Type: text/plain")))
		s.get("/")
		time.Sleep(time.Minute)
		for _, r := range append(s.crowd(3), s.get("/")) {
			r.header.Del("Age")
			r.header.Del("Cache-Status")
			assert.Equal(t, reply{200, http.Header{
				"Cache-Control": {"max-age=90"}, "Content-Length": {"1"}, "Content-Type": {"text/x-page"}, "Date": {httpDate(0)},
				"Etag": {`"1"`}, "Link": {"a"}, "X-Changed": {"2"}, "X-Kept": {"1"},
			}, "1"}, r)
		}
		assert.Equal(t, "hit; ttl=90", s.get("/").status())
		s.cache.InvalidateTag("old")
		assert.Equal(t, "3", s.get("/").body)
	})
	for _, field := range []string{"Set-Cookie: a=b", "Cache-Control: private", `Etag: "2"`} {
		bubble(t, "shares nothing after a 304 with "+field, func(t *testing.T) {
			s := newSite(t, slow(unchanged(full, field)))
			s.get("/")
			time.Sleep(time.Minute)
			replies := s.crowd(2)
			assert.Equal(t, "13", replies[0].body+replies[1].body)
			assert.Equal(t, field == "Set-Cookie: a=b", replies[0].header.Get("Set-Cookie") != "")
			assert.NotContains(t, replies[1].header, "Set-Cookie")
		})
	}
	bubble(t, "happens for every visitor of a no-cache page, side by side", func(t *testing.T) {
		s := newSite(t, slow(unchanged(numbered("Cache-Control: no-cache", `Etag: "1"`))))
		s.get("/")
		began := time.Now()
		for _, r := range s.crowd(5) {
			assert.Equal(t, "1", r.body)
		}
		assert.Equal(t, time.Second, time.Since(began))
		assert.EqualValues(t, 6, s.renders.Load())
	})
}

func TestRevalidationCannotNarrowVary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, unchanged(echo("X-Visitor", forAMinute, `Etag: "1"`, "Vary: X-Visitor"), "Vary: Accept-Encoding"))
		s.get("/", "X-Visitor: first")
		time.Sleep(time.Minute)
		assert.ElementsMatch(t, []string{"Accept-Encoding", "X-Visitor"}, s.get("/", "X-Visitor: first").header["Vary"])
		for i := range 40 { // enough to come round to the first one's slot
			require.Equal(t, fmt.Sprint(i), s.get("/", fmt.Sprint("X-Visitor: ", i)).body)
		}
	})
}

func TestHeadHasTheTypeThatGetWouldSniff(t *testing.T) {
	s := newSite(t, echo("X-Body", forAMinute))
	s.get("/", "X-Body: <html>")
	assert.Equal(t, "text/html; charset=utf-8", s.do(request(http.MethodHead, "/")).header.Get("Content-Type"))
}

func TestHeadThatShowsAChangeDropsThePage(t *testing.T) {
	const modified = "Last-Modified: Sat, 01 Jan 1994 00:00:00 GMT"
	for field, next := range map[string]string{
		`Etag: "1"`: "1", modified: "1", "Content-Length: 1": "1", "X-Other: 1": "1",
		`Etag: "2"`: "3", "Last-Modified: " + httpDate(0): "3", "Content-Length: 2": "3",
	} {
		s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
			if r.Method == http.MethodHead {
				addFields(w.Header(), field)
				return
			}
			numbered(forAMinute, `Etag: "1"`, modified)(w, r, n)
		})
		s.get("/")
		s.do(request(http.MethodHead, "/", "Cache-Control: no-cache"))
		assert.Equal(t, next, s.get("/").body, field)
	}
}
