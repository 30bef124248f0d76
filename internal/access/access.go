// Package access gives package fleet what it needs of a defter.Cache: its methods without their type
// parameters, and a few that users have no need of.
package access

import (
	"time"

	"github.com/defter/defter/internal/erased"
)

// Of takes a *defter.Cache of any types. Package defter sets it. The results for one cache are equal.
var Of func(cache any) Cache

// A Cache is a defter.Cache.
type Cache interface {
	Types() (keys, values *erased.Type)
	Len() int
	Delete(key erased.Ptr)
	InvalidateTag(tags []string)
	Clear()

	// Held describes the key's entry, if it is live, may still be served stale, or is a "not found".
	Held(key erased.Ptr) (Held, bool)
	// Retime moves the deadline of an entry that is live and still as it was held. It supersedes nothing.
	Retime(key erased.Ptr, held Held, deadline time.Time) (Held, bool)
	// ExpireAll supersedes the loads, forgets the negative entries, and expires each value, so that only
	// StaleIfError can still serve it. It calls proceed before each value, and stops if that is false.
	ExpireAll(proceed func() bool)
}

// Held is what a cache keeps of an entry beside its value. A "not found" has only Live and Tags.
type Held struct {
	Deadline int64     // by the cache's own clock
	Expires  time.Time // the same
	NotAfter time.Time
	Weight   int64
	Live     bool
	Pinned   bool
	Tags     []string
}
