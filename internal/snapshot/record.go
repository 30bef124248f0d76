package snapshot

import (
	"encoding/binary"
	"math"
	"time"
)

func (r *Record) flags() uint64 {
	flag := func(bit uint64, set bool) uint64 {
		if set {
			return bit
		}
		return 0
	}
	return flag(flagPinned, r.Pinned) |
		flag(hasDeadline, !r.Deadline.IsZero()) |
		flag(hasSlide, r.Slide > 0) |
		flag(hasTags, len(r.Tags) > 0) |
		flag(hasTTL, r.TTL > 0) |
		flag(hasNotAfter, !r.NotAfter.IsZero()) |
		flag(hasCost, r.Cost > 0) |
		flag(hasReloadAt, !r.ReloadAt.IsZero()) |
		flag(flagOwnLife, r.OwnLife) |
		flag(hasRefreshAfter, r.RefreshAfter > 0) |
		flag(hasWeight, r.Weight > 0)
}

func (r *Record) appendTo(buf []byte) []byte {
	flags := r.flags()
	buf = binary.AppendUvarint(buf, flags)
	if flags&hasDeadline != 0 {
		buf = appendTime(buf, r.Deadline)
	}
	if flags&hasSlide != 0 {
		buf = binary.AppendUvarint(buf, uint64(r.Slide))
	}
	if flags&hasTags != 0 {
		buf = binary.AppendUvarint(buf, uint64(len(r.Tags)))
		for _, tag := range r.Tags {
			buf = appendBytes(buf, tag)
		}
	}
	if flags&hasTTL != 0 {
		buf = binary.AppendUvarint(buf, uint64(r.TTL))
	}
	if flags&hasNotAfter != 0 {
		buf = appendTime(buf, r.NotAfter)
	}
	if flags&hasCost != 0 {
		buf = binary.AppendUvarint(buf, uint64(r.Cost))
	}
	if flags&hasReloadAt != 0 {
		buf = appendTime(buf, r.ReloadAt)
	}
	if flags&hasRefreshAfter != 0 {
		buf = binary.AppendUvarint(buf, uint64(r.RefreshAfter))
	}
	if flags&hasWeight != 0 {
		buf = binary.AppendUvarint(buf, uint64(r.Weight))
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
	*r = Record{Pinned: flags&flagPinned != 0, OwnLife: flags&flagOwnLife != 0}
	if p.flags&flagOwnLife == 0 { // its version does not say
		r.OwnLife = flags&(hasSlide|hasTTL) != 0
	}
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
	if flags&hasReloadAt != 0 {
		r.ReloadAt = p.time()
	}
	if flags&hasRefreshAfter != 0 {
		r.RefreshAfter = p.duration()
	}
	if flags&hasWeight != 0 {
		r.Weight = int64(p.uint(math.MaxInt64))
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
