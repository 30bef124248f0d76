package pagecache_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/pagecache"
)

func TestACrowdRendersOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(numbered(forAMinute)))
		for round, fwd := range []string{"fwd=uri-miss", "fwd=stale"} {
			replies := s.crowd(500)
			assert.Equal(t, fwd+"; stored", replies[0].status())
			for _, r := range replies[1:] {
				require.Equal(t, fmt.Sprint(round+1), r.body)
				require.Equal(t, fwd+"; collapsed; ttl=60", r.status())
			}
			time.Sleep(time.Minute)
		}
		assert.EqualValues(t, 2, s.renders.Load())
	})
}

func TestUnshareablePageReachesNoWaiter(t *testing.T) {
	cases := map[string]handler{
		"Set-Cookie":           echo("X-Visitor", forAMinute, "Set-Cookie: a=b"),
		"Vary: *":              echo("X-Visitor", forAMinute, "Vary: Accept, *"),
		"Vary, mistyped":       echo("X-Visitor", forAMinute, "Vary: Accept; X-Visitor"),
		"Vary, quoted":         echo("X-Visitor", forAMinute, `Vary: "X-Visitor"`),
		"no directives":        echo("X-Visitor"),
		"only a validator":     echo("X-Visitor", `Etag: "1"`),
		"private, second line": echo("X-Visitor", forAMinute, "Cache-Control: private"),
		"event stream":         echo("X-Visitor", forAMinute, "Content-Type: text/event-stream"),
		"too long":             echo("X-Visitor", forAMinute, "Content-Length: 9999999"),
		"lower-case set-cookie": func(w http.ResponseWriter, r *http.Request, n int64) {
			w.Header()["set-cookie"] = []string{"a=b"}
			echo("X-Visitor", forAMinute)(w, r, n)
		},
	}
	for _, directives := range []string{
		"private, max-age=60", "max-age=60,PRIVATE", `private="X-A, X-B", max-age=60`, "max-age=60; private",
		`max-age=60, ext="open, private`, "no-store, max-age=60", "no-cache, max-age=60", "max-age=0",
	} {
		cases[directives] = echo("X-Visitor", "Cache-Control: "+directives)
	}
	for name, h := range cases {
		bubble(t, name, func(t *testing.T) {
			s := newSite(t, slow(h))
			// The first crowd waits for one render, then renders side by side. The second does not wait.
			for round, took := range []time.Duration{2 * time.Second, time.Second} {
				began := time.Now()
				replies := s.crowd(10)
				for i, r := range replies {
					assert.Equal(t, fmt.Sprint(i), r.body)
				}
				assert.Equal(t, took, time.Since(began))
				assert.EqualValues(t, 10*(round+1), s.renders.Load(), "one render for each visitor")
				assert.Equal(t, round == 0, strings.HasSuffix(replies[1].status(), "collapsed=?0"))
			}
		})
	}
}

func TestWaitersLeaveAtTheHeaderOfAnUnshareablePage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(func(w http.ResponseWriter, r *http.Request, n int64) {
			numbered("Cache-Control: private")(w, r, n)
			if n == 1 {
				time.Sleep(time.Hour)
			}
		}))
		began, leader := time.Now(), s.startGet("/")
		assert.Equal(t, "2", s.get("/").body)
		assert.Equal(t, 2*time.Second, time.Since(began))
		<-leader
	})
}

func TestPageThatBecomesShareableIsStored(t *testing.T) {
	for unshareable, pause := range map[int64]time.Duration{1: 0, 10: 0, 100: time.Second} {
		bubble(t, fmt.Sprint("after ", unshareable), func(t *testing.T) {
			s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
				if n <= unshareable {
					numbered("Set-Cookie: a=b")(w, r, n)
				} else {
					slow(numbered(forAMinute))(w, r, n)
				}
			})
			for range unshareable {
				s.get("/")
			}
			time.Sleep(pause)
			s.crowd(3)
			assert.Equal(t, fmt.Sprint(unshareable+1), s.get("/").body)
		})
	}
}

func TestOuterFieldsStayWithTheirVisitor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(func(w http.ResponseWriter, _ *http.Request, _ int64) {
			assert.Equal(t, "0", w.Header().Get("X-Id"), "the handler sees them")
			addFields(w.Header(), forAMinute, "X-List: page", "Link: page")
			w.Header().Set("X-Replaced", "page")
			w.Header().Del("X-Deleted")
			w.WriteHeader(http.StatusOK)
		})).behind(func(w http.ResponseWriter, r *http.Request) {
			user := r.Header.Get("X-Visitor")
			addFields(w.Header(), "X-Id: "+user, "X-List: "+user, "X-Replaced: "+user, "X-Deleted: "+user)
			if user == "0" {
				addFields(w.Header(), "X-First: 0")
			} else {
				addFields(w.Header(), "Link: "+user)
			}
		})
		for i, r := range append(s.crowd(2), s.get("/", "X-Visitor: 2")) {
			user := fmt.Sprint(i)
			assert.Equal(t, []string{user}, r.header["X-Id"])
			assert.Equal(t, []string{user, "page"}, r.header["X-List"])
			assert.Equal(t, []string{"page"}, r.header["X-Replaced"])
			assert.NotContains(t, r.header, "X-Deleted")
			if i > 0 {
				assert.NotContains(t, r.header, "X-First")
				assert.Equal(t, []string{user, "page"}, r.header["Link"])
			}
		}
		assert.EqualValues(t, 1, s.renders.Load())
	})
}

