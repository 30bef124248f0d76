package pagecache_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/pagecache"
)

func allowAll(cfg *pagecache.Config) { cfg.AllowCredentials = func(*http.Request) bool { return true } }

func TestAHeaderThatIdentifiesKeepsItsPagePrivate(t *testing.T) {
	for name := range strings.FieldsSeq(`Proxy-Authorization X-Api-Key Apikey X_api_key Ocp-Apim-Subscription-Key Private-Token
		X-Forwarded-User X-Forwarded-Email X-Forwarded-Groups X-Forwarded-Client-Cert Remote-User Remote-Name X-UserId X-Uid
		X-Auth-Request-Preferred-Username X-Goog-Iap-Jwt-Assertion X-Amzn-Oidc-Data X-Amz-Security-Token Cf-Access-Client-Id
		X-Ms-Client-Principal X-Consumer-Id X-Hasura-Role X-Scope-OrgID X-Tenant X-Session-Id Stripe-Account Ssl-Client-S-Dn
		X-Client-Secret X-Customer-Id X-Organization DPoP Signature X-Pomerium-Claim-Sub X-On-Behalf-Of Sec-Username
		X-Passwd X-Sid X-Upn Eppn Mail X-Hmac X-Actor-Id X-Caller X-Team-Id X-Company-Id X-Project-Id X-Employee-Id X-Merchant-Id
		X-Partner-Id X-Parse-Application-Id X-Api-Id X-Access-Id X-Ssl-Client-Cn X-Ssl-Client-Serial X-Ssl-Client-Sha1`) {
		t.Run(name, func(t *testing.T) {
			visits := func(s *site) (bodies string) {
				for _, fields := range [][]string{{name + ": a"}, nil, {name + ": b"}, {name + ": a"}, nil} {
					bodies += s.get("/", fields...).body
				}
				return bodies
			}
			assert.Equal(t, "12342", visits(newSite(t, numbered(forAMinute))))
			assert.Equal(t, "12312", visits(newSite(t, numbered(forAMinute, "Vary: "+name))))
			assert.Equal(t, "11111", visits(newSite(t, numbered(forAMinute), allowAll)))
		})
	}
}

func TestVaryMustNameEveryCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, slow(echo("X-Visitor", forAMinute, "Vary: X-Tenant")))
		for i, r := range s.crowd(3, "X-Tenant: a", "X-Api-Key: b") {
			assert.Equal(t, fmt.Sprint(i), r.body)
		}
	})
}

func TestHeadersOfBrowsersProxiesAndTracingStillHit(t *testing.T) {
	s := newSite(t, numbered(forAMinute))
	s.get("/")
	for name := range strings.FieldsSeq(`Accept Accept-Language User-Agent Referer Dnt Priority Upgrade-Insecure-Requests Te
		Sec-Fetch-User Sec-Fetch-Storage-Access Sec-Ch-Ua-Platform Sec-Gpc Sec-Purpose X-Client-Data X-Requested-With Keep-Alive
		X-Playback-Session-Id X-Original-User-Agent From Via Forwarded X-Forwarded-For X-Forwarded-Proto X-Forwarded-Host
		X-Forwarded-Authority X-Real-Ip X-Client-Ip True-Client-Ip Cf-Connecting-Ip Cf-Ray Cf-Visitor Cdn-Loop X-Amz-Cf-Id
		Cloudfront-Viewer-Country X-Azure-Clientip X-Arr-Ssl X-Envoy-Expected-Rq-Timeout-Ms X-Scheme X-Original-Uri X-Request-Id
		X-Request-Uuid X-Correlation-Id X-Client-Trace-Id X-Ms-Client-Request-Id X-Amzn-Trace-Id X-Cloud-Trace-Context Traceparent
		Tracestate Baggage B3 X-B3-Spanid Uber-Trace-Id Sentry-Trace X-Datadog-Origin X-Datadog-Tags Newrelic Request-Context
		X-Appengine-User-Ip X-Appengine-Country X-Ssl-Client-Verify X-Envoy-Upstream-Rq-Timeout-Ms`) {
		assert.Equal(t, "1", s.get("/", name+": a").body, name)
	}
}

