package snapshot

import (
	"encoding/binary"
	"math"
	"time"
)

func (r *Record) appendTo(buf []byte) []byte {
	flags := len(buf)
	buf = append(buf, 0)
	if r.Pinned {
		buf[flags] |= flagPinned
	}
	if !r.Deadline.IsZero() {
		// In two parts, since a long TTL ends past the reach of UnixNano.
		buf[flags] |= hasDeadline
		buf = binary.AppendUvarint(buf, uint64(r.Deadline.Unix()))
		buf = binary.AppendUvarint(buf, uint64(r.Deadline.Nanosecond()))
	}
	if r.Slide > 0 {
		buf[flags] |= hasSlide
		buf = binary.AppendUvarint(buf, uint64(r.Slide))
	}
	if len(r.Tags) > 0 {
		buf[flags] |= hasTags
		buf = binary.AppendUvarint(buf, uint64(len(r.Tags)))
		for _, tag := range r.Tags {
			buf = appendBytes(buf, tag)
		}
	}
	return appendBytes(appendBytes(buf, r.Key), r.Value)
}

func appendBytes[T string | []byte](buf []byte, data T) []byte {
	return append(binary.AppendUvarint(buf, uint64(len(data))), data...)
}

// A parser takes records off a block. Once it has failed, it reads zeros.
type parser struct {
	rest   []byte
	failed bool
}

func (p *parser) record(r *Record) {
	p.head(r)
	r.Value = p.bytes()
}

// head reads all of a record but its value.
func (p *parser) head(r *Record) {
	flags := p.uint(knownFlags)
	*r = Record{Pinned: flags&flagPinned != 0}
	if flags&hasDeadline != 0 {
		r.Deadline = time.Unix(int64(p.uint(math.MaxUint64)), int64(p.uint(1e9-1)))
	}
	if flags&hasSlide != 0 {
		r.Slide = time.Duration(p.uint(math.MaxInt64))
	}
	if flags&hasTags != 0 {
		r.Tags = make([]string, p.length())
		for i := range r.Tags {
			r.Tags[i] = string(p.bytes())
		}
	}
	r.Key = p.bytes()
}

func (p *parser) uint(limit uint64) uint64 {
	n, size := binary.Uvarint(p.rest)
	if size <= 0 || n > limit {
		*p = parser{failed: true}
		return 0
	}
	p.rest = p.rest[size:]
	return n
}

// length reads a count of things that take at least a byte each.
func (p *parser) length() int {
	n := p.uint(MaxBlock)
	if n > uint64(len(p.rest)) {
		*p = parser{failed: true}
		return 0
	}
	return int(n)
}

func (p *parser) bytes() []byte {
	n := p.length()
	data := p.rest[:n:n]
	p.rest = p.rest[n:]
	return data
}
