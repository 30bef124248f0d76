package routers

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttputil"

	"github.com/defter/defter"
	"github.com/defter/defter/bytecache"
)

// A server starts a router that puts the user in its own context and then calls handle. It returns a way
// to make a request.
type server func(t *testing.T, handle func(ctx context.Context, user string)) (visit func(user string))

func ginServer(_ *testing.T, handle func(context.Context, string)) func(string) {
	router := gin.New()
	router.GET("/:user", func(c *gin.Context) {
		c.Set("user", c.Param("user"))
		handle(c, c.Param("user"))
	})
	return func(user string) { get(router, "/"+user) }
}

func fasthttpServer(t *testing.T, handle func(context.Context, string)) func(string) {
	s := &fasthttp.Server{NoDefaultDate: true, Handler: func(c *fasthttp.RequestCtx) {
		user := string(c.Path()[1:])
		c.SetUserValue("user", user)
		handle(c, user)
	}}
	pipe := fasthttputil.NewPipeConns()
	go func() { _ = s.ServeConn(pipe.Conn1()) }()
	t.Cleanup(func() { _ = pipe.Close() })
	responses := bufio.NewReader(pipe.Conn2())
	return func(user string) {
		_, err := io.WriteString(pipe.Conn2(), "GET /"+user+" HTTP/1.1\r\nHost: example.com\r\n\r\n")
		require.NoError(t, err)
		res, err := http.ReadResponse(responses, nil)
		require.NoError(t, err)
		require.NoError(t, res.Body.Close())
	}
}

type traceKey struct{}

// A getter loads one key of a cache.
type getter func(ctx context.Context, load func(context.Context) []byte)

func cacheGetter(t *testing.T, stale bool) getter {
	cache, err := defter.New(defter.Config[string, []byte]{MaxEntries: 10, TTL: time.Minute, StaleWhileRevalidate: time.Hour})
	require.NoError(t, err)
	if stale {
		require.NoError(t, cache.Set("ann", nil))
		time.Sleep(2 * time.Minute)
	}
	return func(ctx context.Context, load func(context.Context) []byte) {
		_, _ = cache.GetOrLoad(ctx, "ann", func(ctx context.Context, _ string) ([]byte, error) { return load(ctx), nil })
	}
}

func bytecacheGetter(t *testing.T) getter {
	cache, err := bytecache.New(bytecache.Config{MaxBytes: 16 << 20})
	require.NoError(t, err)
	t.Cleanup(func() { _ = cache.Close() })
	return func(ctx context.Context, load func(context.Context) []byte) {
		_, _ = cache.GetOrLoad(ctx, nil, []byte("ann"), func(ctx context.Context, _ []byte) ([]byte, error) { return load(ctx), nil })
	}
}

// Ann's request ends while her load goes on, and the router gives her context to Bob's.
func TestALoaderNeverSeesTheNextRequestsUser(t *testing.T) {
	for router, serve := range map[string]server{"gin": ginServer, "fasthttp": fasthttpServer} {
		for name, newGetter := range map[string]func(*testing.T) getter{
			"timeout":   func(t *testing.T) getter { return cacheGetter(t, false) },
			"reload":    func(t *testing.T) getter { return cacheGetter(t, true) },
			"bytecache": bytecacheGetter,
		} {
			t.Run(router+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					getOrLoad, seen := newGetter(t), make(chan string, 1)
					visit := serve(t, func(c context.Context, user string) {
						if user == "bob" {
							time.Sleep(time.Minute)
							return
						}
						ctx, cancel := context.WithTimeout(context.WithValue(c, traceKey{}, "ann's trace"), time.Second)
						defer cancel()
						getOrLoad(ctx, func(ctx context.Context) []byte {
							time.Sleep(2 * time.Second)
							seen <- fmt.Sprintf("%v, %v", ctx.Value("user"), ctx.Value(traceKey{}))
							return nil
						})
						synctest.Wait() // for the timer of ctx, which itself uses c
					})
					visit("ann")
					visit("bob")
					assert.Equal(t, "<nil>, ann's trace", <-seen)
				})
			})
		}
	}
}