func TestAClientCertificateIsACredential(t *testing.T) {
	visits := func(s *site) (bodies string) {
		for _, certificates := range []int{1, 0, 1, 0} {
			r := request(http.MethodGet, "/")
			r.TLS = &tls.ConnectionState{PeerCertificates: make([]*x509.Certificate, certificates)}
			bodies += s.do(r).body
		}
		return bodies
	}
	assert.Equal(t, "1232", visits(newSite(t, numbered(forAMinute))))
	assert.Equal(t, "1111", visits(newSite(t, numbered(forAMinute), allowAll)))
}

// serve starts a server, and returns a way to get the body of "/" from it.
func serve(t *testing.T, h http.Handler) (get func() string) {
	return getterOf(t, httptest.NewServer(h))
}

func getterOf(t *testing.T, server *httptest.Server) (get func() string) {
	t.Cleanup(server.Close)
	return func() string {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		require.NoError(t, err)
		r.Host = "example.com"
		res, err := server.Client().Do(r)
		require.NoError(t, err)
		defer func() { _ = res.Body.Close() }()
		body, err := io.ReadAll(res.Body)
		require.NoError(t, err)
		return string(body)
	}
}

func TestEachListenerHasItsOwnPages(t *testing.T) {
	s := newSite(t, numbered(forAMinute))
	staff, public := serve(t, s), serve(t, s)
	assert.Equal(t, "1212", staff()+public()+staff()+public())
	s.do(request(http.MethodPost, "/"))
	assert.Equal(t, "45", staff()+public())
}

// heldBack is the writer of middleware that sends the response once the handler has returned.
type heldBack struct {
	http.ResponseWriter
	body []byte
}

func (*heldBack) WriteHeader(int) {}

func (w *heldBack) Write(p []byte) (int, error) {
	w.body = append(w.body, p...)
	return len(p), nil
}

// ownHeader is the writer of middleware that keeps the handler's header apart until the status goes out.
type ownHeader struct {
	http.ResponseWriter
	fields map[string][]string
}

func (w ownHeader) Header() http.Header { return w.fields }

func (w ownHeader) WriteHeader(status int) {
	maps.Copy(w.ResponseWriter.Header(), w.fields)
	w.ResponseWriter.WriteHeader(status)
}

// bodyLog is the writer of a logger that keeps a copy of the body.
type bodyLog struct {
	http.ResponseWriter
	body bytes.Buffer
}

func (w *bodyLog) Write(p []byte) (int, error) {
	return io.MultiWriter(&w.body, w.ResponseWriter).Write(p)
}

// lazyStatus is the writer of middleware that sends the status with the body, as compressors do.
type lazyStatus struct {
	http.ResponseWriter
	status int
}

func (w *lazyStatus) WriteHeader(status int) { w.status = status }

func (w *lazyStatus) Write(p []byte) (int, error) {
	w.flush()
	return w.ResponseWriter.Write(p)
}

func (w *lazyStatus) flush() {
	if w.status != 0 {
		w.ResponseWriter.WriteHeader(w.status)
		w.status = 0
	}
}

func lazily(next http.Handler, w http.ResponseWriter, r *http.Request) {
	lazy := &lazyStatus{ResponseWriter: w}
	next.ServeHTTP(lazy, r)
	lazy.flush()
}

// opaque is the writer of a logger, which hides nothing but has no Unwrap.
type opaque struct{ http.ResponseWriter }

func TestNothingIsSharedWhereACookieCouldGoUnseen(t *testing.T) {
	const cookie = "Set-Cookie: csrf=a"
	for name, outer := range map[string]func(http.Handler, http.ResponseWriter, *http.Request){
		"TimeoutHandler": func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), cookie)
			http.TimeoutHandler(next, time.Hour, "").ServeHTTP(w, r)
		},
		"a recorder": func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			recorder := httptest.NewRecorder()
			next.ServeHTTP(recorder, r)
			maps.Copy(w.Header(), recorder.Header())
			addFields(w.Header(), cookie)
			write(w, recorder.Body)
		},
		"a buffer": func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			held := &heldBack{ResponseWriter: w}
			next.ServeHTTP(held, r)
			addFields(w.Header(), cookie)
			write(w, string(held.body))
		},
		"a header of its own": func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), cookie)
			next.ServeHTTP(ownHeader{w, http.Header{}}, r)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var logged bytes.Buffer
			defer log.SetOutput(log.Writer())
			log.SetOutput(&logged)
			s := newSite(t, numbered(forAMinute)).around(func(next http.Handler, w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(opaque{w}, r)
			})
			plain, hidden := serve(t, s.Handler), serve(t, s.around(outer))
			assert.Equal(t, "12 33", hidden()+hidden()+" "+plain()+plain())
			assert.Equal(t, 1, strings.Count(logged.String(), "cookie"), "the cause is logged once")
		})
	}
}

