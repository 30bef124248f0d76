package pagecache_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

const refreshable = forAMinute + ", stale-while-revalidate=60"

type routeKey struct{}

// A route is state that a router recycles.
type route struct{ id string }

func (r *route) String() string { return r.id }

type cloneableRoute struct{ *route }

func (r cloneableRoute) Clone() cloneableRoute { return cloneableRoute{&route{r.id}} }

// routed puts a value in each request's context, and spoils the route in it when the request ends.
func routed(value func(*route) any) func(http.Handler, http.ResponseWriter, *http.Request) {
	return func(next http.Handler, w http.ResponseWriter, r *http.Request) {
		state := &route{"own"}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), routeKey{}, value(state))))
		state.id = "recycled"
	}
}

func showRoute(w http.ResponseWriter, r *http.Request, n int64) {
	_, cancel := context.WithCancel(r.Context())
	defer cancel()
	numbered(refreshable)(w, r, n)
	write(w, " ", r.Context().Value(routeKey{}))
}

func TestRefreshNeverSeesRecycledState(t *testing.T) {
	type wrapper struct {
		fmt.Stringer
	}
	for name, c := range map[string]struct {
		value func(*route) any
		holds time.Duration // the request that sets off the refresh
		want  string
	}{
		"a string":              {func(r *route) any { return r.id }, 0, "2 own"},
		"a struct of strings":   {func(r *route) any { return *r }, 0, "2 {own}"},
		"a value with Clone":    {func(r *route) any { return cloneableRoute{r} }, 0, "2 own"},
		"a pointer":             {func(r *route) any { return r }, time.Second, "2 own"},
		"a pointer in a struct": {func(r *route) any { return wrapper{r} }, time.Second, "2 own"},
	} {
		bubble(t, name, func(t *testing.T) {
			s := newSite(t, slow(showRoute)).around(routed(c.value))
			first := s.get("/").body
			time.Sleep(time.Minute)

			began, w, done := time.Now(), httptest.NewRecorder(), make(chan time.Duration, 1)
			go func() {
				s.ServeHTTP(w, request(http.MethodGet, "/"))
				done <- time.Since(began)
			}()
			synctest.Wait()
			assert.Equal(t, first, w.Body.String(), "the stale page leaves at once")
			assert.Equal(t, c.holds > 0, w.Flushed && w.Header().Get("Connection") == "close")
			assert.Equal(t, first, s.get("/").body)
			assert.Zero(t, time.Since(began), "other visitors are never held")
			assert.Equal(t, c.holds, <-done)

			time.Sleep(2 * time.Second)
			assert.Equal(t, c.want, s.get("/").body)
		})
	}
}

func TestRefreshThatBorrowsUnexpectedlyIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(func(w http.ResponseWriter, r *http.Request, n int64) {
			if n == 1 {
				numbered(refreshable)(w, r, n)
				return
			}
			showRoute(w, r, n)
		})).around(routed(func(r *route) any { return r }))
		s.get("/")
		time.Sleep(time.Minute)
		for _, want := range []string{"1", "1", "3 own"} {
			assert.Equal(t, want, s.get("/").body)
			time.Sleep(2 * time.Second)
		}
	})
}

func TestHandlerMadeForOneRequestDoesNotOutliveIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, nil)
		s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			state := &route{"own"}
			s.cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				slow(numbered(refreshable))(w, r, s.renders.Add(1))
				write(w, " ", state)
			})).ServeHTTP(w, r)
			state.id = "recycled"
		})
		s.get("/")
		time.Sleep(time.Minute)
		assert.Equal(t, "1 own", s.get("/").body)
		time.Sleep(2 * time.Second)
		assert.Equal(t, "2 own", s.get("/").body)
	})
}

func TestHandlerMayLookForItsServer(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		assert.Nil(t, r.Context().Value(http.ServerContextKey))
		numbered(forAMinute)(w, r, n)
	})
	assert.Equal(t, "11", s.get("/").body+s.get("/").body)
}

// A pooled is a context that its server uses again for the next request.
type pooled struct {
	user atomic.Value
	t    *testing.T
}

func (p *pooled) check() {
	assert.NotEqual(p.t, "next", p.user.Load(), "a context was used after its request")
}

func (p *pooled) Deadline() (_ time.Time, _ bool) { p.check(); return time.Time{}, false }
func (p *pooled) Done() <-chan struct{}           { p.check(); return nil }
func (p *pooled) Err() error                      { p.check(); return nil }

func (p *pooled) Value(key any) any {
	p.check()
	if key == (routeKey{}) {
		return p.user.Load()
	}
	return nil
}

func TestAContextThatIsReusedIsLeftAloneAfterItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(showRoute)).around(func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			ctx := &pooled{t: t}
			ctx.user.Store("own")
			next.ServeHTTP(w, r.WithContext(context.WithoutCancel(ctx)))
			ctx.user.Store("next")
		})
		s.get("/")
		time.Sleep(time.Minute)
		assert.Equal(t, "1 own", s.get("/").body)
		time.Sleep(2 * time.Second)
		assert.Equal(t, "2 own", s.get("/").body)
	})
}
