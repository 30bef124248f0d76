package pagecache_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// around puts middleware outside the cache that replaces the ResponseWriter.
func (s *site) around(outer func(next http.Handler, w http.ResponseWriter, r *http.Request)) *site {
	inner := s.Handler
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { outer(inner, w, r) })
	return s
}

// lateWriter adds a field as the status goes out, which is when session managers set their cookie.
type lateWriter struct {
	http.ResponseWriter
	field string
}

func (w lateWriter) WriteHeader(status int) {
	addFields(w.Header(), w.field)
	w.ResponseWriter.WriteHeader(status)
}

func (w lateWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func late(field string) func(http.Handler, http.ResponseWriter, *http.Request) {
	return func(next http.Handler, w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(lateWriter{w, field}, r)
	}
}

func TestLateOuterFieldsCanForbidSharing(t *testing.T) {
	for _, field := range []string{"Set-Cookie: a=b", "Cache-Control: private", "Cache-Control: no-store", "Vary: X-Visitor"} {
		bubble(t, field, func(t *testing.T) {
			s := newSite(t, slow(echo("X-Visitor", forAMinute))).around(late(field))
			for i, r := range append(s.crowd(3), s.get("/", "X-Visitor: 3")) {
				assert.Equal(t, fmt.Sprint(i), r.body)
				if i > 0 && !strings.HasPrefix(field, "Vary") {
					assert.NotContains(t, r.status(), "stored")
				}
			}
		})
	}
}

func TestLateVaryOutlivesABackgroundRender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, echo("X-Visitor", forAMinute+", stale-while-revalidate=60")).around(late("Vary: X-Visitor"))
		s.get("/", "X-Visitor: first")
		time.Sleep(time.Minute)
		s.get("/", "X-Visitor: first")
		synctest.Wait()
		require.EqualValues(t, 2, s.renders.Load())
		for i := range 40 { // enough to come round to the first one's slot
			require.Equal(t, fmt.Sprint(i), s.get("/", fmt.Sprint("X-Visitor: ", i)).body)
		}
	})
}

func TestLateOuterFieldsAreNotStored(t *testing.T) {
	s := newSite(t, numbered(forAMinute)).around(late("X-Took: 1ms"))
	s.get("/")
	r := s.get("/")
	assert.Equal(t, "1", r.body)
	assert.Equal(t, []string{"1ms"}, r.header["X-Took"])
}

func TestHitKeepsAVaryThatOuterMiddlewareHadSetToo(t *testing.T) {
	s := newSite(t, numbered(forAMinute, "Vary: Origin")).behind(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Visitor") == "0" {
			addFields(w.Header(), "Vary: Origin")
		}
	})
	s.get("/", "X-Visitor: 0")
	r := s.get("/")
	assert.Equal(t, "1 Origin", r.body+" "+r.header.Get("Vary"))
}

// zipWriter is the simplest compression, which knows nothing of Content-Length.
type zipWriter struct {
	http.ResponseWriter
	zip *gzip.Writer
}

func (w zipWriter) Write(p []byte) (int, error) { return w.zip.Write(p) }

func TestOuterCompression(t *testing.T) {
	s := newSite(t, numbered(forAMinute)).around(func(next http.Handler, w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		zip := gzip.NewWriter(w)
		next.ServeHTTP(zipWriter{w, zip}, r)
		_ = zip.Close()
	})
	server := httptest.NewServer(s)
	defer server.Close()
	for range 2 {
		res, err := server.Client().Get(server.URL)
		require.NoError(t, err)
		body, err := io.ReadAll(res.Body)
		require.NoError(t, err)
		require.NoError(t, res.Body.Close())
		assert.Equal(t, "1", string(body))
	}
}

func TestOuterMiddlewareSeesTheRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pattern = "GET /products/{id}"
		mux := http.NewServeMux()
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			slow(numbered(refreshable))(w, r, 0)
			if r.PathValue("id") == "0" {
				panic("boom")
			}
		})
		s := newSite(t, func(w http.ResponseWriter, r *http.Request, _ int64) { mux.ServeHTTP(w, r) }, withoutTracking)
		s.around(func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			defer func() { assert.Equal(t, pattern, r.Pattern, w.Header().Get("Cache-Status")) }()
			next.ServeHTTP(w, r)
		})
		for _, target := range []string{"/products/1", "/products/2?utm_id=1"} {
			leader, waiter := s.startGet(target), s.startGet(target)
			<-leader
			<-waiter
			for range 3 { // fresh, stale, and refreshed
				assert.Contains(t, s.get(target).status(), "hit")
				time.Sleep(time.Minute)
			}
		}
		assert.Panics(t, func() { s.get("/products/0") })
	})
}
