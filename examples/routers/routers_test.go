package routers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/klauspost/compress/gzhttp"
	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/pagecache"
)

const refreshable = "max-age=60, stale-while-revalidate=30"

// lateChiParam reads its route only after the first request for the page would have ended.
func lateChiParam(describe describer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(time.Millisecond)
		id := chi.URLParam(r, "id")
		pagecache.Tag(r.Context(), "product:"+id)
		w.Header().Set("Cache-Control", refreshable)
		_, _ = io.WriteString(w, describe(id))
	}
}

func echoMiddleware(pages *pagecache.Cache, describe describer) http.Handler {
	e := echo.New()
	e.Use(echo.WrapMiddleware(pages.Handler))
	e.GET("/products/:id", func(c echo.Context) error {
		time.Sleep(time.Millisecond)
		pagecache.Tag(c.Request().Context(), "product:"+c.Param("id"))
		c.Response().Header().Set("Cache-Control", refreshable)
		return c.String(http.StatusOK, describe(c.Param("id")))
	})
	return e
}

func flushingComponent(describe describer) func(id string) templ.Component {
	return func(id string) templ.Component {
		return templ.Join(templ.Flush(), templ.ComponentFunc(func(ctx context.Context, w io.Writer) error {
			pagecache.Tag(ctx, "product:"+id)
			_, err := io.WriteString(w, describe(id))
			return err
		}))
	}
}

// stacks all serve /products/{id}.
var stacks = map[string]func(*pagecache.Cache, describer) http.Handler{
	"ServeMux":        withServeMux,
	"chi":             withChi,
	"echo":            withEcho,
	"echo middleware": echoMiddleware,
	"gin":             withGin,
	"templ": func(pages *pagecache.Cache, describe describer) http.Handler {
		return withTempl(pages, flushingComponent(describe))
	},
	"chi, on every route": func(pages *pagecache.Cache, describe describer) http.Handler {
		r := chi.NewRouter()
		r.Use(pages.Handler)
		r.Get("/products/{id}", lateChiParam(describe))
		return r
	},
	"chi, on one route": func(pages *pagecache.Cache, describe describer) http.Handler {
		r := chi.NewRouter()
		r.Use(middleware.RequestID, middleware.Recoverer)
		r.With(pages.Handler).Get("/products/{id}", lateChiParam(describe))
		return r
	},
	"chi, in a subrouter": func(pages *pagecache.Cache, describe describer) http.Handler {
		r := chi.NewRouter()
		r.Route("/products", func(r chi.Router) {
			r.Use(pages.Handler)
			r.Get("/{id}", lateChiParam(describe))
		})
		return r
	},
}

func TestEveryVisitorGetsTheirOwnPage(t *testing.T) {
	const products, visitors = 20, 3
	for name, stack := range stacks {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var version, renders atomic.Int64
				pages := newCache(t)
				site := stack(pages, func(id string) string {
					renders.Add(1)
					time.Sleep(100 * time.Millisecond)
					return fmt.Sprint(id, " v", version.Load())
				})
				visitAll := func(want int) (took time.Duration) {
					began := time.Now()
					var wg sync.WaitGroup
					for i := range products * visitors {
						wg.Go(func() {
							id := i % products
							assert.Equal(t, fmt.Sprint(id, " v", want), get(site, fmt.Sprint("/products/", id, "?utm_id=", i)).Body.String())
						})
					}
					wg.Wait()
					return time.Since(began)
				}
				visitAll(0)
				assert.EqualValues(t, products, renders.Load())

				version.Add(1)
				time.Sleep(time.Minute)
				took := visitAll(0)
				assert.Equal(t, name == "echo middleware", took > 0, "whether a refresh holds its request")
				time.Sleep(time.Second)
				visitAll(1)
				assert.EqualValues(t, 2*products, renders.Load())

				version.Add(1)
				pages.InvalidateTag("product:7")
				assert.Equal(t, "7 v2", get(site, "/products/7").Body.String())
				assert.Equal(t, "8 v1", get(site, "/products/8").Body.String())
				assert.Equal(t, http.StatusNotFound, get(site, "/nowhere").Code)
			})
		})
	}
}

func TestEchoWritesItsErrorsAfterTheMiddleware(t *testing.T) {
	pages, err := pagecache.New(pagecache.Config{MaxBytes: 1 << 20, DefaultTTL: time.Minute})
	require.NoError(t, err)
	e := echo.New()
	e.Use(echo.WrapMiddleware(pages.Handler))
	var failing atomic.Bool
	e.Any("/flaky", func(c echo.Context) error {
		c.Response().Header().Set("Cache-Control", "max-age=0, stale-if-error=600")
		if failing.Load() {
			return errors.New("the database is down")
		}
		return c.String(http.StatusOK, "fine")
	})

	failing.Store(true)
	for range 2 {
		for path, status := range map[string]int{"/flaky": http.StatusInternalServerError, "/nowhere": http.StatusNotFound} {
			w := get(e, path)
			assert.Equal(t, status, w.Code)
			assert.Contains(t, w.Body.String(), http.StatusText(status))
		}
	}
	failing.Store(false)
	assert.Equal(t, "fine", get(e, "/flaky").Body.String())
	failing.Store(true)
	assert.Equal(t, "fine", get(e, "/flaky").Body.String(), "stale-if-error covers a late error too")
}

