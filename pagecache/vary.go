package pagecache

import (
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/defter/defter"
)

const (
	maxVariants = 32 // the slots of one resource; a page that does not vary is in slot 0
	indexSlot   = -1
	rangeSlot   = -2 // see range.go
)

// notInNames are the delimiters of RFC 9110, 5.6.2, and white space.
const notInNames = "\"(),/:;<=>?@[\\]{} \t"

// A selector is a request field that Vary names, as it was when a page was rendered.
type selector struct {
	name   string
	values []string
}

// selectorsOf reads the Vary of a response. It fails for "*", which no request matches, and for a
// mistyped name, which every request would.
func selectorsOf(response, request http.Header) (selectors []selector, ok bool) {
	for name := range members(response["Vary"], ",") {
		if name == "*" || strings.ContainsAny(name, notInNames) {
			return nil, false
		}
		name = http.CanonicalHeaderKey(name)
		selectors = append(selectors, selector{name, cloneStrings(request[name])})
	}
	return selectors, true
}

// mergeSelectors returns a, and those of b that name other fields.
func mergeSelectors(a, b []selector) []selector {
	for _, s := range b {
		if !slices.ContainsFunc(a, func(known selector) bool { return known.name == s.name }) {
			a = append(a, s)
		}
	}
	return a
}

// matches reports whether p is the variant for a request with these fields.
func (p *page) matches(request http.Header) bool {
	for _, s := range p.selectors {
		if !slices.Equal(request[s.name], s.values) {
			return false
		}
	}
	return true
}

// keepVary adds to h's Vary the fields that p was chosen by.
func (p *page) keepVary(h http.Header) {
	for _, s := range p.selectors {
		named := slices.Collect(members(h["Vary"], ","))
		if !slices.ContainsFunc(named, func(name string) bool { return strings.EqualFold(name, s.name) }) {
			h.Add("Vary", s.name)
		}
	}
}

// An index assigns slots to the variants of one resource. It is only a hint: every page is matched
// against the request before use, so a collision or a lost index costs a render and nothing else.
type index struct {
	names []string // every field that the resource was seen to vary by

	mu       sync.Mutex          `defter:"-"` // weighing reads nothing that it guards
	variants [maxVariants]uint64 // guarded by mu; each slot's hash, or 0 while it is free
	victim   int                 // guarded by mu; the slot to reuse next
}

var variantSeed = maphash.MakeSeed()

func (x *index) hash(request http.Header) uint64 {
	var h maphash.Hash
	h.SetSeed(variantSeed)
	for _, name := range x.names {
		for _, value := range request[name] {
			_, _ = h.WriteString(value)
			_ = h.WriteByte('\r')
		}
		_ = h.WriteByte('\n')
	}
	return h.Sum64() | 1
}

// slot finds a request's slot. With assign, a new variant gets a free one, or else each in turn.
func (x *index) slot(request http.Header, assign bool) (slot int8, ok bool) {
	variant := x.hash(request)
	x.mu.Lock()
	defer x.mu.Unlock()
	i := slices.Index(x.variants[:], variant)
	if i < 0 && assign {
		if i = slices.Index(x.variants[:], 0); i < 0 {
			i, x.victim = x.victim, (x.victim+1)%maxVariants
		}
		x.variants[i] = variant
	}
	return int8(i), i >= 0
}

// learnVary makes the index cover, and outlive, a page that is about to be stored under k.
func (c *Cache) learnVary(k key, p *page, request http.Header) {
	if len(p.selectors) == 0 {
		return
	}
	indexKey := key{k.resource, indexSlot}
	old, found := c.pages.Peek(indexKey)
	var known []string
	if found {
		known = old.Value.index.names
	}
	names := slices.Clone(known)
	for _, s := range p.selectors {
		if !slices.Contains(names, s.name) {
			names = append(names, s.name)
		}
	}
	keep := p.keepFor()
	if len(names) > len(known) {
		x := &index{names: names}
		x.variants[k.slot] = x.hash(request)
		_ = c.pages.SetWith(indexKey.owned(), record{index: x}, defter.Options{TTL: keep}) // only a hint
	} else if time.Until(old.ExpiresAt) < keep {
		c.pages.Touch(indexKey, keep)
	}
}
