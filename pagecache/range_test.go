package pagecache_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func file(content string, fields ...string) handler {
	return func(w http.ResponseWriter, r *http.Request, _ int64) {
		addFields(w.Header(), fields...)
		http.ServeContent(w, r, "file.txt", time.Time{}, strings.NewReader(content))
	}
}

func TestRangesOfAFileThatFitsAreServedFromOnePage(t *testing.T) {
	content := strings.Repeat("0123456789", 5000)
	for ranges, want := range map[string]string{"bytes=0-": content, "bytes=12-14": "234"} {
		for _, vary := range []string{"X-Other: 1", "Vary: Accept"} {
			for _, crowd := range []int{1, 100} {
				bubble(t, fmt.Sprint(ranges, ", ", vary, ", ", crowd, " at once"), func(t *testing.T) {
					s := newSite(t, slow(file(content, forAMinute, vary, `Etag: "1"`)))
					for _, renders := range []int{2, 3} { // a stale page is known to fit
						for range 100 / crowd {
							for _, r := range s.crowd(crowd, "Range: "+ranges) {
								assert.True(t, r.code == http.StatusPartialContent && r.body == want, r.status())
							}
						}
						assert.True(t, s.get("/").body == content)
						assert.EqualValues(t, renders, s.renders.Load())
						time.Sleep(2 * time.Minute)
					}
				})
			}
		}
	}
}

func TestRangesOfAFileThatCannotBeStoredReachTheHandler(t *testing.T) {
	for name, h := range map[string]handler{
		"too long": file(strings.Repeat("x", 2<<20), forAMinute),
		"private":  file("xxxx", "Cache-Control: private"),
	} {
		bubble(t, name, func(t *testing.T) {
			s := newSite(t, slow(func(w http.ResponseWriter, r *http.Request, n int64) {
				assert.Equal(t, "bytes=1-2", r.Header.Get("Range"))
				h(w, r, n)
			}))
			for _, took := range []time.Duration{2 * time.Second, time.Second} {
				began := time.Now()
				for _, r := range s.crowd(5, "Range: bytes=1-2") {
					assert.Equal(t, "206 xx", fmt.Sprint(r.code, " ", r.body))
				}
				assert.Equal(t, took, time.Since(began))
			}
		})
	}
}

func TestAFileThatOutgrowsTheLimitIsSentWholeOnce(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		file(strings.Repeat("x", int(n)<<20), forAMinute)(w, r, n)
	})
	for _, want := range []int{206, 200, 206, 206} {
		assert.Equal(t, want, s.get("/", "Range: bytes=1-2").code)
	}
}

func TestABadRangeSpoilsNothingForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(file("page", forAMinute)))
		assert.Equal(t, http.StatusRequestedRangeNotSatisfiable, s.get("/", "Range: bytes=9-").code)
		s.crowd(5)
		time.Sleep(time.Minute)
		assert.Equal(t, http.StatusRequestedRangeNotSatisfiable, s.get("/", "Range: bytes=9-").code)
		r := s.get("/")
		assert.Equal(t, "page max-age=60", r.body+" "+r.header.Get("Cache-Control"))
		assert.EqualValues(t, 3, s.renders.Load())
	})
}
