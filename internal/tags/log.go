package tags

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"weak"
)

const (
	chunkLen = 512
	// Retained is how many of the latest invalidations a Log can answer for.
	Retained = 128 * chunkLen
)

// A Log records invalidations, 8 bytes for each tag. It is a chain of chunks that points forward. Only
// Cursors hold the older chunks, so those are collected when no operation needs them. And the chain is
// cut after Retained tags, so an operation that hangs holds on to one chunk.
//
// It is safe for concurrent use, after Init.
type Log struct {
	seed maphash.Seed
	end  atomic.Uint64         // the number of tags so far; written under mu, after the tags
	last atomic.Pointer[chunk] // written under mu, before end

	mu    sync.Mutex
	older []weak.Pointer[chunk] // oldest first; guarded by mu
}

type chunk struct {
	first  uint64   // the position of hashes[0]
	hashes []uint64 // those before Log.end never change
	next   atomic.Pointer[chunk]
}

func (c *chunk) end() uint64 { return c.first + uint64(len(c.hashes)) }

// Init makes the log empty.
func (l *Log) Init() {
	l.seed = maphash.MakeSeed()
	l.last.Store(new(chunk))
}

// End returns the position of the next invalidation.
func (l *Log) End() uint64 { return l.end.Load() }

// Hash returns what the log keeps of a tag. Two tags with one hash would cost a needless reload.
func (l *Log) Hash(name string) uint64 { return maphash.String(l.seed, name) }

// Append records that the tags are being invalidated.
func (l *Log) Append(names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range names {
		last, end := l.last.Load(), l.end.Load()
		if end == last.end() {
			last = l.extend(last)
		}
		last.hashes[end-last.first] = l.Hash(name)
		l.end.Store(end + 1)
	}
}

func (l *Log) extend(last *chunk) *chunk {
	next := &chunk{first: last.end(), hashes: make([]uint64, chunkLen)}
	last.next.Store(next)
	l.last.Store(next)
	l.older = append(l.older, weak.Make(last))
	if len(l.older) > Retained/chunkLen {
		if oldest := l.older[0].Value(); oldest != nil {
			oldest.next.Store(nil)
		}
		l.older = slices.Delete(l.older, 0, 1)
	}
	return next
}

// A Cursor is one reader's position in a log.
type Cursor struct {
	chunk    *chunk
	position uint64
}

// Cursor returns a cursor at the end of the log.
func (l *Log) Cursor() Cursor {
	for {
		last := l.last.Load()
		if end := l.end.Load(); end <= last.end() {
			return Cursor{last, end}
		}
	}
}

// Position returns how many tags were logged before the cursor.
func (c *Cursor) Position() uint64 { return c.position }

// Read passes the hashes after the cursor to match, and reports whether the cursor got to the end of
// the log. If not, it stays at the first hash that matched, or at the first that the log no longer has.
func (l *Log) Read(c *Cursor, match func(hash uint64) bool) (reachedEnd bool) {
	for end := l.End(); c.position < end; c.position++ {
		if c.position == c.chunk.end() {
			next := c.chunk.next.Load()
			if next == nil {
				return false
			}
			c.chunk = next
		}
		if match(c.chunk.hashes[c.position-c.chunk.first]) {
			return false
		}
	}
	return true
}
