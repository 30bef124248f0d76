package pagecache

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
)

// A resource is what a request asks for. Its parts stay apart, so that none can pose as another.
type resource struct {
	scheme, host string
	target       string // the escaped path and query that the client sent
	rewritten    string // what outer middleware, such as http.StripPrefix, made of them, if anything
	tls          bool   // a client can claim any scheme, but not this
}

// A key names one of a resource's pages, or its index.
type key struct {
	resource
	slot int8
}

func resourceOf(r *http.Request) resource {
	res := resource{
		scheme: cmp.Or(r.URL.Scheme, "http"),
		host:   strings.ToLower(r.Host),
		target: r.URL.RequestURI(),
		tls:    r.TLS != nil,
	}
	if res.tls {
		res.scheme = cmp.Or(r.URL.Scheme, "https")
	}
	if res.target != r.RequestURI {
		if sent := sentURL(r).RequestURI(); sent != res.target {
			res.target, res.rewritten = sent, res.target
		}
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
	for _, s := range []*string{&k.scheme, &k.host, &k.target, &k.rewritten} {
		*s = strings.Clone(*s)
	}
	return k
}
