package routers

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/klauspost/compress/gzhttp"
	"github.com/labstack/echo/v4"

	"github.com/defter/defter/pagecache"
)

// docs/pagecache.md shows the bodies of these functions.

// A describer returns a product's text.
type describer func(id string) string

func withServeMux(pages *pagecache.Cache, describe describer) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")
		pagecache.Tag(r.Context(), "product:"+id)
		w.Header().Set("Cache-Control", "max-age=60, stale-while-revalidate=30")
		_, _ = fmt.Fprint(w, describe(id))
	})
	site := pages.Handler(mux)
	return site
}

func withChi(pages *pagecache.Cache, describe describer) http.Handler {
	site := chi.NewRouter()
	site.Use(pages.Handler)
	site.Get("/products/{id}", func(w http.ResponseWriter, r *http.Request) {
		id := chi.URLParam(r, "id")
		pagecache.Tag(r.Context(), "product:"+id)
		w.Header().Set("Cache-Control", "max-age=60, stale-while-revalidate=30")
		_, _ = io.WriteString(w, describe(id))
	})
	return site
}

func withEcho(pages *pagecache.Cache, describe describer) http.Handler {
	e := echo.New()
	e.GET("/products/:id", func(c echo.Context) error {
		pagecache.Tag(c.Request().Context(), "product:"+c.Param("id"))
		c.Response().Header().Set("Cache-Control", "max-age=60, stale-while-revalidate=30")
		return c.String(http.StatusOK, describe(c.Param("id")))
	})
	site := pages.Handler(e)
	return site
}

func withGin(pages *pagecache.Cache, describe describer) http.Handler {
	engine := gin.New()
	engine.GET("/products/:id", func(c *gin.Context) {
		pagecache.Tag(c, "product:"+c.Param("id"))
		c.Header("Cache-Control", "max-age=60, stale-while-revalidate=30")
		c.String(http.StatusOK, "%s", describe(c.Param("id")))
	})
	site := pages.Handler(engine)
	return site
}

func withTempl(pages *pagecache.Cache, productPage func(id string) templ.Component) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60, stale-while-revalidate=30")
		templ.Handler(productPage(r.PathValue("id")), templ.WithStreaming()).ServeHTTP(w, r)
	})
	site := pages.Handler(mux)
	return site
}

func withProxy(pages *pagecache.Cache, upstream *url.URL) http.Handler {
	site := pages.Handler(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
	})
	return site
}

func withCompression(pages *pagecache.Cache, mux http.Handler) http.Handler {
	site := pages.Handler(gzhttp.GzipHandler(mux))
	return site
}

func withoutTracking() (*pagecache.Cache, error) {
	pages, err := pagecache.New(pagecache.Config{
		MaxBytes: 64 << 20,
		KeepParam: func(_, name string) bool {
			return !strings.HasPrefix(name, "utm_") && name != "gclid" && name != "fbclid"
		},
	})
	return pages, err
}
