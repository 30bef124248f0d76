package routers

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/klauspost/compress/gzhttp"
	"github.com/labstack/echo/v4"
	echomiddleware "github.com/labstack/echo/v4/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpadaptor"
)

type tokenKey struct{}

// form shows the visitor's token, if any.
var form = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "max-age=60")
	_, _ = fmt.Fprint(w, r.Context().Value(tokenKey{}))
	if r.URL.RawQuery == "long" {
		_, _ = io.WriteString(w, strings.Repeat(" ", 50_000))
	}
})

func inEcho(outer ...echo.MiddlewareFunc) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		e := echo.New()
		e.GET("/", echo.WrapHandler(next), outer...)
		return e
	}
}

var commonMiddleware = map[string]func(http.Handler) http.Handler{
	"chi's logger": func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(middleware.NewWrapResponseWriter(w, r.ProtoMajor), r)
		})
	},
	"chi's compressor": middleware.Compress(5, "text/plain"),
	"chi's timeout":    middleware.Timeout(time.Hour),
	"gzhttp":           func(next http.Handler) http.Handler { return gzhttp.GzipHandler(next) },
	"echo":             inEcho(),
	"echo's gzip":      inEcho(echomiddleware.Gzip()),
	"echo's body dump": inEcho(echomiddleware.BodyDump(func(echo.Context, []byte, []byte) {})),
	"gin": func(next http.Handler) http.Handler {
		engine := gin.New()
		engine.GET("/", gin.WrapH(next))
		return engine
	},
}

func TestCommonOuterMiddlewareStillHits(t *testing.T) {
	for name, outer := range commonMiddleware {
		server := listen(t, outer(newCache(t).Handler(form)))
		for _, target := range []string{"/", "/?long"} {
			first, _ := fetch(t, server.Client(), server.URL+target)
			second, header := fetch(t, server.Client(), server.URL+target)
			assert.Contains(t, header.Get("Cache-Status"), "hit", "%s %s", name, target)
			assert.Len(t, second, len(first), "%s %s", name, target)
		}
	}
}

// sessionWriter sets its cookie as the status goes out, as session managers do.
type sessionWriter struct {
	http.ResponseWriter
	token int64
}

func (w sessionWriter) WriteHeader(status int) {
	w.Header().Set("Set-Cookie", fmt.Sprint("csrf=", w.token))
	w.ResponseWriter.WriteHeader(status)
}

func TestCommonOuterMiddlewareHidesNoCookie(t *testing.T) {
	for name, outer := range commonMiddleware {
		var tokens atomic.Int64
		site := outer(newCache(t).Handler(form))
		server := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			token := tokens.Add(1)
			site.ServeHTTP(sessionWriter{w, token}, r.WithContext(context.WithValue(r.Context(), tokenKey{}, token)))
		}))
		for _, target := range []string{"/", "/", "/?long", "/?long"} {
			body, _ := fetch(t, server.Client(), server.URL+target)
			assert.Equal(t, fmt.Sprint(tokens.Load()), strings.TrimSpace(body), "%s %s", name, target)
		}
	}
}

func listenFast(t *testing.T, handler fasthttp.RequestHandler) (url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = (&fasthttp.Server{Handler: handler}).Serve(listener) }()
	t.Cleanup(func() { _ = listener.Close() })
	return "http://" + listener.Addr().String()
}

func TestFasthttpSharesNoPageThatCouldGoWithItsCookie(t *testing.T) {
	site := fasthttpadaptor.NewFastHTTPHandler(newCache(t).Handler(form))
	var tokens atomic.Int64
	withCookie := listenFast(t, func(c *fasthttp.RequestCtx) {
		token := tokens.Add(1)
		c.SetUserValue(tokenKey{}, token)
		site(c)
		c.Response.Header.Set("Set-Cookie", fmt.Sprint("csrf=", token))
	})
	for range 3 {
		body, _ := fetch(t, http.DefaultClient, withCookie)
		assert.Equal(t, fmt.Sprint(tokens.Load()), body)
	}

	plain := listenFast(t, site)
	fetch(t, http.DefaultClient, plain)
	_, header := fetch(t, http.DefaultClient, plain)
	assert.Contains(t, header.Get("Cache-Status"), "hit")
}
