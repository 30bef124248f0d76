package pagecache

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
)

// The engine's tags begin with their kind, so that a handler's tag cannot pose as a URL.
const (
	handlerTagPrefix = "#"
	urlTagPrefix     = "@"
)

// Tag labels the page that is being rendered, for [Cache.InvalidateTag]. The context is the request's,
// a *gin.Context, or one derived from either. Call it from any goroutine, before the handler returns.
// Tags never reach the client. Where the response will not be stored, Tag does nothing.
func Tag(ctx context.Context, tags ...string) {
	if rn := renderOf(requestContext(ctx)); rn != nil {
		rn.tags.add(handlerTags(tags))
	}
}

// InvalidateTag drops every page that carries one of the tags. A render under way that ends up
// with one is not stored, and reaches no visitor who arrives after InvalidateTag has returned.
func (c *Cache) InvalidateTag(tags ...string) { c.invalidate(handlerTags(tags)...) }

// Clear drops every page, as InvalidateTag drops some.
func (c *Cache) Clear() {
	c.invalidating.Add(1)
	defer c.invalidating.Add(-1)
	c.eachShard(func(s *shard) { s.flights.SupersedeAll() })
	c.pages.Clear()
}

func (c *Cache) invalidate(tags ...string) {
	c.invalidating.Add(1)
	defer c.invalidating.Add(-1)
	c.invalidations.Append(tags)
	c.eachShard(func(*shard) {}) // waits for the loads that read the log before that, and have yet to store
	c.pages.InvalidateTag(tags...)
}

// drop removes one page, and keeps a render under way from renewing it.
func (c *Cache) drop(k key) {
	c.invalidating.Add(1)
	defer c.invalidating.Add(-1)
	c.supersede(k.resource)
	c.pages.Delete(k)
}

// eachShard calls visit under the lock of each shard in turn.
func (c *Cache) eachShard(visit func(*shard)) {
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		visit(s)
		s.mu.Unlock()
	}
}

func handlerTags(tags []string) []string {
	prefixed := make([]string, len(tags))
	for i, tag := range tags {
		prefixed[i] = handlerTagPrefix + tag
	}
	return prefixed
}

// urlTag is the tag of all the pages at u. It is coarser than their keys, since to drop too much is
// harmless: it covers both schemes, and every way to escape the path.
func urlTag(u *url.URL) string {
	return urlTagPrefix + hostOf(u) + "/" + strings.TrimPrefix(u.Path, "/") + "?" + u.RawQuery
}

func hostOf(u *url.URL) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(u.Host), ":80"), ":443")
}

// serveUnsafe relays a request that may change something, and drops what it names (RFC 9111, 4.4).
func (c *Cache) serveUnsafe(next http.Handler, w http.ResponseWriter, r *http.Request) {
	keyed := c.withKeptParams(r)
	target, refused := sentURL(keyed), false
	tags, resources := []string{urlTag(target)}, []resource{resourceOf(keyed)}
	drop := func() {
		if refused {
			return
		}
		c.invalidate(tags...)
		// The tags are enough to be correct. This spares the next visitor the wait for an outdated render.
		for _, res := range resources {
			c.supersede(res)
		}
	}
	// Once before the client can learn of the change, and once more at the end, since the handler
	// may make the change after it has answered, or panic halfway.
	defer drop()
	c.relay(next, w, r, fwdMethod, func(status int) {
		refused = status >= http.StatusBadRequest
		h := canonical(w.Header())
		for _, ref := range slices.Concat(h["Location"], h["Content-Location"]) {
			if u, err := target.Parse(ref); err == nil && hostOf(u) == hostOf(target) {
				u.RawQuery = c.keptParams(u.Path, u.RawQuery)
				res := resources[0]
				res.target, res.rewritten = u.RequestURI(), ""
				tags, resources = append(tags, urlTag(u)), append(resources, res)
			}
		}
		drop()
	})
}

// A tagSet gathers the tags of one render.
type tagSet struct {
	mu   sync.Mutex
	tags []string // guarded by mu
}

func (s *tagSet) add(tags []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tags = append(s.tags, tags...)
}

// union returns the tags of s and more, each once.
func (s *tagSet) union(more []string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.Concat(s.tags, more)
	slices.Sort(all)
	return slices.Clone(slices.Compact(all))
}
