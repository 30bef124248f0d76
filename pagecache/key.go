package pagecache

import (
	"net/http"
	"net/url"
	"strings"
)

// A resource is what a request asks for. Its parts stay apart, so that none can pose as another.
//
// Nothing in it is normalized, since a handler can tell the spellings apart. ServeMux has a 404 for
// "Host: EXAMPLE.com", which must not become the page of example.com.
type resource struct {
	scheme, host string
	target       string // as the client sent it
	rewritten    string // the path and query of the request's URL, if they differ, as after http.StripPrefix
	routedTo     string // the host of the request's URL
	tls          bool   // a client can claim any scheme, but not this
}

// A key names one of a resource's pages, or its index.
type key struct {
	resource
	slot int8
}

func resourceOf(r *http.Request) resource {
	res := resource{scheme: r.URL.Scheme, host: r.Host, target: r.RequestURI, routedTo: r.URL.Host, tls: r.TLS != nil}
	if seen := r.URL.RequestURI(); seen != res.target {
		res.rewritten = seen
	}
	return res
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
	for _, s := range []*string{&k.scheme, &k.host, &k.target, &k.rewritten, &k.routedTo} {
		*s = strings.Clone(*s)
	}
	return k
}
