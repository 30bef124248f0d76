// Package offheap gets memory that the collector neither scans nor counts. Such memory must hold no
// pointers, and any use of it after Unmap crashes the process.
//
// Where the standard library cannot map memory, it comes from the Go heap instead. The collector then
// counts it, but still does not scan it.
package offheap

import (
	"cmp"
	"os"
	"reflect"
	"slices"
	"sync"
)

const (
	hugePageBytes = 2 << 20
	// leastForHuge is what a pool must hold before it takes a huge page, all of which is resident at once.
	leastForHuge = 2 * hugePageBytes
	// poolHeadroom and an eighth of its own size is what a large pool leaves unused of a limit on the process.
	poolHeadroom = 256 << 20
)

// A Pool hands out chunks of one size, which it cuts from mappings called slabs. It is safe for concurrent use.
type Pool struct {
	chunkBytes int

	draining sync.Mutex // held by Drain, so that the last one finds every chunk

	mu       sync.Mutex         // guards the rest
	spare    [][]byte           // kept until Trim, because faulting a chunk in costs more than filling it
	blank    [][]byte           // mapped, but not resident
	pages    map[uintptr]page   // by address; those that have had a blank chunk, where a page holds several
	uncut    []byte             // the rest of the latest slab
	slabs    map[uintptr][]byte // by address
	resident int64              // the bytes of the chunks that are in use or spare
	limit    int64              // no chunk is spare while more than this is resident
}

// A page is of the system's smallest size, which on some is larger than a chunk.
type page struct {
	blanks int
	first  []byte // its first chunk, once that has been blank
}

// NewPool returns a pool that has mapped nothing. The size of a chunk is a power of two. The limit binds only
// what the pool keeps for itself.
func NewPool(chunkBytes int, limit int64) *Pool {
	return &Pool{chunkBytes: chunkBytes, limit: limit, slabs: map[uintptr][]byte{}, pages: map[uintptr]page{}}
}

// ChunkBytes returns the size of a chunk.
func (p *Pool) ChunkBytes() int { return p.chunkBytes }

// Resident returns the bytes of the chunks that are in use or spare.
func (p *Pool) Resident() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.resident
}

// A RefusedError means that the system has refused a pool more memory.
type RefusedError struct {
	Held int64 // the bytes of the pool's chunks, all of which were in use
	Err  error // the system's
}

func (e *RefusedError) Error() string { return "the system refused memory: " + e.Err.Error() }
func (e *RefusedError) Unwrap() error { return e.Err }

// Get returns a chunk with any contents, or a *RefusedError.
func (p *Pool) Get() ([]byte, error) {
	chunk, err := p.get()
	if err == nil {
		return chunk, nil
	}
	p.draining.Lock() // a Drain may have had the unused chunks in hand
	defer p.draining.Unlock()
	return p.get()
}

func (p *Pool) get() ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.spare) > 0:
	case len(p.blank) > 0:
		p.addSpare(p.takeBlank())
	default:
		if err := p.cutSpares(); err != nil {
			return nil, &RefusedError{p.resident, err}
		}
	}
	return pop(&p.spare), nil
}

// addSpare, cutSpares, cut and mapSlab need p.mu.

func (p *Pool) addSpare(chunk []byte) {
	p.spare = append(p.spare, chunk)
	p.resident += int64(len(chunk))
}

// cutSpares cuts one chunk, or a huge page's worth. Most hits in a large cache miss the processor's table of
// small pages, and huge ones make them a tenth faster.
func (p *Pool) cutSpares() error {
	if len(p.uncut) == 0 {
		if err := p.mapSlab(); err != nil {
			return err
		}
	}
	chunks, toPage := 1, int(-addressOf(p.uncut)%hugePageBytes)
	atPage := toPage < p.chunkBytes && toPage+hugePageBytes <= len(p.uncut)
	if atPage && p.resident >= leastForHuge && p.resident+hugePageBytes+int64(toPage) <= p.limit {
		makeHuge(p.uncut[toPage:][:hugePageBytes])
		chunks = (toPage + hugePageBytes) / p.chunkBytes
	}
	for range chunks {
		p.addSpare(p.cut())
	}
	return nil
}

func (p *Pool) cut() []byte {
	chunk := p.uncut[:p.chunkBytes:p.chunkBytes]
	p.uncut = p.uncut[p.chunkBytes:]
	return chunk
}

