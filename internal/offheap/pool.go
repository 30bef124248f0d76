// Package offheap gets memory that the collector neither scans nor counts. Such memory must hold no
// pointers, and any use of it after Unmap crashes the process.
//
// Where the standard library cannot map memory, it comes from the Go heap instead. The collector then
// counts it, but still does not scan it.
package offheap

import (
	"cmp"
	"reflect"
	"slices"
	"sync"
)

// A Pool hands out chunks of one size. It is safe for concurrent use.
type Pool struct {
	chunkBytes int

	mu       sync.Mutex // guards the rest
	spare    [][]byte   // kept until Trim, because faulting a chunk in costs more than filling it
	blank    [][]byte   // mapped, but not resident
	resident int64      // the bytes of the chunks that are in use or spare
}

// NewPool returns a pool that has mapped nothing.
func NewPool(chunkBytes int) *Pool { return &Pool{chunkBytes: chunkBytes} }

// ChunkBytes returns the size of a chunk.
func (p *Pool) ChunkBytes() int { return p.chunkBytes }

// Resident returns the bytes of the chunks that are in use or spare.
func (p *Pool) Resident() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.resident
}

// Get returns a chunk with any contents, or the system's error.
func (p *Pool) Get() (chunk []byte, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.spare) > 0:
		return pop(&p.spare), nil
	case len(p.blank) > 0:
		chunk = pop(&p.blank)
	default:
		chunk, err = Map(p.chunkBytes)
	}
	p.resident += int64(len(chunk))
	return chunk, err
}

// Put takes back a chunk.
func (p *Pool) Put(chunk []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare = append(p.spare, chunk)
}

// Trim gives the system the memory of spare chunks, until at most limit bytes are resident or none is spare.
func (p *Pool) Trim(limit int64) {
	for more := true; more; {
		more = p.trimOne(limit)
	}
}

func (p *Pool) trimOne(limit int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spare) == 0 || p.resident <= limit {
		return false
	}
	chunk := pop(&p.spare)
	p.resident -= int64(len(chunk))
	stillMapped := discard(chunk)
	if stillMapped {
		p.blank = append(p.blank, chunk)
	}
	return true
}

// Drain unmaps every chunk that is not in use. It goes by address, since each hole in a run of chunks would
// count toward the system's limit on mappings.
func (p *Pool) Drain() {
	p.mu.Lock()
	chunks := append(p.spare, p.blank...) //nolint:gocritic // it takes over both
	p.resident -= int64(len(p.spare)) * int64(p.chunkBytes)
	p.spare, p.blank = nil, nil
	p.mu.Unlock()

	slices.SortFunc(chunks, func(a, b []byte) int { return cmp.Compare(addressOf(a), addressOf(b)) })
	for _, chunk := range chunks {
		Unmap(chunk)
	}
}

func addressOf(chunk []byte) uintptr { return reflect.ValueOf(&chunk[0]).Pointer() }

func pop(chunks *[][]byte) []byte {
	last := len(*chunks) - 1
	chunk := (*chunks)[last]
	*chunks = slices.Delete(*chunks, last, last+1)
	return chunk
}