func TestALoggerThatCopiesTheBodyIsNoObstacle(t *testing.T) {
	s := newSite(t, numbered(forAMinute)).around(func(next http.Handler, w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(&bodyLog{ResponseWriter: w}, r)
	})
	get := serve(t, s)
	assert.Equal(t, "11", get()+get())
}

func TestCookiesAreSeenOverHTTP2(t *testing.T) {
	for field, want := range map[string]string{"X-Took: 1ms": "11", "Set-Cookie: csrf=a": "12"} {
		server := httptest.NewUnstartedServer(newSite(t, numbered(forAMinute)).around(lazily).around(late(field)))
		server.EnableHTTP2 = true
		server.StartTLS()
		get := getterOf(t, server)
		assert.Equal(t, want, get()+get(), field)
	}
}

func TestACookieThatIsSetWithTheBodyIsSeen(t *testing.T) {
	s := newSite(t, numbered(forAMinute, `Etag: "a"`)).around(lazily).around(late("Set-Cookie: csrf=a"))
	assert.Equal(t, http.StatusNotModified, s.get("/", `If-None-Match: "a"`).code)
	assert.Equal(t, "23", s.get("/").body+s.get("/").body)
	assert.Equal(t, http.StatusNotModified, s.get("/", `If-None-Match: "a"`).code)
	assert.Equal(t, "5", s.get("/").body)
}

func TestAFlushed304IsNoCauseForAWarning(t *testing.T) {
	var logged bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		numbered(forAMinute, `Etag: "a"`)(w, r, n)
		_ = http.NewResponseController(w).Flush()
	}).around(lazily)
	assert.Equal(t, http.StatusNotModified, s.get("/", `If-None-Match: "a"`).code)
	assert.Empty(t, logged.String())
}

func TestAVisitorWhoGetsNoBodyStillRefreshesThePage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, numbered(refreshable, `Etag: "a"`)).around(lazily)
		s.get("/")
		time.Sleep(time.Minute)
		assert.Equal(t, http.StatusNotModified, s.get("/", `If-None-Match: "a"`).code)
		synctest.Wait()
		assert.Equal(t, "2", s.get("/").body)
	})
}

func TestATimeoutHandlerInsideTheCacheIsNoObstacle(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		page := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { numbered(forAMinute)(w, r, n) })
		http.TimeoutHandler(page, time.Hour, "").ServeHTTP(w, r)
	})
	get := serve(t, s)
	assert.Equal(t, "11", get()+get())
}

func TestAVisitorWhoGetsACookieSetsOffNoRefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, showRoute).around(func(next http.Handler, w http.ResponseWriter, r *http.Request) {
			token := r.Header.Get("X-Visitor")
			if token != "" {
				w = lateWriter{w, "Set-Cookie: csrf=" + token}
			}
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), routeKey{}, token)))
		})
		s.get("/")
		time.Sleep(time.Minute)
		s.get("/", "X-Visitor: secret")
		for _, want := range []string{"1 ", "2 "} {
			synctest.Wait()
			assert.Equal(t, want, s.get("/").body)
		}
	})
}

func TestEachOriginHasItsOwnPage(t *testing.T) {
	s := newSite(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		if origin := r.Header.Get("Origin"); origin == "https://friend.test" {
			addFields(w.Header(), "Access-Control-Allow-Origin: "+origin, "Vary: Origin")
		}
		numbered(forAMinute)(w, r, n)
	})
	for range 2 {
		s.get("/")
		s.get("/", "Origin: https://stranger.test")
		assert.Equal(t, "https://friend.test", s.get("/", "Origin: https://friend.test").header.Get("Access-Control-Allow-Origin"))
	}
	assert.EqualValues(t, 3, s.renders.Load())
}