func TestOuterFieldsCanForbidSharing(t *testing.T) {
	for _, field := range []string{"Set-Cookie: a=b", "Cache-Control: private", "Vary: X-Visitor"} {
		bubble(t, field, func(t *testing.T) {
			s := newSite(t, slow(echo("X-Visitor", forAMinute))).behind(func(w http.ResponseWriter, _ *http.Request) {
				addFields(w.Header(), field)
			})
			for i, r := range s.crowd(3) {
				assert.Equal(t, fmt.Sprint(i), r.body)
			}
		})
	}
}

func TestStoredPageCannotBeAltered(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
		addFields(w.Header(), forAMinute, "X-A: page")
		body := []byte("page")
		_, _ = w.Write(body)
		copy(body, "oops")
		addFields(w.Header(), "X-Late: 1")
	})
	for range 3 {
		w := sink{}
		s.ServeHTTP(w, request(http.MethodGet, "/"))
		w["X-A"][0] = "visitor"
	}
	r := s.get("/")
	assert.Equal(t, "page page", r.header.Get("X-A")+" "+r.body)
	assert.NotContains(t, r.header, "X-Late")
}

// document is a well-behaved handler, which honours HEAD, Range and conditions.
func document(fields ...string) handler {
	return func(w http.ResponseWriter, r *http.Request, _ int64) {
		addFields(w.Header(), fields...)
		modified, _ := http.ParseTime(w.Header().Get("Last-Modified"))
		http.ServeContent(w, r, "page.txt", modified, strings.NewReader("whole page"))
	}
}

func TestFirstVisitorsRequestDoesNotShapeThePage(t *testing.T) {
	const modified = "Sat, 01 Jan 1994 00:00:00 GMT"
	for name, c := range map[string]struct {
		first   *http.Request
		code    int
		body    string
		renders int64
	}{
		"If-None-Match":     {request(http.MethodGet, "/", `If-None-Match: "1"`), 304, "", 1},
		"If-Modified-Since": {request(http.MethodGet, "/", "If-Modified-Since: "+modified), 304, "", 1},
		"Range":             {request(http.MethodGet, "/", "Range: bytes=0-4"), 206, "whole", 2},
		"HEAD":              {request(http.MethodHead, "/"), 200, "", 2},
	} {
		bubble(t, name, func(t *testing.T) {
			s := newSite(t, slow(document(forAMinute, `Etag: "1"`, "Last-Modified: "+modified)))
			first := s.start(c.first)
			for _, r := range append(s.crowd(3), s.get("/")) {
				assert.Equal(t, "200 whole page", fmt.Sprint(r.code, " ", r.body))
			}
			for _, r := range []reply{<-first, s.do(c.first)} {
				assert.Equal(t, c.code, r.code)
				assert.Equal(t, c.body, r.body)
			}
			assert.Equal(t, c.renders, s.renders.Load())
		})
	}
}

// patient writes half its page, and the rest a second later unless its context ends first.
func patient(w http.ResponseWriter, r *http.Request, _ int64) {
	addFields(w.Header(), forAMinute)
	write(w, "half")
	select {
	case <-time.After(time.Second):
		write(w, " and half")
	case <-r.Context().Done():
	}
}

func TestLeaving(t *testing.T) {
	bubble(t, "the leader's does not stop the render", func(t *testing.T) {
		s := newSite(t, patient)
		ctx, leave := context.WithCancel(t.Context())
		s.start(request(http.MethodGet, "/").WithContext(ctx))
		waiter := s.startGet("/")
		leave()
		assert.Equal(t, "half and half", (<-waiter).body)
		assert.EqualValues(t, 1, s.renders.Load())
	})
	bubble(t, "a waiter's takes no time", func(t *testing.T) {
		s := newSite(t, patient)
		leader := s.startGet("/")
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		assert.Equal(t, http.StatusGatewayTimeout, s.do(request(http.MethodGet, "/").WithContext(ctx)).code)
		assert.Empty(t, leader)
		assert.Equal(t, "half and half", (<-leader).body)
	})
	bubble(t, "before the render begins strands no one", func(t *testing.T) {
		s := newSite(t, patient)
		ctx, leave := context.WithCancel(t.Context())
		leave()
		for i := range 50 {
			began, target := time.Now(), fmt.Sprint("/", i)
			s.do(request(http.MethodGet, target).WithContext(ctx))
			assert.Equal(t, "half and half", s.get(target).body)
			assert.Equal(t, time.Second, time.Since(began))
		}
	})
}

