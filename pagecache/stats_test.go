package pagecache_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/defter/defter"
)

func TestStatsShowRendersUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(numbered(forAMinute)))
		first := s.startGet("/a")
		time.Sleep(300 * time.Millisecond)
		second := s.startGet("/b")
		assert.Equal(t, defter.Stats{Misses: 2, Loading: 2, OldestLoad: 300 * time.Millisecond}, s.cache.Stats())
		<-first
		assert.Equal(t, 700*time.Millisecond, s.cache.Stats().OldestLoad)
		<-second
		assert.Zero(t, s.cache.Stats().Loading)
	})
}

func TestStats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(func(w http.ResponseWriter, r *http.Request, n int64) {
			switch r.URL.Path {
			case "/fails":
				w.WriteHeader(http.StatusBadGateway)
			case "/panics":
				panic("boom")
			case "/events":
				numbered("Content-Type: text/event-stream")(w, r, n)
				time.Sleep(time.Minute)
			default:
				numbered(refreshable)(w, r, n)
			}
		}))
		s.crowd(3)
		s.get("/")
		time.Sleep(time.Minute)
		s.get("/")
		s.get("/", "Cookie: a=b")
		s.do(request(http.MethodPost, "/elsewhere"))

		var seen []string
		stop := s.cache.Observe(defter.Observer[string]{
			Miss: func(key string) { seen = append(seen, key) },
			Load: func(keys []string, took time.Duration, err error) {
				seen = append(seen, fmt.Sprint(keys, took, err != nil))
			},
		})
		s.get("/fails?a=1")
		stop()
		assert.Equal(t, []string{"example.com/fails?a=1", "[example.com/fails?a=1] 1s true"}, seen)
		assert.Panics(t, func() { s.get("/panics") })
		s.get("/events", "Cache-Control: no-store")
		assert.Len(t, seen, 2)

		assert.Positive(t, s.cache.Bytes())
		assert.Equal(t, defter.Stats{
			Hits: 1, StaleHits: 1, Misses: 6, Coalesced: 2,
			Loads: 5, LoadErrors: 2, LoadTime: 5 * time.Second,
			Entries: 1, Bytes: s.cache.Bytes(),
		}, s.cache.Stats())
		assert.EqualValues(t, 2, s.cache.Bypassed())
		assert.EqualValues(t, 16<<20, s.cache.Config().MaxBytes)
	})
}
