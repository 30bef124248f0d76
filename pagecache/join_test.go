package pagecache

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests hold a visitor still at moments that a request passes too quickly to be caught in.

func TestFlightAfterTheSlotChanged(t *testing.T) {
	p := &page{status: 200}
	for name, c := range map[string]struct{ found, held *page }{"rendered": {nil, p}, "invalidated": {p, nil}} {
		cache, err := New(Config{MaxBytes: 1 << 20})
		require.NoError(t, err)
		if c.held != nil {
			require.NoError(t, cache.pages.Set(key{}, record{page: c.held}))
		}
		l, _ := cache.join(key{}, c.found)
		assert.Nil(t, l, "a page that was %s since the look-up is rendered on the old knowledge", name)
	}
}

func TestAPageThatIsBeingInvalidatedIsNotRenewed(t *testing.T) {
	cache, err := New(Config{MaxBytes: 1 << 20})
	require.NoError(t, err)
	var conditions []string
	site := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conditions = append(conditions, r.Header.Get("If-None-Match"))
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("Etag", `"1"`)
		w.WriteHeader(http.StatusOK)
	}))
	for _, invalidating := range []int32{0, 1, 0} {
		cache.invalidating.Store(invalidating)
		site.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}
	assert.Equal(t, []string{"", "", `"1"`}, conditions)
}
