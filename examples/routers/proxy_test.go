package routers

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quic-go/quic-go/http3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var piece = strings.Repeat("x", 6<<10-1) + "\n"

// proxied returns a cached proxy to an upstream that sends one piece in a chunk, and then calls rest.
func proxied(t *testing.T, rest func(w http.ResponseWriter, r *http.Request, n int64)) (http.Handler, *atomic.Int64) {
	renders := new(atomic.Int64)
	upstream, err := url.Parse(listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n := renders.Add(1)
		w.Header().Set("Cache-Control", "max-age=600")
		_, _ = io.WriteString(w, piece)
		w.(http.Flusher).Flush()
		rest(w, r, n)
	})).URL)
	require.NoError(t, err)
	return withProxy(newCache(t), upstream), renders
}

// A protocol serves a site on loopback, and returns a client for it and its address.
type protocol func(t *testing.T, site http.Handler) (*http.Client, string)

func overEachProtocol(t *testing.T, f func(t *testing.T, serve protocol)) {
	for name, serve := range map[string]protocol{"HTTP1": serveHTTP1, "HTTP2": serveHTTP2, "HTTP3": serveHTTP3} {
		t.Run(name, func(t *testing.T) {
			f(t, func(t *testing.T, site http.Handler) (*http.Client, string) {
				client, address := serve(t, site)
				client.Timeout = 30 * time.Second // a response that is held back fails the test
				return client, address
			})
		})
	}
}

func serveHTTP1(t *testing.T, site http.Handler) (*http.Client, string) {
	server := listen(t, site)
	return server.Client(), server.URL
}

func listenTLS(t *testing.T, site http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(site)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func serveHTTP2(t *testing.T, site http.Handler) (*http.Client, string) {
	server := listenTLS(t, site)
	return server.Client(), server.URL
}

func serveHTTP3(t *testing.T, site http.Handler) (*http.Client, string) {
	certified := listenTLS(t, site)
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	server := &http3.Server{Handler: site, TLSConfig: &tls.Config{Certificates: certified.TLS.Certificates}}
	go func() { _ = server.Serve(conn) }()
	roots := certified.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	transport := &http3.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	t.Cleanup(func() { _, _, _ = transport.Close(), server.Close(), conn.Close() })
	return &http.Client{Transport: transport}, "https://" + conn.LocalAddr().String()
}

// begin reads a response's first piece, and returns the rest.
func begin(t *testing.T, client *http.Client, address string) io.Reader {
	res, err := client.Get(address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = res.Body.Close() })
	body := bufio.NewReader(res.Body)
	_, err = body.ReadString('\n')
	require.NoError(t, err)
	return body
}

func TestChunkedUpstreamIsAskedOnce(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve protocol) {
		arrived := make(chan bool)
		site, renders := proxied(t, func(w http.ResponseWriter, r *http.Request, _ int64) {
			select {
			case <-arrived:
				_, _ = io.WriteString(w, piece)
			case <-r.Context().Done():
			}
		})
		client, address := serve(t, site)
		first := begin(t, client, address)
		close(arrived)
		rest, err := io.ReadAll(first)
		require.NoError(t, err)
		assert.True(t, string(rest) == piece)
		for range 4 {
			body, header := fetch(t, client, address)
			assert.True(t, body == piece+piece)
			assert.Contains(t, header.Get("Cache-Status"), "hit")
		}
		assert.EqualValues(t, 1, renders.Load())
	})
}

func TestEndlessUpstreamReachesEveryVisitor(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve protocol) {
		site, renders := proxied(t, func(_ http.ResponseWriter, r *http.Request, _ int64) { <-r.Context().Done() })
		client, address := serve(t, site)
		for range 3 {
			begin(t, client, address)
		}
		assert.EqualValues(t, 3, renders.Load())
	})
}

func TestUpstreamThatBreaksOffIsNotStored(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, serve protocol) {
		site, _ := proxied(t, func(w http.ResponseWriter, _ *http.Request, n int64) {
			if n == 1 {
				panic(http.ErrAbortHandler)
			}
			_, _ = io.WriteString(w, piece)
		})
		client, address := serve(t, site)
		if res, err := client.Get(address); err == nil {
			_, _ = io.Copy(io.Discard, res.Body)
			_ = res.Body.Close()
		}
		body, _ := fetch(t, client, address)
		assert.Len(t, body, 2*len(piece))
	})
}
