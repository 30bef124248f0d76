package pagecache_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/defter/defter/pagecache"
)

func TestBodyOfUnknownLength(t *testing.T) {
	for name, c := range map[string]struct {
		proto      int
		body, want string
	}{
		"empty, over HTTP/3":     {3, "", "1 1"},
		"not empty, over HTTP/3": {3, "abc", "1abc 2abc"},
		"open, over HTTP/2":      {2, "", "1 2"},
	} {
		s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
			numbered(forAMinute)(w, r, n)
			_, _ = io.Copy(w, r.Body)
		})
		get := func() string {
			r := request(http.MethodGet, "/")
			r.ProtoMajor, r.ContentLength, r.Body = c.proto, -1, io.NopCloser(strings.NewReader(c.body))
			return s.do(r).body
		}
		assert.Equal(t, c.want, get()+" "+get(), name)
	}
}

func TestRangeInAnUnknownUnitIsIgnored(t *testing.T) {
	s := newSite(t, echo("Range", forAMinute))
	assert.Equal(t, "items=0-24", s.get("/", "Range: items=0-24").body, "the handler may know the unit")
	s.get("/")
	r := s.get("/", "Range: items=0-24")
	assert.Equal(t, http.StatusOK, r.code)
	assert.Contains(t, r.status(), "hit")
}

func TestExpiresMustBeOneValidDate(t *testing.T) {
	const valid = "Sat, 02 Jan 2049 03:04:05 GMT"
	for lines, fresh := range map[string]bool{
		valid:                               true,
		strings.ToLower(valid):              true,
		"Saturday, 02-Jan-49 03:04:05 GMT":  true,
		"Sat Jan  2 03:04:05 2049":          true,
		"Sat Jan 02 03:04:05 2049":          true,
		"Sat,  02 Jan 2049 03:04:05 GMT":    false,
		"Sat, 02 Jan 2049 3:04:05 GMT":      false,
		"Sat, 02 Jan 2049 03:04:05.678 GMT": false,
		"Sat, 32 Jan 2049 03:04:05 GMT":     false,
		"Saturday, 02-Jan-49 03:04:05 PST":  false,
		"Sat Jan 2 03:04:05 2049":           false,
		valid + "\n" + valid:                false,
	} {
		bubble(t, lines, func(t *testing.T) {
			s := newSite(t, func(w http.ResponseWriter, _ *http.Request, n int64) {
				w.Header()["Expires"] = strings.Split(lines, "\n")
				write(w, n)
			}, func(cfg *pagecache.Config) { cfg.DefaultTTL = time.Hour })
			s.get("/")
			assert.Equal(t, fresh, s.get("/").body == "1")
		})
	}
}

func TestHandlerThatWritesNothingGetsNoStatus(t *testing.T) {
	for _, r := range []*http.Request{
		request(http.MethodGet, "/"), request(http.MethodGet, "/", "Cookie: a=b"), request(http.MethodPost, "/"),
	} {
		var kept http.ResponseWriter
		s := newSite(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			addFields(w.Header(), forAMinute)
			kept = w
		})
		for _, throughCache := range []bool{false, true} {
			w := httptest.NewRecorder()
			s.ServeHTTP(w, r)
			if !throughCache {
				kept = w
			}
			http.Error(kept, "no", http.StatusNotFound)
			assert.Equal(t, http.StatusNotFound, w.Code)
			assert.Equal(t, "no\n", w.Body.String())
			assert.Len(t, w.Header()["Cache-Status"], 1)
		}
		assert.EqualValues(t, 2, s.renders.Load())
	}
}

func withoutTracking(cfg *pagecache.Config) {
	cfg.KeepParam = func(path, name string) bool { return path == "/all" || !strings.HasPrefix(name, "utm_") }
}

func showQuery(w http.ResponseWriter, r *http.Request, n int64) {
	if to := r.Header.Get("X-To"); to != "" {
		w.Header().Set("Location", to)
	}
	numbered(forAMinute)(w, r, n)
	write(w, " ", r.RequestURI, " ", r.URL.RawQuery, " ", r.FormValue("utm_id"))
}

func TestKeepParam(t *testing.T) {
	s := newSite(t, showQuery, withoutTracking).behind(func(_ http.ResponseWriter, r *http.Request) { _ = r.ParseForm() })
	for _, c := range [][2]string{
		{"/?utm_id=x&b=2&a=1", "1 /?a=1&b=2 a=1&b=2 "},
		{"/?a=1&&b=2&%75tm_id=y", "1 /?a=1&b=2 a=1&b=2 "},
		{"/?a=2&b=2&a=1", "2 /?a=2&a=1&b=2 a=2&a=1&b=2 "},
		{"/?a=1&a=2&b=2", "3 /?a=1&a=2&b=2 a=1&a=2&b=2 "},
		{"/?utm_id=x", "4 /  "},
		{"/?", "4 /  "},
		{"/", "4 /  "},
		{"/all?utm_id=x", "5 /all?utm_id=x utm_id=x x"},
		{"/?z&%zz=1", "6 /?%zz=1&z %zz=1&z "},
	} {
		assert.Equal(t, c[1], s.get(c[0]).body, c[0])
	}
	assert.Equal(t, "7 /?utm_id=x utm_id=x x", s.get("/?utm_id=x", "Cookie: a=b").body, "a bypass is left as it is")
}

func TestInvalidationReachesEverySpellingOfAQuery(t *testing.T) {
	for _, post := range []*http.Request{
		request(http.MethodPost, "/p?b=2&a=1&utm_id=z"),
		request(http.MethodPost, "/other", "X-To: /p?b=2&utm_id=z&a=1"),
	} {
		s := newSite(t, showQuery, withoutTracking)
		s.Handler = http.StripPrefix("/", s.Handler)
		s.get("/p?a=1&utm_id=x&b=2")
		assert.Contains(t, s.do(post).body, post.RequestURI)
		assert.Equal(t, "3 /p?a=1&b=2 a=1&b=2 ", s.get("/p?a=1&b=2").body)
	}
}
