package pagecache_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/defter/defter/pagecache"
)

// editable serves reads with read, and all other methods with change.
func editable(read, change handler) handler {
	return func(w http.ResponseWriter, r *http.Request, n int64) {
		if r.Method == http.MethodGet {
			read(w, r, n)
		} else {
			change(w, r, n)
		}
	}
}

func (s *site) has(target string, fields ...string) bool {
	return strings.HasPrefix(s.get(target, append(fields, "Cache-Control: only-if-cached")...).status(), "hit")
}

func TestUnsafeMethodsDropEveryVariant(t *testing.T) {
	for _, c := range []struct {
		method string
		status int
		drops  bool
	}{
		{"POST", 200, true}, {"PUT", 204, true}, {"PATCH", 303, true}, {"DELETE", 200, true}, {"MOVE", 200, true},
		{"POST", 403, false}, {"POST", 500, false}, {"OPTIONS", 200, false}, {"TRACE", 200, false},
	} {
		s := newSite(t, editable(numbered(forAMinute, "Vary: A"), func(w http.ResponseWriter, _ *http.Request, _ int64) {
			addFields(w.Header(), forAMinute)
			w.WriteHeader(c.status)
		}))
		variants := [][2]string{{"/p?q", "A: 1"}, {"/p?q", "A: 2"}, {"https://example.com/p?q", "A: 1"}, {"/%70?q", "A: 1"}}
		others := [][2]string{{"/p", "A: 1"}, {"http://other.test/p?q", "A: 1"}}
		for _, v := range append(variants, others...) {
			s.get(v[0], v[1])
		}
		r := s.do(request(c.method, "/p?q", "Cookie: a=b"))
		assert.Equal(t, c.status, r.code)
		assert.Equal(t, "fwd=method", r.status())
		for _, v := range variants {
			assert.Equal(t, !c.drops, s.has(v[0], v[1]), "%v: %v", c, v)
		}
		for _, v := range others {
			assert.True(t, s.has(v[0], v[1]), "%v: %v", c, v)
		}
	}
}

func TestLocationsOnTheSameHostAreDropped(t *testing.T) {
	const here, there = "/shop/7?a", "http://other.test/shop/7?a"
	for ref, drops := range map[string]bool{
		here: true, "7?a": true, "../shop/7?a#top": true, "https://EXAMPLE.com:443/shop/7?a": true,
		"/shop/7": false, there: false, "//other.test/shop/7?a": false, "http://example.com:81/shop/7?a": false, "%zz": false,
	} {
		for _, name := range []string{"Location", "Content-Location"} {
			s := newSite(t, editable(numbered(forAMinute), numbered(name+": "+ref)))
			s.get(here)
			s.get(there)
			s.do(request(http.MethodPost, "/shop/new"))
			assert.Equal(t, !drops, s.has(here), "%s: %s", name, ref)
			assert.True(t, s.has(there), "%s: %s", name, ref)
		}
	}
}

func TestWhenAnUnsafeMethodDrops(t *testing.T) {
	var s *site
	s = newSite(t, editable(numbered(forAMinute), func(w http.ResponseWriter, r *http.Request, _ int64) {
		if r.Method == http.MethodDelete {
			panic("halfway")
		}
		w.WriteHeader(http.StatusAccepted)
		assert.False(t, s.has("/"), "before the client hears of it")
		s.get("/")
	}))
	s.get("/")
	s.do(request(http.MethodPost, "/"))
	assert.False(t, s.has("/"), "and when the handler returns")

	s.get("/")
	assert.PanicsWithValue(t, "halfway", func() { s.do(request(http.MethodDelete, "/")) })
	assert.False(t, s.has("/"), "or panics")
}

func TestTags(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		numbered(forAMinute, "Vary: A")(w, r, n)
		pagecache.Tag(r.Context(), r.URL.Query()["tag"]...)
	})
	const both, second = "/?tag=a&tag=b,c", "/?tag=b,c"
	s.get(both)
	s.get(both, "A: 1")
	s.get(second)
	s.get(second, "Cookie: no=render")
	s.cache.InvalidateTag("b", "", "@example.com/?tag=b,c")
	assert.Equal(t, []bool{true, true, true}, []bool{s.has(both), s.has(both, "A: 1"), s.has(second)})
	s.cache.InvalidateTag("a")
	assert.Equal(t, []bool{false, false, true}, []bool{s.has(both), s.has(both, "A: 1"), s.has(second)})
	s.cache.InvalidateTag("other", "b,c")
	assert.False(t, s.has(second))
}

func TestInvalidationReachesARenderUnderWay(t *testing.T) {
	for name, c := range map[string]struct {
		invalidate func(*site)
		wait       time.Duration // of the next visitor
	}{
		"POST":     {func(s *site) { s.do(request(http.MethodPost, "/")) }, time.Second},
		"Clear":    {func(s *site) { s.cache.Clear() }, time.Second},
		"Location": {func(s *site) { s.do(request(http.MethodPost, "/form")) }, time.Second},
		"tag":      {func(s *site) { s.cache.InvalidateTag("late") }, 2 * time.Second},
	} {
		for _, state := range []string{"first", "stale", "variant"} {
			bubble(t, name+", "+state, func(t *testing.T) {
				data := make(chan string, 3)
				s := newSite(t, editable(func(w http.ResponseWriter, r *http.Request, _ int64) {
					body := <-data
					time.Sleep(time.Second)
					pagecache.Tag(r.Context(), "late")
					addFields(w.Header(), forAMinute, "Vary: A")
					write(w, body)
				}, numbered("Location: /")))
				if state != "first" {
					data <- "oldest"
					s.get("/", map[string][]string{"variant": {"A: 1"}}[state]...)
					time.Sleep(time.Minute)
				}
				data <- "old"
				data <- "new"
				leader, waiter := s.startGet("/"), s.startGet("/")
				c.invalidate(s)
				began := time.Now()
				assert.Equal(t, "new", s.get("/").body)
				assert.Equal(t, c.wait, time.Since(began))
				assert.Equal(t, "old old", (<-leader).body+" "+(<-waiter).body)
				assert.NotContains(t, s.get("/", "Cache-Control: only-if-cached").body, "old")
			})
		}
	}
}

func TestInvalidatedRenderIsNotStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(func(w http.ResponseWriter, r *http.Request, n int64) {
			pagecache.Tag(r.Context(), r.URL.Path)
			numbered(forAMinute)(w, r, n)
		}))
		a, b := s.startGet("/a"), s.startGet("/b")
		s.cache.InvalidateTag("/a")
		assert.Equal(t, []int{200, 200}, []int{(<-a).code, (<-b).code})
		assert.Equal(t, []bool{false, true}, []bool{s.has("/a"), s.has("/b")})
	})
}
