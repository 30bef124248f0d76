package pagecache_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/pagecache"
)

// A live site is served on loopback.
type live struct {
	*site
	t      *testing.T
	server *httptest.Server
	logged chan string
}

func (l *live) Write(p []byte) (int, error) {
	l.logged <- string(p)
	return len(p), nil
}

func (s *site) listen(t *testing.T, http2 bool) *live {
	l := &live{site: s, t: t, server: httptest.NewUnstartedServer(s), logged: make(chan string, 10)}
	l.server.Config.ErrorLog = log.New(l, "", 0)
	if l.server.EnableHTTP2 = http2; http2 {
		l.server.StartTLS()
	} else {
		l.server.Start()
	}
	t.Cleanup(func() {
		l.server.Close()
		assert.Empty(t, l.logged, "net/http complained")
	})
	return l
}

func (l *live) try(ctx context.Context, fields ...string) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second) // a response that is held back fails the test
	l.t.Cleanup(cancel)
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, l.server.URL, nil)
	require.NoError(l.t, err)
	addFields(r.Header, fields...)
	return l.server.Client().Do(r)
}

// read fetches the whole page, and returns any trailers as part of its header.
func (l *live) read(ctx context.Context, fields ...string) reply {
	res, err := l.try(ctx, fields...)
	require.NoError(l.t, err)
	defer func() { _ = res.Body.Close() }()
	body, err := io.ReadAll(res.Body)
	require.NoError(l.t, err)
	for name, values := range res.Trailer {
		res.Header["Trailing-"+name] = values
	}
	return reply{res.StatusCode, res.Header, string(body)}
}

func overBothProtocols(t *testing.T, name string, f func(t *testing.T, http2 bool)) {
	t.Run(name+" over HTTP1", func(t *testing.T) { f(t, false) })
	t.Run(name+" over HTTP2", func(t *testing.T) { f(t, true) })
}

const limit = 64 << 10

func limited(cfg *pagecache.Config) { cfg.MaxBodyBytes = limit }

func TestStreamsArriveWhileTheHandlerRuns(t *testing.T) {
	for name, h := range map[string]handler{
		"events": events,
		"Flush": func(w http.ResponseWriter, r *http.Request, _ int64) {
			addFields(w.Header(), forAMinute)
			write(w, "data: 1\n")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		},
		"CloseNotify": func(w http.ResponseWriter, _ *http.Request, _ int64) {
			write(w, "data: 1\n")
			w.(http.Flusher).Flush()
			<-w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
		},
		"past the limit": func(w http.ResponseWriter, r *http.Request, _ int64) {
			addFields(w.Header(), forAMinute)
			write(w, "data: 1\n")
			write(w, strings.Repeat("x", limit))
			<-r.Context().Done()
		},
		"declared past the limit": func(w http.ResponseWriter, r *http.Request, _ int64) {
			addFields(w.Header(), forAMinute, fmt.Sprint("Content-Length: ", limit+1))
			write(w, "data: 1\n", strings.Repeat("x", limit/2))
			<-r.Context().Done()
		},
	} {
		overBothProtocols(t, name, func(t *testing.T, http2 bool) {
			ended := make(chan bool, 3)
			l := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
				h(w, r, n)
				ended <- true
			}, limited).listen(t, http2)
			var bodies []io.Closer
			for _, field := range []string{"X-First: 1", "X-Second: 1", "Cookie: a=b"} { // all three stay open
				res, err := l.try(t.Context(), field) //nolint:bodyclose // closed below
				require.NoError(t, err)
				line, err := bufio.NewReader(res.Body).ReadString('\n')
				require.NoError(t, err)
				assert.Equal(t, "data: 1\n", line)
				bodies = append(bodies, res.Body)
			}
			for _, body := range bodies {
				require.NoError(t, body.Close())
				<-ended
			}
			assert.EqualValues(t, 3, l.renders.Load())
		})
	}
}

func TestBodyLimitIsExact(t *testing.T) {
	for size, renders := range map[int]int64{0: 1, limit: 1, limit + 1: 2, 5 * limit: 2} {
		body := strings.Repeat("0123456789", limit)[:size]
		l := newSite(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			addFields(w.Header(), forAMinute)
			w.WriteHeader(http.StatusOK)
			_, err := io.Copy(w, iotest.HalfReader(strings.NewReader(body)))
			assert.NoError(t, err)
		}, limited).listen(t, false)
		for range 2 {
			assert.True(t, l.read(t.Context()).body == body, size)
		}
		assert.Equal(t, renders, l.renders.Load(), size)
	}
}

