package pagecache_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestVariantsStayApart(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		r.Header.Del("A") // what counts is the request as it came
		numbered(forAMinute, "Vary: a", "Vary: B, A")(w, r, n)
	})
	variants := [][]string{{"A: 1"}, {}, {"A: "}, {"B: 1"}, {"A: 1", "B: 2"}, {"A: 1", "A: 2"}, {"A: 12"}}
	for range 2 {
		for i, fields := range variants {
			assert.Equal(t, fmt.Sprint(i+1), s.get("/", fields...).body, fields)
		}
	}
	assert.Equal(t, "1", s.get("/", "A: 1", "C: 1").body)
	assert.Equal(t, "fwd=vary-miss; stored", s.get("/", "A: new").status())
}

func TestVaryLearnedInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(echo("X-Language", forAMinute, "Vary: X-Language")))
		began := time.Now()
		var pending []<-chan reply
		for i := range 30 {
			pending = append(pending, s.startGet("/", fmt.Sprint("X-Language: ", i%5)))
		}
		for i, done := range pending {
			assert.Equal(t, fmt.Sprint(i%5), (<-done).body)
		}
		assert.EqualValues(t, 5, s.renders.Load(), "one for each variant")
		assert.Equal(t, 2*time.Second, time.Since(began), "the other variants render side by side")
	})
}

func TestVaryThatDiffersByVariant(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, r *http.Request, _ int64) {
		addFields(w.Header(), forAMinute, "Vary: A")
		body := r.Header.Get("A")
		if body == "y" {
			addFields(w.Header(), "Vary: B")
			body += r.Header.Get("B")
		}
		write(w, body)
	})
	visit := func() {
		assert.Equal(t, "xy1y2", s.get("/", "A: x").body+s.get("/", "A: y", "B: 1").body+s.get("/", "A: y", "B: 2").body)
	}
	visit()
	visit()
	settled := s.renders.Load()
	visit()
	assert.Equal(t, settled, s.renders.Load())
}

func TestVariantsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(echo("X-Visitor", "Cache-Control: max-age=3600", "Vary: X-Visitor")))
		visit := func(n int) {
			for i := range n {
				assert.Equal(t, fmt.Sprint(i), s.get("/", fmt.Sprint("X-Visitor: ", i)).body)
			}
		}
		visit(32)
		visit(32)
		assert.EqualValues(t, 32, s.renders.Load())
		full := s.cache.Bytes()

		began := time.Now()
		for i, r := range s.crowd(300) {
			assert.Equal(t, fmt.Sprint(i), r.body)
		}
		assert.LessOrEqual(t, time.Since(began), 5*time.Second)
		visit(300)
		assert.Less(t, s.cache.Bytes(), full*3/2)
	})
}

func TestVariantsOutliveTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
			numbered("Vary: X-Life", "Cache-Control: max-age="+r.Header.Get("X-Life"))(w, r, n)
		})
		s.get("/", "X-Life: 1")
		s.get("/", "X-Life: 7200")
		time.Sleep(time.Hour)
		assert.Equal(t, "2", s.get("/", "X-Life: 7200").body)
	})
}
