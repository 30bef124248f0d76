package defter

import (
	"fmt"
	"time"
)

// Options apply to one entry.
type Options struct {
	TTL       time.Duration // 0: Config.TTL. Forever: no deadline. Negative: not kept, even as stale
	ExpiresAt time.Time     // an exact deadline that never jitters or slides; wins over TTL
	Sliding   bool          // every hit renews the TTL
	Pinned    bool          // never evicted; it still expires, and counts toward the cap
	Tags      []string      // names by which InvalidateTag reaches the entry

	// Cost is what a miss on this entry would cost. The Adaptive policy keeps dear entries longer.
	// 0: as much as a typical entry of this cache.
	Cost time.Duration
	// NotAfter ends the entry, whatever its TTL. No slide, Touch or stale window reaches past it.
	NotAfter time.Time
	// RefreshAfter is the entry's own. 0 means Config.RefreshAfter.
	RefreshAfter time.Duration
	// Weight is the entry's weight under MaxWeight. Under MaxBytes it is the heap that the key and value point
	// to, and they are not weighed. 0 means that none is given. After Update or a plain reload it stays only
	// under MaxWeight without Size; any other cache weighs the new value.
	Weight int64
}

// An Entry is a value with what the cache knows of it.
type Entry[K comparable, V any] struct {
	Key       K
	Value     V
	ExpiresAt time.Time // zero: never
	Stale     bool      // served past its deadline, within a stale window
}

// A Cause tells OnRemove why a value left.
type Cause int

// The causes. A value that is past its deadline leaves as Expired, whatever removes it.
const (
	Deleted Cause = iota + 1 // Delete, DeleteIf, DeleteFunc, InvalidateTag, Clear, Close, a refusal, a late load
	Replaced
	Expired
	Evicted
)

func (c Cause) String() string {
	if c < Deleted || c > Evicted {
		return fmt.Sprintf("Cause(%d)", int(c))
	}
	return [...]string{"Deleted", "Replaced", "Expired", "Evicted"}[c-Deleted]
}
