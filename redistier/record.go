package redistier

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/cespare/xxhash/v2"
)

// A record is an entry as Redis holds it. Every later release must read format version 1:
//
//	"dF"  version  flags  id[16]  guard[16]  type[8]  grace  count  (length tag token[16])*  value  crc[4]
//
// grace (in milliseconds), count and length are uvarints. type and crc, the CRC-32C of all before it,
// are big-endian. There is no deadline: Redis's own expiry is the one clock that all instances share.
type record struct {
	absent, pinned bool

	id       [tokenSize]byte // of the write that stored it
	guard    [tokenSize]byte // its bucket's token at the time
	typeHash uint64          // of the name of the value's type
	grace    time.Duration   // how long Redis keeps it past its deadline
	tags     []string
	tokens   []string // one for each tag
	value    []byte
}

const (
	recordMagic   = "dF"
	recordVersion = 1

	flagAbsent = 1 << 0
	flagPinned = 1 << 1

	tokenSize = 16
	idAt      = 4
	headSize  = idAt + tokenSize // enough of a record to tell it from any other
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errCorrupt = errors.New("it is not a whole record")
)

// recordID names a write. It begins with the whole life that the record is stored with, in milliseconds.
func recordID(token string, life time.Duration) (id [tokenSize]byte) {
	binary.BigEndian.PutUint64(id[:], uint64(millis(life)))
	binary.BigEndian.PutUint64(id[8:], xxhash.Sum64String(token))
	return id
}

// wholeLifeOf returns the life in a record's id. The ids of earlier releases are text, and have none.
func wholeLifeOf(data string) (ms int64, ok bool) {
	if len(data) < headSize || data[idAt] != 0 {
		return 0, false
	}
	return int64(binary.BigEndian.Uint64([]byte(data[idAt : idAt+8]))), true
}

func (r *record) encode() []byte {
	var flags byte
	if r.absent {
		flags |= flagAbsent
	}
	if r.pinned {
		flags |= flagPinned
	}
	b := append(make([]byte, 0, r.maxSize()), recordMagic...)
	b = append(b, recordVersion, flags)
	b = append(append(b, r.id[:]...), r.guard[:]...)
	b = binary.BigEndian.AppendUint64(b, r.typeHash)
	b = binary.AppendUvarint(b, uint64(r.grace.Milliseconds()))
	b = binary.AppendUvarint(b, uint64(len(r.tags)))
	for i, tag := range r.tags {
		b = append(appendString(b, tag), r.tokens[i]...)
	}
	b = append(b, r.value...)
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// maxSize bounds the encoded size, and needs no token yet.
func (r *record) maxSize() int {
	const fixed = headSize + tokenSize + 8 + 2*binary.MaxVarintLen32 + 1 + crc32.Size
	size := fixed + len(r.value)
	for _, tag := range r.tags {
		size += binary.MaxVarintLen16 + len(tag) + tokenSize
	}
	return size
}

// decodeRecord returns a record whose value points into data.
func decodeRecord(data []byte) (record, error) {
	if len(data) < headSize+crc32.Size || string(data[:2]) != recordMagic {
		return record{}, errCorrupt
	}
	if version := data[2]; version != recordVersion {
		return record{}, fmt.Errorf("its format version is %d, not %d", version, recordVersion)
	}
	flags, end := data[3], len(data)-crc32.Size
	if crc32.Checksum(data[:end], castagnoli) != binary.BigEndian.Uint32(data[end:]) {
		return record{}, errCorrupt
	}

	in := reader{rest: data[idAt:end]}
	r := record{absent: flags&flagAbsent != 0, pinned: flags&flagPinned != 0}
	if fixed := in.take(2*tokenSize + 8); !in.short {
		r.id, r.guard = [tokenSize]byte(fixed), [tokenSize]byte(fixed[tokenSize:])
		r.typeHash = binary.BigEndian.Uint64(fixed[2*tokenSize:])
	}
	grace := in.uvarint()
	for n := in.uvarint(); n > 0 && !in.short; n-- {
		r.tags = append(r.tags, in.string())
		r.tokens = append(r.tokens, string(in.take(tokenSize)))
	}
	if in.short || flags&^(flagAbsent|flagPinned) != 0 || grace > math.MaxInt64/uint64(time.Millisecond) {
		return record{}, errCorrupt
	}
	r.grace, r.value = time.Duration(grace)*time.Millisecond, in.rest
	return r, nil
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
