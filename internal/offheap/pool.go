// Package offheap gets memory that the collector neither scans nor counts. Such memory must hold no
// pointers, and any use of it after Unmap crashes the process.
//
// Where the standard library cannot map memory, it comes from the Go heap instead. The collector then
// counts it, but still does not scan it.
package offheap

import "sync"

// A Pool hands out chunks of one size. It keeps those that come back until Trim, because mapping a chunk
// anew costs more than filling it. It is safe for concurrent use.
type Pool struct {
	chunkBytes int

	mu     sync.Mutex // guards the rest
	spare  [][]byte
	mapped int64 // the bytes of all chunks, spare or not
}

// NewPool returns a pool that has mapped nothing.
func NewPool(chunkBytes int) *Pool { return &Pool{chunkBytes: chunkBytes} }

// ChunkBytes returns the size of a chunk.
func (p *Pool) ChunkBytes() int { return p.chunkBytes }

// Mapped returns the bytes of all chunks, spare or not.
func (p *Pool) Mapped() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mapped
}

// Get returns a chunk with any contents, or the system's error.
func (p *Pool) Get() ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spare) > 0 {
		return p.pop(), nil
	}
	chunk, err := Map(p.chunkBytes)
	p.mapped += int64(len(chunk))
	return chunk, err
}

// Put takes back a chunk.
func (p *Pool) Put(chunk []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare = append(p.spare, chunk)
}

// Trim unmaps spare chunks until at most limit bytes are mapped, or none is spare.
func (p *Pool) Trim(limit int64) {
	for chunk := p.surplus(limit); chunk != nil; chunk = p.surplus(limit) {
		Unmap(chunk)
	}
}

func (p *Pool) surplus(limit int64) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spare) == 0 {
		p.spare = nil
		return nil
	}
	if p.mapped <= limit {
		return nil
	}
	p.mapped -= int64(p.chunkBytes)
	return p.pop()
}

func (p *Pool) pop() []byte {
	last := len(p.spare) - 1
	chunk := p.spare[last]
	p.spare[last] = nil
	p.spare = p.spare[:last]
	return chunk
}
