package routers

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/pagecache"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.TestMode)
	os.Exit(m.Run())
}

func newCache(t *testing.T) *pagecache.Cache {
	t.Helper()
	pages, err := withoutTracking()
	require.NoError(t, err)
	return pages
}

func get(site http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	site.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func listen(t *testing.T, site http.Handler) *httptest.Server {
	server := httptest.NewServer(site)
	t.Cleanup(server.Close)
	return server
}

// fetch returns the body, or as much of it as arrives, and the header.
func fetch(t *testing.T, client *http.Client, url string) (string, http.Header) {
	t.Helper()
	res, err := client.Get(url)
	if !assert.NoError(t, err) {
		return "", nil
	}
	defer func() { _ = res.Body.Close() }()
	body, _ := io.ReadAll(res.Body)
	return string(body), res.Header
}
