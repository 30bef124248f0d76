package pagecache

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A resource is what a request asks for. Its parts stay apart, so that none can pose as another.
//
// Nothing in it is normalized, but for what Config.KeepParam asks, since a handler can tell the spellings
// apart. ServeMux has a 404 for "Host: EXAMPLE.com", which must not become the page of example.com.
type resource struct {
	scheme, host string
	target       string // as the client sent it
	rewritten    string // the path and query of the request's URL, if they differ, as after http.StripPrefix
	routedTo     string // the host of the request's URL
	listener     string // the server's address: two ports may serve two sites under one name
	origin       string // CORS middleware often says Vary only where it allows the request
	credentials  string // see credentialsOf
	tls          bool   // a client can claim any scheme, but not this
}

// A key names one of a resource's pages, or its index.
type key struct {
	resource
	slot int8
}

func resourceOf(r *http.Request) resource {
	res := resource{scheme: r.URL.Scheme, host: r.Host, target: r.RequestURI, routedTo: r.URL.Host, tls: r.TLS != nil}
	res.listener, res.origin = listenerOf(r.Context()), strings.Join(r.Header["Origin"], "\n")
	if seen := r.URL.RequestURI(); seen != res.target {
		res.rewritten = seen
	}
	return res
}

func listenerOf(ctx context.Context) string {
	if addr, ok := ctx.Value(http.LocalAddrContextKey).(net.Addr); ok {
		return addr.String()
	}
	if conn, ok := ctx.(interface{ LocalAddr() net.Addr }); ok { // as fasthttp's is
		return conn.LocalAddr().String()
	}
	return ""
}

// String is the key that observers see.
func (res resource) String() string { return res.host + cmp.Or(res.rewritten, res.target) }

// withKeptParams returns r, or a copy whose query is as Config.KeepParam has it.
func (c *Cache) withKeptParams(r *http.Request) *http.Request {
	if c.cfg.KeepParam == nil {
		return r
	}
	target, sent, hasQuery := strings.Cut(r.RequestURI, "?")
	if !hasQuery && r.URL.RawQuery == "" {
		return r
	}
	path := sentURL(r).Path
	kept := *r
	kept.URL, kept.Form = new(*r.URL), nil
	kept.URL.RawQuery, kept.URL.ForceQuery = c.keptParams(path, r.URL.RawQuery), false
	query := kept.URL.RawQuery
	if sent != r.URL.RawQuery {
		query = c.keptParams(path, sent)
	}
	kept.RequestURI = target
	if query != "" {
		kept.RequestURI += "?" + query
	}
	return &kept
}

// keptParams filters and sorts a raw query. Parameters keep their spelling, and those of one name their order.
func (c *Cache) keptParams(path, query string) string {
	if c.cfg.KeepParam == nil {
		return query
	}
	type param struct{ name, raw string }
	var params []param
	for raw := range strings.SplitSeq(query, "&") {
		escaped, _, _ := strings.Cut(raw, "=")
		name, err := url.QueryUnescape(escaped)
		if err != nil {
			name = escaped
		}
		if raw != "" && c.cfg.KeepParam(path, name) {
			params = append(params, param{name, raw})
		}
	}
	slices.SortStableFunc(params, func(a, b param) int { return cmp.Compare(a.name, b.name) })
	raws := make([]string, len(params))
	for i, p := range params {
		raws[i] = p.raw
	}
	return strings.Join(raws, "&")
}

// sentURL returns the URL that the client asked for, whatever middleware has done to r.URL since.
func sentURL(r *http.Request) *url.URL {
	u, err := url.ParseRequestURI(r.RequestURI)
	if err != nil { // the request did not come through a server
		u = new(*r.URL)
	}
	u.Host = r.Host
	return u
}

// owned returns a copy of k that does not keep a request's buffers alive.
func (k key) owned() key {
	for _, s := range []*string{&k.scheme, &k.host, &k.target, &k.rewritten, &k.routedTo, &k.origin, &k.credentials} {
		*s = strings.Clone(*s)
	}
	return k
}
