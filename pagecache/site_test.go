package pagecache_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter/pagecache"
)

// A site is a handler behind a cache. Its handler is told the number of each render, from 1.
type site struct {
	http.Handler
	cache   *pagecache.Cache
	renders atomic.Int64
}

type handler func(w http.ResponseWriter, r *http.Request, n int64)

func newSite(t testing.TB, h handler, options ...func(*pagecache.Config)) *site {
	t.Helper()
	cfg := pagecache.Config{MaxBytes: 16 << 20}
	for _, option := range options {
		option(&cfg)
	}
	cache, err := pagecache.New(cfg)
	require.NoError(t, err)
	s := &site{cache: cache}
	s.Handler = cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h(w, r, s.renders.Add(1)) }))
	return s
}

// behind puts middleware outside the cache.
func (s *site) behind(outer func(w http.ResponseWriter, r *http.Request)) *site {
	inner := s.Handler
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		outer(w, r)
		inner.ServeHTTP(w, r)
	})
	return s
}

// addFields adds fields written as "Name: value".
func addFields(h http.Header, fields ...string) {
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		h.Add(name, value)
	}
}

func write(w http.ResponseWriter, parts ...any) { _, _ = fmt.Fprint(w, parts...) }

// numbered answers with the fields, and the number of the render as its body.
func numbered(fields ...string) handler {
	return func(w http.ResponseWriter, _ *http.Request, n int64) {
		addFields(w.Header(), fields...)
		write(w, n)
	}
}

// echo answers with the fields, and one field of the request as its body.
func echo(name string, fields ...string) handler {
	return func(w http.ResponseWriter, r *http.Request, _ int64) {
		addFields(w.Header(), fields...)
		write(w, r.Header.Get(name))
	}
}

// slow makes h take a second.
func slow(h handler) handler {
	return func(w http.ResponseWriter, r *http.Request, n int64) {
		time.Sleep(time.Second)
		h(w, r, n)
	}
}

const forAMinute = "Cache-Control: max-age=60"

type reply struct {
	code   int
	header http.Header
	body   string
}

// status returns what the cache said in Cache-Status.
func (r reply) status() string { return strings.TrimPrefix(r.header.Get("Cache-Status"), "defter; ") }

func request(method, target string, fields ...string) *http.Request {
	r := httptest.NewRequest(method, target, nil)
	addFields(r.Header, fields...)
	return r
}

func (s *site) do(r *http.Request) reply {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	res := w.Result()
	_ = res.Body.Close()
	return reply{res.StatusCode, res.Header, w.Body.String()}
}

func (s *site) get(target string, fields ...string) reply {
	return s.do(request(http.MethodGet, target, fields...))
}

// start sends r, and returns once it has ended or is blocked. It needs a synctest bubble.
func (s *site) start(r *http.Request) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- s.do(r) }()
	synctest.Wait()
	return done
}

func (s *site) startGet(target string, fields ...string) <-chan reply {
	return s.start(request(http.MethodGet, target, fields...))
}

// crowd has n visitors ask for "/" at once. Visitor 0 comes first, and each names itself in X-Visitor.
func (s *site) crowd(n int, fields ...string) []reply {
	pending := make([]<-chan reply, n)
	for i := range pending {
		pending[i] = s.startGet("/", append([]string{fmt.Sprint("X-Visitor: ", i)}, fields...)...)
	}
	replies := make([]reply, n)
	for i, done := range pending {
		replies[i] = <-done
	}
	return replies
}

// bubble runs a subtest on a fake clock.
func bubble(t *testing.T, name string, f func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func httpDate(fromNow time.Duration) string {
	return time.Now().Add(fromNow).UTC().Format(http.TimeFormat)
}
