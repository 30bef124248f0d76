package routers

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpadaptor"
)

func TestCommonOuterMiddlewareHidesNoCookie(t *testing.T) {
	page := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		_, _ = io.WriteString(w, "page")
	})
	for name, outer := range map[string]func(http.Handler) http.Handler{
		"chi's logger": func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(middleware.NewWrapResponseWriter(w, r.ProtoMajor), r)
			})
		},
		"chi's timeout": middleware.Timeout(time.Hour),
		"echo": func(next http.Handler) http.Handler {
			e := echo.New()
			e.GET("/", echo.WrapHandler(next))
			return e
		},
		"gin": func(next http.Handler) http.Handler {
			engine := gin.New()
			engine.GET("/", gin.WrapH(next))
			return engine
		},
	} {
		server := listen(t, outer(newCache(t).Handler(page)))
		fetch(t, server.Client(), server.URL)
		_, header := fetch(t, server.Client(), server.URL)
		assert.Contains(t, header.Get("Cache-Status"), "hit", name)
	}
}

// fasthttp reuses a request's context and strings, and has no http.LocalAddrContextKey.
func TestFasthttpKeepsListenersAndRequestsApart(t *testing.T) {
	pages := newCache(t)
	start := func(site string) (url string) {
		handler := fasthttpadaptor.NewFastHTTPHandler(pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			runtime.Gosched()
			w.Header().Set("Cache-Control", "max-age=0, stale-while-revalidate=600")
			_, _ = fmt.Fprint(w, r.Context().Value("site"), r.URL.Path)
		})))
		server := &fasthttp.Server{Handler: func(c *fasthttp.RequestCtx) {
			c.SetUserValue("site", site)
			c.Request.SetHost("example.com")
			handler(c)
		}}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { _ = listener.Close() })
		return "http://" + listener.Addr().String()
	}
	urls := map[string]string{"staff": start("staff"), "public": start("public")}
	for i := range 20 {
		for site, url := range urls {
			path := fmt.Sprint("/", i%3)
			body, _ := fetch(t, http.DefaultClient, url+path)
			assert.Equal(t, site+path, body)
		}
	}
}
