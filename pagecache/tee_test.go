package pagecache_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/defter/defter/pagecache"
)

// inPieces writes the number of the render, flushes, pauses and writes "!". It stops at the first error.
func inPieces(pause time.Duration, fields ...string) handler {
	return func(w http.ResponseWriter, r *http.Request, n int64) {
		numbered(fields...)(w, r, n)
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-time.After(pause):
		case <-w.(interface{ CloseNotify() <-chan bool }).CloseNotify():
			return
		}
		pagecache.Tag(r.Context(), "late")
		if _, err := io.WriteString(w, "!"); err == nil {
			write(w, "!")
		}
	}
}

const (
	briefly = 100 * time.Millisecond
	atLong  = 10 * time.Second
)

// broken is the ResponseWriter of a visitor who has gone.
type broken struct{ http.ResponseWriter }

func (broken) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }
func (broken) FlushError() error         { return io.ErrClosedPipe }

func TestFlushedPageIsStored(t *testing.T) {
	bubble(t, "with one render for a crowd", func(t *testing.T) {
		s := newSite(t, inPieces(briefly, forAMinute))
		for _, r := range append(s.crowd(5), s.get("/")) {
			assert.Equal(t, "1!!", r.body)
			assert.Len(t, r.header["Cache-Status"], 1)
		}
	})
	bubble(t, "while its visitor gets the bytes as they come", func(t *testing.T) {
		visitor := httptest.NewRecorder()
		s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
			inPieces(briefly, forAMinute)(w, r, n)
			assert.Equal(t, "1!!", visitor.Body.String())
			assert.True(t, visitor.Flushed)
		})
		s.ServeHTTP(visitor, request(http.MethodGet, "/"))
		assert.Equal(t, "1!!", s.get("/").body)
	})
	bubble(t, "though it is too slow to wait for", func(t *testing.T) {
		s := newSite(t, inPieces(atLong, forAMinute))
		began, first, waiter := time.Now(), s.startGet("/"), s.startGet("/")
		time.Sleep(time.Second)
		late := s.startGet("/")
		assert.EqualValues(t, 3, s.renders.Load(), "a visitor who comes later does not wait at all")
		assert.Equal(t, "1!! 2!!", (<-first).body+" "+(<-waiter).body)
		assert.Equal(t, atLong+500*time.Millisecond, time.Since(began))
		assert.Equal(t, "3!! 1!!", (<-late).body+" "+s.get("/").body)

		s.cache.InvalidateTag("late")
		assert.Equal(t, "4!! 4!!", s.get("/").body+" "+s.get("/").body)
	})
	bubble(t, "though its visitor leaves", func(t *testing.T) {
		s := newSite(t, inPieces(briefly, forAMinute))
		ctx, leave := context.WithCancel(t.Context())
		go s.ServeHTTP(broken{httptest.NewRecorder()}, request(http.MethodGet, "/").WithContext(ctx))
		synctest.Wait()
		leave()
		assert.Equal(t, "1!!", s.get("/").body)
	})
	bubble(t, "though its visitor has it already", func(t *testing.T) {
		s := newSite(t, inPieces(briefly, forAMinute, `Etag: "a"`))
		r := s.get("/", `If-None-Match: "a"`)
		assert.Equal(t, http.StatusNotModified, r.code)
		assert.Equal(t, "1!!", r.body+s.get("/").body)
	})
	bubble(t, "by a refresh", func(t *testing.T) {
		s := newSite(t, inPieces(atLong, forAMinute+", stale-while-revalidate=60"))
		s.get("/")
		time.Sleep(time.Minute)
		assert.Equal(t, "1!!", s.get("/").body)
		time.Sleep(2 * atLong)
		assert.Equal(t, "2!!", s.get("/").body)
	})
}

func TestFlushedPageIsNotStored(t *testing.T) {
	// What the first render does after its flush.
	for name, spoil := range map[string]func(*site, http.ResponseWriter){
		"past the limit":     func(_ *site, w http.ResponseWriter) { write(w, strings.Repeat("x", limit)) },
		"with a trailer":     func(_ *site, w http.ResponseWriter) { w.Header().Set(http.TrailerPrefix+"Sum", "1") },
		"with a late error":  func(_ *site, w http.ResponseWriter) { http.Error(w, "oops", http.StatusInternalServerError) },
		"when invalidated":   func(s *site, _ http.ResponseWriter) { s.cache.InvalidateTag("late") },
		"past RenderTimeout": func(*site, http.ResponseWriter) { time.Sleep(time.Hour) },
	} {
		for _, pause := range []time.Duration{briefly, atLong} {
			bubble(t, name, func(t *testing.T) {
				var s *site
				s = newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
					inPieces(pause, forAMinute)(w, r, n)
					if n == 1 {
						spoil(s, w)
					}
				}, limited)
				assert.Equal(t, "1!!", s.get("/").body[:3])
				assert.Equal(t, "2!! 2!!", s.get("/").body+" "+s.get("/").body)
			})
		}
	}
	bubble(t, "once the handler has learnt that its visitor left", func(t *testing.T) {
		s := newSite(t, inPieces(atLong, forAMinute))
		s.ServeHTTP(broken{httptest.NewRecorder()}, request(http.MethodGet, "/"))
		assert.Equal(t, "2!!", s.get("/").body)
	})
	bubble(t, "with a cookie from outer middleware", func(t *testing.T) {
		s := newSite(t, inPieces(briefly, forAMinute)).around(late("Set-Cookie: a=b"))
		began, replies := time.Now(), s.crowd(2)
		assert.Equal(t, "1!! 2!!", replies[0].body+" "+replies[1].body)
		assert.Equal(t, briefly, time.Since(began))
	})
}