// mapSlab about doubles what is mapped, so a small pool takes few addresses. It keeps to the limit, since all
// of a slab is resident in a process that locks its memory.
func (p *Pool) mapSlab() error {
	bytes := p.chunkBytes
	for bytes < maxSlabBytes && (bytes < os.Getpagesize() || int64(bytes) < p.resident && p.resident+2*int64(bytes) <= p.limit) {
		bytes *= 2
	}
	slab, err := mapLeaving(bytes, min(p.resident, poolHeadroom+p.resident/8))
	if err != nil {
		return err
	}
	p.slabs[addressOf(slab)], p.uncut = slab, slab
	return nil
}

// Put takes back a chunk.
func (p *Pool) Put(chunk []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare = append(p.spare, chunk)
}

// Cede lowers the limit by so many bytes, which may be negative, and gives back the spare chunks beyond it.
func (p *Pool) Cede(bytes int64) {
	p.mu.Lock()
	p.limit -= bytes
	limit := p.limit
	p.mu.Unlock()
	p.Trim(limit)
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
	if maxSlabBytes == 0 {
		p.unmapSlab(addressOf(chunk))
	} else {
		p.discard(chunk)
	}
	return true
}

// discard, takeBlank and unmapSlab need p.mu.

// discard makes a chunk blank. The system discards whole pages, so it is told only once all of one is blank.
func (p *Pool) discard(chunk []byte) {
	p.blank = append(p.blank, chunk)
	if p.chunkBytes >= os.Getpagesize() {
		discard(chunk)
		return
	}
	address := pageOf(chunk)
	page := p.pages[address]
	page.blanks++
	if addressOf(chunk) == address {
		page.first = chunk
	}
	p.pages[address] = page
	if page.blanks == os.Getpagesize()/p.chunkBytes {
		discard(page.first)
	}
}

func (p *Pool) takeBlank() []byte {
	chunk := pop(&p.blank)
	if page, shared := p.pages[pageOf(chunk)]; shared {
		page.blanks--
		p.pages[pageOf(chunk)] = page
	}
	return chunk
}

func (p *Pool) unmapSlab(address uintptr) {
	Unmap(p.slabs[address])
	delete(p.slabs, address)
}

// Drain gives back every chunk that is not in use, and unmaps the slabs that have no other. It goes by address,
// since each hole in a run of slabs would count toward the system's limit on mappings.
func (p *Pool) Drain() {
	p.draining.Lock()
	defer p.draining.Unlock()
	chunks := p.takeUnused()
	sortByAddress(chunks)
	for len(chunks) > 0 {
		chunks = p.drainFirst(chunks)
	}
}

func (p *Pool) takeUnused() [][]byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	chunks := append(p.spare, p.blank...) //nolint:gocritic // it takes over both
	for len(p.uncut) > 0 {
		chunks = append(chunks, p.cut())
	}
	p.resident -= int64(len(p.spare)) * int64(p.chunkBytes)
	p.spare, p.blank, p.uncut, p.pages = nil, nil, nil, map[uintptr]page{}
	return chunks
}

// drainFirst gives back the first chunk, or the slab that the first few make up.
func (p *Pool) drainFirst(chunks [][]byte) (rest [][]byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	address := addressOf(chunks[0])
	slab := p.slabs[address]
	n := len(slab) / p.chunkBytes
	if n == 0 || n > len(chunks) || addressOf(chunks[n-1]) != addressOf(slab[len(slab)-p.chunkBytes:]) {
		p.discard(chunks[0])
		return chunks[1:]
	}
	p.unmapSlab(address)
	return chunks[n:]
}

func sortByAddress(blocks [][]byte) {
	slices.SortFunc(blocks, func(a, b []byte) int { return cmp.Compare(addressOf(a), addressOf(b)) })
}

func addressOf(block []byte) uintptr { return reflect.ValueOf(&block[0]).Pointer() }

func pageOf(block []byte) uintptr { return addressOf(block) &^ uintptr(os.Getpagesize()-1) }

func pop(chunks *[][]byte) []byte {
	last := len(*chunks) - 1
	chunk := (*chunks)[last]
	*chunks = slices.Delete(*chunks, last, last+1)
	return chunk
}
