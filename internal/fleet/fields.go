package fleet

import (
	"encoding/binary"
	"time"
)

const timeSize = 8

// appendTime writes microseconds since 1970, rounded down.
func appendTime(b []byte, t time.Time) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(t.UnixMicro()))
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// A reader takes fields off a slice. Past the end it yields nothing, and is short from then on.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) take(n uint64) (field []byte) {
	if n > uint64(len(r.rest)) {
		r.rest, r.short = nil, true
		return nil
	}
	field, r.rest = r.rest[:n], r.rest[n:]
	return field
}

func (r *reader) uvarint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.rest, r.short = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *reader) string() string { return string(r.take(r.uvarint())) }

func (r *reader) uint64() uint64 {
	var field [8]byte
	copy(field[:], r.take(8))
	return binary.BigEndian.Uint64(field[:])
}

func (r *reader) time() time.Time { return time.UnixMicro(int64(r.uint64())) }
