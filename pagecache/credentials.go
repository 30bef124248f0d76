package pagecache

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
)

// credentialsOf returns the names of the fields that may say who sent a request, sorted and joined by commas. It
// returns false if the request must not use the cache at all.
//
// Those names are part of the key, and the page is stored only if its Vary has them all. So such a request neither gets
// nor displaces the page of a visitor without credentials.
func (c *Cache) credentialsOf(r *http.Request) (joined string, ok bool) {
	var names []string
	for name := range r.Header {
		if isCredential(name) {
			names = append(names, http.CanonicalHeaderKey(name))
		}
	}
	certified := r.TLS != nil && len(r.TLS.PeerCertificates) > 0
	switch {
	case names == nil && !certified, c.cfg.AllowCredentials != nil && c.cfg.AllowCredentials(r):
		return "", true
	case certified || hasAny(r.Header, "Authorization", "Cookie"):
		return "", false
	}
	slices.Sort(names)
	return strings.Join(names, ","), true
}

// identityWords are what gateways and API clients build the names of credentials from. A word with hyphens around it
// counts only as a whole.
var identityWords = bytes.Fields([]byte(`
	auth cookie token key secret passw cred signature hmac session -sid- jwt oidc saml assertion claim bearer dpop
	cert -dn- -cn- client-serial client-sha
	user -uid- -sub- -upn- eppn subject principal identity login mail -remote-name- -actor- caller behalf
	member customer consumer employee merchant partner client-id clientid app-id appid application-id api-id access-id
	account tenant -org- orgid organi company -team- project workspace role group scope permission`))

// innocentWords have one of those in them, but browsers and proxies send them for everyone.
var innocentWords = bytes.Fields([]byte("user-agent user-ip sec-fetch-user x-playback-session-id authority"))

func isCredential(name string) bool {
	switch name { // those of every browser, which a hit should not have to search
	case "Accept", "Accept-Encoding", "Accept-Language", "Cache-Control", "Connection", "If-Modified-Since", "If-None-Match",
		"Priority", "Referer", "Sec-Ch-Ua", "Sec-Ch-Ua-Mobile", "Sec-Ch-Ua-Platform", "Sec-Fetch-Dest", "Sec-Fetch-Mode",
		"Sec-Fetch-Site", "Sec-Fetch-User", "Upgrade-Insecure-Requests", "User-Agent",
		"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Request-Id", "Traceparent":
		return false
	}
	words := append(make([]byte, 0, 64), '-')
	for _, b := range []byte(name) {
		if b == '_' {
			b = '-'
		} else if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		words = append(words, b)
	}
	words = append(words, '-')
	for _, innocent := range innocentWords {
		if i := bytes.Index(words, innocent); i >= 0 {
			clear(words[i : i+len(innocent)])
		}
	}
	return slices.ContainsFunc(identityWords, func(word []byte) bool { return bytes.Contains(words, word) })
}

// coverCredentials reports whether the selectors name each of the credentials.
func coverCredentials(selectors []selector, credentials string) bool {
	for name := range members([]string{credentials}, ",") {
		if !slices.ContainsFunc(selectors, func(s selector) bool { return s.name == name }) {
			return false
		}
	}
	return true
}
