package pagecache_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// newOutage returns a site whose page has just gone stale, and whose handler fails from now on.
func newOutage(t *testing.T, windows string, fail handler) *site {
	s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		if n == 1 {
			numbered(forAMinute+", "+windows)(w, r, n)
		} else {
			fail(w, r, n)
		}
	})
	s.get("/")
	time.Sleep(time.Minute)
	return s
}

func status(code int, fields ...string) handler {
	return func(w http.ResponseWriter, _ *http.Request, _ int64) {
		addFields(w.Header(), fields...)
		w.WriteHeader(code)
	}
}

// visits makes 100 visits in the time, and returns how many got the first page.
func (s *site) visits(over time.Duration) (served int) {
	for range 100 {
		if s.get("/").body == "1" {
			served++
		}
		time.Sleep(over / 100)
		synctest.Wait()
	}
	return served
}

var staleWindows = []string{"stale-while-revalidate=600", "stale-if-error=600", "stale-while-revalidate=600, stale-if-error=600"}

func TestAFailureKeepsThePageAndPausesItsRenders(t *testing.T) {
	for _, windows := range staleWindows {
		for _, code := range []int{408, 429, 500, 503, 507, 521} {
			bubble(t, fmt.Sprint(windows, " ", code), func(t *testing.T) {
				s := newOutage(t, windows, status(code))
				for seconds := range 2 {
					assert.Equal(t, 100, s.visits(time.Second))
					assert.EqualValues(t, 2+seconds, s.renders.Load())
				}
				assert.EqualValues(t, 2, s.cache.Stats().LoadErrors)
			})
		}
	}
	bubble(t, "a panic", func(t *testing.T) {
		s := newOutage(t, staleWindows[0], func(http.ResponseWriter, *http.Request, int64) { panic(http.ErrAbortHandler) })
		assert.Equal(t, 100, s.visits(time.Second))
		assert.EqualValues(t, 2, s.renders.Load())
	})
}

func TestRetryAfterLengthensThePause(t *testing.T) {
	for _, windows := range staleWindows {
		// A bubble's clock starts at midnight, a minute before the outage.
		for after, renders := range map[string]int{"25": 2, "Sat, 01 Jan 2000 00:01:49 GMT": 2, "0": 50, "soon": 50} {
			bubble(t, windows+" "+after, func(t *testing.T) {
				s := newOutage(t, windows, status(http.StatusServiceUnavailable, "Retry-After: "+after))
				assert.Equal(t, 100, s.visits(50*time.Second))
				assert.EqualValues(t, 1+renders, s.renders.Load())
			})
		}
	}
}

func TestAPauseEndsWithThePage(t *testing.T) {
	for name, end := range map[string]func(*site){
		"past its window": func(*site) { time.Sleep(10 * time.Minute) },
		"invalidated":     func(s *site) { s.cache.Clear() },
	} {
		bubble(t, name, func(t *testing.T) {
			s := newOutage(t, staleWindows[1], status(http.StatusTooManyRequests, "Retry-After: 86400"))
			s.get("/")
			assert.Equal(t, "hit; detail=stale-if-error; ttl=0", s.get("/").status())
			assert.Zero(t, s.cache.Stats().HitRatio())
			end(s)
			assert.Equal(t, http.StatusTooManyRequests, s.get("/").code)
		})
	}
}

func TestARenderThatBreaksOffPausesTheNext(t *testing.T) {
	for name, breakOff := range map[string]http.HandlerFunc{
		"a short body": func(w http.ResponseWriter, _ *http.Request) {
			addFields(w.Header(), forAMinute, "Content-Length: 100")
			write(w, "half")
		},
		"a deadline": func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), forAMinute)
			write(w, "half")
			<-r.Context().Done()
		},
		"no answer": func(http.ResponseWriter, *http.Request) {},
	} {
		bubble(t, name, func(t *testing.T) {
			s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
				if n > 1 {
					breakOff(w, r)
					return
				}
				numbered(forAMinute+", stale-if-error=60")(w, r, n)
			}).around(func(next http.Handler, w http.ResponseWriter, r *http.Request) {
				ctx, cancel := context.WithTimeout(r.Context(), time.Second)
				defer cancel()
				next.ServeHTTP(w, r.WithContext(ctx))
			})
			s.get("/")
			time.Sleep(time.Minute)
			s.get("/")
			assert.Equal(t, "1", s.get("/").body)
			assert.EqualValues(t, 2, s.renders.Load())
		})
	}
}
