package routers

import (
	"fmt"
	"net/http"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpadaptor"
)

// fasthttp reuses a request's context and strings, and has no http.LocalAddrContextKey.
func TestFasthttpKeepsListenersAndRequestsApart(t *testing.T) {
	pages := newCache(t)
	start := func(site string) (url string) {
		handler := fasthttpadaptor.NewFastHTTPHandler(pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			runtime.Gosched()
			w.Header().Set("Cache-Control", "max-age=0, stale-while-revalidate=600")
			_, _ = fmt.Fprint(w, site, r.URL.Path)
		})))
		return listenFast(t, func(c *fasthttp.RequestCtx) {
			c.Request.SetHost("example.com")
			handler(c)
		})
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
