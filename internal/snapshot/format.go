// Package snapshot reads and writes the format of a saved cache.
//
// A snapshot is a header, blocks of records, and an empty block that marks the
// end. Each part closes with the xxhash of all parts so far, so a block that is
// changed, lost, repeated or moved is noticed before any record of it is handed
// out. Neither side holds more than one block.
//
// Every later release must read what this one writes. docs/snapshots.md specifies
// the bytes.
package snapshot

import (
	"errors"
	"fmt"
	"time"
)

const (
	// Version is the format that a Writer writes. A Reader reads every one from 1 to this.
	Version = 3
	// MaxBlock is the most bytes in a block, and so in a record.
	MaxBlock = 256 << 20

	// magic shows the usual ways in which a binary file is mistaken for text: its
	// first byte is not UTF-8, and it has both kinds of line ending.
	magic = "\x89defter\r\n\n"

	blockTarget  = 64 << 10 // only a single record makes a block longer
	maxUnchecked = 1 << 20  // a longer block must show that it is a single record
	lengthSize   = 4
	sumSize      = 8
	typeSize     = 1 + 8
)

// The reasons why a snapshot cannot be read or written.
var (
	ErrFormat   = errors.New("not a snapshot, or one that was converted as text")
	ErrVersion  = errors.New("unknown snapshot version")
	ErrCorrupt  = errors.New("the snapshot is corrupt")
	ErrTooLarge = fmt.Errorf("over the snapshot's limit of %d MiB", MaxBlock>>20)
)

// A Header says what the records hold.
type Header struct{ Key, Value Type }

// A Type identifies a Go type and the codec that wrote it.
type Type struct {
	Custom      bool // by the user's codec
	Fingerprint uint64
}

// A Record is one entry.
type Record struct {
	Key, Value []byte
	Deadline   time.Time     // zero: never
	Slide      time.Duration // what a hit renews the deadline to; 0: it does not
	Pinned     bool
	Tags       []string

	// Since version 2.
	TTL      time.Duration // the entry's own, which a reload starts anew; 0: the cache's
	NotAfter time.Time     // zero: none
	Cost     time.Duration // of a miss; 0: not known

	// Since version 3.
	ReloadAt     time.Time     // when a background reload is due; zero: the deadline tells
	OwnLife      bool          // its deadline or Slide is not from the cache's TTL; in older versions, it has a TTL or Slide
	RefreshAfter time.Duration // its own; 0: the cache's
	Weight       int64         // from its options; 0: none was given
}

// The flags that a record starts with.
const (
	flagPinned = 1 << iota
	hasDeadline
	hasSlide
	hasTags
	hasTTL
	hasNotAfter
	hasCost
	hasReloadAt
	flagOwnLife
	hasRefreshAfter
	hasWeight
)

// knownFlags has the flags of each version.
var knownFlags = [Version + 1]uint64{1: hasTTL - 1, 2: hasReloadAt - 1, 3: hasWeight<<1 - 1}
