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
		buf[flags] |= hasDeadline
		buf = appendTime(buf, r.Deadline)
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
	if r.TTL > 0 {
		buf[flags] |= hasTTL
		buf = binary.AppendUvarint(buf, uint64(r.TTL))
	}
	if !r.NotAfter.IsZero() {
		buf[flags] |= hasNotAfter
		buf = appendTime(buf, r.NotAfter)
	}
	if r.Cost > 0 {
		buf[flags] |= hasCost
		buf = binary.AppendUvarint(buf, uint64(r.Cost))
	}
	return appendBytes(appendBytes(buf, r.Key), r.Value)
}

// appendTime writes two parts, since a long TTL ends past the reach of UnixNano.
func appendTime(buf []byte, t time.Time) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(buf, uint64(t.Unix())), uint64(t.Nanosecond()))
}

func appendBytes[T string | []byte](buf []byte, data T) []byte {
	return append(binary.AppendUvarint(buf, uint64(len(data))), data...)
}

// A parser takes records off a block. Once it has failed, it reads zeros.
type parser struct {
	rest   []byte
	flags  uint64 // those that a record may have
	failed bool
}

func (p *parser) record(r *Record) {
	p.head(r)
	r.Value = p.bytes()
}

// head reads all of a record but its value.
func (p *parser) head(r *Record) {
	flags := p.uint(p.flags)
	*r = Record{Pinned: flags&flagPinned != 0}
	if flags&hasDeadline != 0 {
		r.Deadline = p.time()
	}
	if flags&hasSlide != 0 {
		r.Slide = p.duration()
	}
	if flags&hasTags != 0 {
		r.Tags = make([]string, p.length())
		for i := range r.Tags {
			r.Tags[i] = string(p.bytes())
		}
	}
	if flags&hasTTL != 0 {
		r.TTL = p.duration()
	}
	if flags&hasNotAfter != 0 {
		r.NotAfter = p.time()
	}
	if flags&hasCost != 0 {
		r.Cost = p.duration()
	}
	r.Key = p.bytes()
}

func (p *parser) time() time.Time {
	return time.Unix(int64(p.uint(math.MaxUint64)), int64(p.uint(1e9-1)))
}

func (p *parser) duration() time.Duration { return time.Duration(p.uint(math.MaxInt64)) }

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
