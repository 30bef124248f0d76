// Package pagecache is net/http middleware that renders a page once for all its visitors.
//
// It is a shared cache as RFC 9111 and RFC 5861 describe one: the handler's Cache-Control decides
// what is kept and for how long. It reports what it did in the Cache-Status field of RFC 9211.
//
// By default a request with credentials, such as a cookie, an API key or a client certificate, shares no
// page with other visitors. A response with Set-Cookie, private or no-store goes only to the visitor it
// was rendered for. A page that depends on any other request field must name it in Vary.
package pagecache

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/flight"
	"github.com/defter/defter/internal/tags"
)

const defaultMaxBodyBytes = 1 << 20

// Config describes a Cache. Only MaxBytes is required.
type Config struct {
	// MaxBytes caps the heap that stored pages keep alive, with their keys, fields and tags.
	MaxBytes int64
	// MaxBodyBytes is the longest body that is stored. Longer ones pass through. 0 means 1 MiB.
	MaxBodyBytes int64
	// DefaultTTL is how long a response without s-maxage, max-age or Expires stays fresh.
	// With 0, such a response is not reused without asking the handler.
	DefaultTTL time.Duration
	// RenderTimeout is how long visitors wait for another's render before each runs the handler.
	// A slower render still reaches its own visitor, but is not stored. 0 means one minute.
	RenderTimeout time.Duration
	// AllowCredentials is asked about each request that has credentials: a client certificate, Cookie,
	// Authorization, or a field whose name speaks of identity, such as X-Api-Key or X-Forwarded-User. If it
	// returns true, the request uses the cache like any other, so its page may reach other visitors.
	// Otherwise the first three bypass the cache, and a page for the rest is stored only if its Vary names them.
	AllowCredentials func(*http.Request) bool
	// KeepParam reports whether the page at a path depends on the named query parameter. The cache
	// drops the others, such as those for tracking, and sorts the rest by name. The handler sees the
	// query in that form too, so nothing that is left out of the key can get into the page.
	// With nil, the query is used as it was sent.
	KeepParam func(path, name string) bool
}

// Cache holds rendered pages. It is safe for concurrent use, and needs no closing.
type Cache struct {
	cfg      Config
	pages    *defter.Cache[key, record]
	stats    stats
	warnOnce sync.Once

	group         *flight.Group
	shards        [shardCount]shard
	invalidations tags.Log
	invalidating  atomic.Int32 // the invalidations under way
}

// A record is a page, or the index of a resource's variants. It is built of types that the engine
// can measure by itself, which is why a page holds no http.Header.
type record struct {
	page  *page
	index *index
}

// New returns an empty Cache, or an error that names the field at fault.
func New(cfg Config) (*Cache, error) {
	switch {
	case cfg.MaxBytes <= 0:
		return nil, fmt.Errorf("pagecache: MaxBytes is %d, and must be positive", cfg.MaxBytes)
	case cfg.MaxBodyBytes < 0:
		return nil, fmt.Errorf("pagecache: MaxBodyBytes is %d, and must not be negative", cfg.MaxBodyBytes)
	case cfg.DefaultTTL < 0:
		return nil, fmt.Errorf("pagecache: DefaultTTL is %v, and must not be negative", cfg.DefaultTTL)
	case cfg.RenderTimeout < 0:
		return nil, fmt.Errorf("pagecache: RenderTimeout is %v, and must not be negative", cfg.RenderTimeout)
	}
	cfg.MaxBodyBytes = min(cmp.Or(cfg.MaxBodyBytes, defaultMaxBodyBytes), cfg.MaxBytes)
	cfg.DefaultTTL = min(cfg.DefaultTTL, maxDelta)
	cfg.RenderTimeout = cmp.Or(cfg.RenderTimeout, time.Minute)

	pages, err := defter.New(defter.Config[key, record]{MaxBytes: cfg.MaxBytes, DisableStats: true})
	if err != nil {
		return nil, fmt.Errorf("pagecache: %w", err)
	}
	// How many requests run at once is the server's business, so loads never queue.
	c := &Cache{cfg: cfg, pages: pages, group: flight.New(clock.New(true), shardCount, math.MaxInt, cfg.RenderTimeout)}
	c.invalidations.Init()
	return c, nil
}

// Handler puts the cache in front of next. All the handlers of one Cache share its pages, so a POST
// through one invalidates what another stored.
func (c *Cache) Handler(next http.Handler) http.Handler {
	b := &backend{Handler: next}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.Method {
		case http.MethodGet, http.MethodHead:
			c.serveRead(b, w, r)
		case http.MethodOptions, http.MethodTrace:
			c.relay(next, w, r, fwdMethod, func(int) {})
		default:
			c.serveUnsafe(next, w, r)
		}
	})
}

// Bytes returns the heap that the cache keeps alive, which never exceeds Config.MaxBytes.
func (c *Cache) Bytes() int64 { return c.pages.Stats().Bytes }

func (c *Cache) serveRead(next *backend, w http.ResponseWriter, sent *http.Request) {
	r := sent
	defer func() { setPattern(sent, r.Pattern) }()
	credentials, ok := c.credentialsOf(r)
	bypass := !ok || bypasses(r)
	if !bypass {
		r, bypass = peekBody(r) // a body is not in the key
	}
	if bypass {
		c.relay(next, w, r, fwdBypass, func(int) {})
		return
	}
	r = c.withKeptParams(r)
	res := resourceOf(r)
	res.credentials = credentials
	if outer := renderOf(r.Context()); outer != nil && outer.cache == c && outer.key.resource == res {
		next.ServeHTTP(w, r) // a route that is wrapped twice must not wait for itself
		return
	}
	v := visit{cache: c, next: next, w: w, r: r, key: key{resource: res}, asked: requestDirectives(r.Header)}
	v.serve()
}