func TestNothingCutShortIsStored(t *testing.T) {
	bubble(t, "by a deadline", func(t *testing.T) {
		s := newSite(t, patient)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		leader, waiter := s.start(request(http.MethodGet, "/").WithContext(ctx)), s.startGet("/")
		assert.Equal(t, "half", (<-leader).body)
		assert.Equal(t, "half and half", (<-waiter).body)
		assert.Equal(t, "half and half", s.get("/").body)
	})
	bubble(t, "of its Content-Length", func(t *testing.T) {
		s := newSite(t, numbered(forAMinute, "Content-Length: 5"))
		assert.Equal(t, "5", s.get("/").header.Get("Content-Length"))
		assert.Equal(t, "2", s.get("/").body)
	})
	for name, c := range map[string]struct {
		end  func()
		want any
	}{
		"by a panic":         {func() { panic("boom") }, "boom"},
		"by ErrAbortHandler": {func() { panic(http.ErrAbortHandler) }, http.ErrAbortHandler},
		"by Goexit":          {runtime.Goexit, nil},
	} {
		bubble(t, name, func(t *testing.T) {
			s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
				patient(w, r, n)
				if n == 1 {
					c.end()
				}
				write(w, " and the end")
			})
			recovered := make(chan any, 1)
			go func() {
				defer func() { recovered <- recover() }()
				s.get("/")
				t.Error("the leader's request returned")
			}()
			synctest.Wait()
			began := time.Now()
			assert.Equal(t, "half and half and the end", s.get("/").body)
			assert.Equal(t, 2*time.Second, time.Since(began))
			assert.Equal(t, c.want, <-recovered)
			assert.Equal(t, "half and half and the end", s.get("/").body)
		})
	}
}

func TestRenderTimeout(t *testing.T) {
	timeout := func(cfg *pagecache.Config) { cfg.RenderTimeout = 5 * time.Second }
	bubble(t, "frees the waiters and spares the leader", func(t *testing.T) {
		s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
			if n == 1 {
				time.Sleep(30 * time.Second)
				assert.NoError(t, r.Context().Err())
			}
			numbered(forAMinute)(w, r, n)
		}, timeout)
		began, leader := time.Now(), s.startGet("/")
		assert.Equal(t, "2", s.get("/").body)
		assert.Equal(t, 5*time.Second, time.Since(began))
		assert.Equal(t, "313", s.get("/").body+(<-leader).body+s.get("/").body)
	})
	bubble(t, "ends a long poll whose visitor has left", func(t *testing.T) {
		s := newSite(t, func(_ http.ResponseWriter, r *http.Request, _ int64) { <-r.Context().Done() }, timeout)
		ctx, leave := context.WithCancel(t.Context())
		began, leader := time.Now(), s.start(request(http.MethodGet, "/").WithContext(ctx))
		leave()
		<-leader
		assert.Equal(t, 5*time.Second, time.Since(began))
	})
}

// Under every kind of traffic at once, a page is the visitor's own, and never older than the last
// invalidation that had returned when it was asked for.
func TestRacingVisitors(t *testing.T) {
	var version, invalidated atomic.Int64
	s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		if r.Method == http.MethodPost {
			return
		}
		v := version.Load()
		runtime.Gosched()
		pagecache.Tag(r.Context(), "data")
		addFields(w.Header(), "Vary: X-Group", fmt.Sprintf(`Etag: "%d"`, n))
		owner := r.Header.Get("X-Group")
		if n%5 == 0 {
			owner = r.Header.Get("X-Visitor")
		}
		addFields(w.Header(), "Cache-Control: "+[]string{"private", "max-age=60", "no-cache", "max-age=60", "max-age=0, stale-while-revalidate=60"}[n%5])
		write(w, owner, " ", v)
	})
	var wg sync.WaitGroup
	for i := range 12 {
		wg.Go(func() {
			user, group := fmt.Sprint("user", i), fmt.Sprint("group", i%3)
			for round := range 500 {
				if i == 0 && round%3 == 0 {
					v := version.Add(1)
					switch v % 3 {
					case 0:
						s.cache.InvalidateTag("data")
					case 1:
						s.cache.Clear()
					default:
						s.do(request(http.MethodPost, "/"))
					}
					invalidated.Store(v)
				}
				floor := invalidated.Load()
				var owner string
				var v int64
				_, err := fmt.Sscan(s.get("/", "X-Visitor: "+user, "X-Group: "+group).body, &owner, &v)
				if !assert.NoError(t, err) || !assert.Contains(t, []string{user, group}, owner) || !assert.GreaterOrEqual(t, v, floor) {
					return
				}
				runtime.Gosched()
			}
		})
	}
	wg.Wait()
}