func TestTrailersPassThrough(t *testing.T) {
	for name, h := range map[string]handler{
		"announced": func(w http.ResponseWriter, r *http.Request, n int64) {
			numbered(forAMinute, "Trailer: Sum")(w, r, n)
			w.Header().Set("Sum", fmt.Sprint(n))
		},
		"unannounced": func(w http.ResponseWriter, _ *http.Request, n int64) {
			addFields(w.Header(), forAMinute)
			write(w, strings.Repeat("x", 8<<10))
			w.Header().Set(http.TrailerPrefix+"Sum", fmt.Sprint(n))
		},
	} {
		overBothProtocols(t, name, func(t *testing.T, http2 bool) {
			l := newSite(t, h).listen(t, http2)
			for _, want := range []string{"1", "2"} {
				assert.Equal(t, want, l.read(t.Context()).header.Get("Trailing-Sum"))
			}
		})
	}
}

func TestEarlyHintsArriveEarly(t *testing.T) {
	overBothProtocols(t, "103", func(t *testing.T, http2 bool) {
		hints := make(chan string, 1)
		l := newSite(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			addFields(w.Header(), "Link: </a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			addFields(w.Header(), forAMinute)
			write(w, <-hints)
		}).listen(t, http2)
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
				hints <- fmt.Sprint(status, h["Link"])
				return nil
			},
		})
		assert.Equal(t, "103 [</a.css>]", l.read(ctx).body)
		assert.Equal(t, "103 [</a.css>]", l.read(ctx).body)
		assert.EqualValues(t, 1, l.renders.Load())
	})
}

func TestHijack(t *testing.T) {
	for _, field := range []string{"Upgrade: echo", "X-Unannounced: 1"} {
		l := newSite(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			addFields(w.Header(), forAMinute)
			conn, rw, err := w.(http.Hijacker).Hijack()
			if !assert.NoError(t, err) {
				return
			}
			defer func() { _ = conn.Close() }()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			line, _ := rw.ReadString('\n')
			_, _ = io.WriteString(conn, line)
		}).listen(t, false)
		var conns []io.ReadWriteCloser
		for range 2 { // the second does not wait for the first to close
			res, err := l.try(t.Context(), field) //nolint:bodyclose // closed below
			require.NoError(t, err)
			conns = append(conns, res.Body.(io.ReadWriteCloser))
		}
		for _, conn := range conns {
			_, err := io.WriteString(conn, "ping\n")
			require.NoError(t, err)
			answer, err := io.ReadAll(conn)
			require.NoError(t, err)
			assert.Equal(t, "ping\n", string(answer))
			assert.NoError(t, conn.Close())
		}
	}
}

func TestWriterBehavesAsNetHTTPs(t *testing.T) {
	t.Run("deadlines and sniffing", func(t *testing.T) {
		l := newSite(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			rc := http.NewResponseController(w)
			assert.NoError(t, rc.SetWriteDeadline(time.Now().Add(time.Hour)))
			assert.NoError(t, rc.EnableFullDuplex())
			addFields(w.Header(), forAMinute)
			write(w, "<html>")
		}).listen(t, false)
		for range 2 {
			assert.Equal(t, "text/html; charset=utf-8", l.read(t.Context()).header.Get("Content-Type"))
		}
		assert.EqualValues(t, 1, l.renders.Load())
	})
	t.Run("a copy that fails at once leaves the status open", func(t *testing.T) {
		s := newSite(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			_, err := io.Copy(w, iotest.ErrReader(io.ErrUnexpectedEOF))
			http.Error(w, err.Error(), http.StatusBadGateway)
		})
		assert.Equal(t, http.StatusBadGateway, s.get("/").code)
	})
	t.Run("a 204 takes no body", func(t *testing.T) {
		s := newSite(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			addFields(w.Header(), forAMinute)
			w.WriteHeader(http.StatusNoContent)
			_, err := io.WriteString(w, "x")
			assert.ErrorIs(t, err, http.ErrBodyNotAllowed)
		})
		s.get("/")
		assert.NotContains(t, s.get("/").header, "Content-Length")
	})
}

func TestPanicsReachTheServer(t *testing.T) {
	for _, value := range []any{"boom", http.ErrAbortHandler} {
		l := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
			if numbered(forAMinute)(w, r, n); n == 1 {
				panic(value)
			}
		}).listen(t, false)
		_, err := l.try(t.Context()) //nolint:bodyclose // there is none
		require.ErrorIs(t, err, io.EOF)
		if value == "boom" {
			assert.Regexp(t, `(?s)panic serving .*boom.*server_test.go`, <-l.logged)
		}
		assert.Equal(t, "2", l.read(t.Context()).body)
	}
}