func TestRefreshThatHoldsItsRequestDoesNotDelayTheVisitor(t *testing.T) {
	pages, proceed := newCache(t), make(chan bool, 1)
	e := echo.New()
	e.Use(echo.WrapMiddleware(pages.Handler))
	e.GET("/", func(c echo.Context) error {
		<-proceed
		c.Response().Header().Set("Cache-Control", "max-age=0, stale-while-revalidate=600")
		return c.String(http.StatusOK, "page")
	})
	server := listen(t, e)
	defer close(proceed)
	server.Client().Timeout = 30 * time.Second
	proceed <- true
	for range 3 {
		body, _ := fetch(t, server.Client(), server.URL)
		assert.Equal(t, "page", body)
	}
}

func TestTagThroughAContextDerivedFromGins(t *testing.T) {
	for _, fallback := range []bool{false, true} {
		pages, engine, renders := newCache(t), gin.New(), 0
		engine.ContextWithFallback = fallback
		engine.GET("/", func(c *gin.Context) {
			ctx, cancel := context.WithCancel(c)
			defer cancel()
			pagecache.Tag(ctx, "t")
			renders++
			c.Header("Cache-Control", "max-age=60")
			c.Status(http.StatusNoContent)
		})
		site := pages.Handler(engine)
		get(site, "/")
		get(site, "/")
		pages.InvalidateTag("t")
		assert.Equal(t, http.StatusNoContent, get(site, "/").Code)
		assert.Equal(t, 2, renders)
		assert.Equal(t, http.StatusNoContent, get(engine, "/").Code, "Tag is harmless without the cache")
	}
}

func TestTemplErrorAfterAFlushIsNotStored(t *testing.T) {
	renders := 0
	site := withTempl(newCache(t), func(string) templ.Component {
		renders++
		return templ.Join(templ.Raw("<html>"), templ.Flush(), templ.Raw("", errors.New("no such product")))
	})
	get(site, "/products/1")
	get(site, "/products/1")
	assert.Equal(t, 2, renders)
}

func TestCompression(t *testing.T) {
	chiGzip := middleware.Compress(5)
	for name, stack := range map[string]func(*pagecache.Cache, http.Handler) http.Handler{
		"gzhttp inside":  withCompression,
		"gzhttp outside": func(p *pagecache.Cache, h http.Handler) http.Handler { return gzhttp.GzipHandler(p.Handler(h)) },
		"chi inside":     func(p *pagecache.Cache, h http.Handler) http.Handler { return p.Handler(chiGzip(h)) },
		"chi outside":    func(p *pagecache.Cache, h http.Handler) http.Handler { return chiGzip(p.Handler(h)) },
	} {
		for _, flush := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", flush ", flush), func(t *testing.T) {
				var renders atomic.Int64
				server := listen(t, stack(newCache(t), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					renders.Add(1)
					w.Header().Set("Content-Type", "text/html")
					w.Header().Set("Cache-Control", "max-age=60")
					_, _ = io.WriteString(w, piece)
					if flush {
						w.(http.Flusher).Flush()
					}
					_, _ = io.WriteString(w, piece)
				})))
				plain := &http.Client{Transport: &http.Transport{DisableCompression: true, DisableKeepAlives: true}}
				for range 3 {
					for _, client := range []*http.Client{server.Client(), plain} {
						res, err := client.Get(server.URL)
						require.NoError(t, err)
						body, err := io.ReadAll(res.Body)
						require.NoError(t, errors.Join(err, res.Body.Close()))
						assert.True(t, string(body) == piece+piece)
						assert.Equal(t, client != plain, res.Uncompressed)
					}
				}
				assert.EqualValues(t, 2, renders.Load(), "one for each encoding")
			})
		}
	}
}

func TestEchosLateNotFoundEndsAStalePage(t *testing.T) {
	e, gone := echo.New(), false
	e.Use(echo.WrapMiddleware(newCache(t).Handler))
	e.GET("/", func(c echo.Context) error {
		if gone {
			return echo.ErrNotFound
		}
		c.Response().Header().Set("Cache-Control", "max-age=0, stale-while-revalidate=600")
		return c.String(http.StatusOK, "page")
	})
	get(e, "/")
	gone = true
	assert.Equal(t, "page", get(e, "/").Body.String())
	assert.Equal(t, http.StatusNotFound, get(e, "/").Code)
}
