package fleet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/cespare/xxhash/v2"
)

// A Record is an entry as the server holds it. Every later release must read every format version:
//
//	"dF" 1 flags id[16] guard[16] type[8]      grace                    count (length tag token[16])* value crc[4]
//	"dF" 2 flags id[16] guard[16] length shape grace expires [notAfter] count (length tag token[16])* value crc[4]
//	"dF" 3 as 2, with refreshAfter and weight before the count
//
// docs/fleet-protocol.md specifies the fields.
type Record struct {
	Version        byte // that it was read in
	Absent, Pinned bool

	ID           [TokenSize]byte // of the write that stored it
	Guard        [TokenSize]byte // its guard at the time
	Shape        []byte
	typeHash     uint64        // what version 1 has in place of a shape
	Grace        time.Duration // how long the server keeps it past its deadline
	Expires      time.Time     // the end of that, by the writer's clock; for servers that cannot tell
	NotAfter     time.Time
	RefreshAfter time.Duration
	Weight       int64
	Tags         []string
	Tokens       []string // one for each tag
	Value        []byte
}

const (
	recordMagic   = "dF"
	recordVersion = 3

	flagAbsent   = 1 << 0
	flagPinned   = 1 << 1
	flagNotAfter = 1 << 2 // since version 2

	// TokenSize is the length of every token.
	TokenSize = 16
	idAt      = 4
	headSize  = idAt + TokenSize

	// This in an id says that the life is the entry's own TTL. A flag would hide the record from earlier releases.
	ownTTLMark, ownTTLAt = "ttl", 8
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errCorrupt = errors.New("it is not a whole record")
)

// recordID names a write. It begins with the whole life that the record is stored with, in milliseconds.
func recordID(token string, life time.Duration) (id [TokenSize]byte) {
	binary.BigEndian.PutUint64(id[:], uint64(Millis(life)))
	binary.BigEndian.PutUint64(id[8:], xxhash.Sum64String(token))
	return id
}

// Head returns enough of a record to tell it from any other.
func Head[T string | []byte](data T) string { return string(data[:min(len(data), headSize)]) }

// WholeLifeOf returns the life in a record's id. The ids of earlier releases are text, and have none.
func WholeLifeOf(data string) (ms int64, ok bool) {
	if len(data) < headSize || data[idAt] != 0 {
		return 0, false
	}
	return int64(binary.BigEndian.Uint64([]byte(data[idAt : idAt+8]))), true
}

func (r *Record) hasOwnTTL() bool { return string(r.ID[ownTTLAt:][:len(ownTTLMark)]) == ownTTLMark }

// Encode writes version 2, which more releases read, unless the record needs version 3.
func (r *Record) Encode() []byte {
	var flags byte
	if r.Absent {
		flags |= flagAbsent
	}
	if r.Pinned {
		flags |= flagPinned
	}
	if !r.NotAfter.IsZero() {
		flags |= flagNotAfter
	}
	b := append(make([]byte, 0, r.maxSize()), recordMagic...)
	version := byte(2)
	if r.RefreshAfter != 0 || r.Weight != 0 {
		version = 3
	}
	b = append(b, version, flags)
	b = append(append(b, r.ID[:]...), r.Guard[:]...)
	b = appendString(b, string(r.Shape))
	b = binary.AppendUvarint(b, uint64(r.Grace.Milliseconds()))
	b = appendTime(b, r.Expires)
	if !r.NotAfter.IsZero() {
		b = appendTime(b, r.NotAfter)
	}
	if version == 3 {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(r.RefreshAfter)), uint64(r.Weight))
	}
	b = binary.AppendUvarint(b, uint64(len(r.Tags)))
	for i, tag := range r.Tags {
		b = append(appendString(b, tag), r.Tokens[i]...)
	}
	b = append(b, r.Value...)
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// maxSize bounds the encoded size, and needs no token yet.
func (r *Record) maxSize() int {
	const fixed = headSize + TokenSize + 1 + 2*binary.MaxVarintLen32 + 1 + 2*timeSize + crc32.Size
	size := fixed + len(r.Shape) + len(r.Value)
	if r.RefreshAfter != 0 || r.Weight != 0 {
		size += 2 * binary.MaxVarintLen64
	}
	for _, tag := range r.Tags {
		size += binary.MaxVarintLen16 + len(tag) + TokenSize
	}
	return size
}

// DecodeRecord returns a record whose shape and value point into data.
func DecodeRecord(data []byte) (Record, error) {
	if len(data) < headSize+crc32.Size || string(data[:2]) != recordMagic {
		return Record{}, errCorrupt
	}
	version, flags, end := data[2], data[3], len(data)-crc32.Size
	if version < 1 || version > recordVersion {
		return Record{}, fmt.Errorf("its format version is %d, and this release reads 1 to %d", version, recordVersion)
	}
	if crc32.Checksum(data[:end], castagnoli) != binary.BigEndian.Uint32(data[end:]) {
		return Record{}, errCorrupt
	}

	in := reader{rest: data[idAt:end]}
	r := Record{Version: version, Absent: flags&flagAbsent != 0, Pinned: flags&flagPinned != 0}
	copy(r.ID[:], in.take(TokenSize))
	copy(r.Guard[:], in.take(TokenSize))
	var grace uint64
	known := byte(flagAbsent | flagPinned)
	if version == 1 {
		r.typeHash = in.uint64()
		grace = in.uvarint()
	} else {
		known |= flagNotAfter
		r.Shape = in.take(in.uvarint())
		grace = in.uvarint()
		r.Expires = in.time()
	}
	if flags&flagNotAfter != 0 {
		r.NotAfter = in.time()
	}
	if version == 3 {
		r.RefreshAfter, r.Weight = time.Duration(in.uvarint()), int64(in.uvarint())
	}
	for n := in.uvarint(); n > 0 && !in.short; n-- {
		r.Tags = append(r.Tags, in.string())
		r.Tokens = append(r.Tokens, string(in.take(TokenSize)))
	}
	if in.short || flags&^known != 0 || r.RefreshAfter < 0 || r.Weight < 0 || grace > math.MaxInt64/uint64(time.Millisecond) {
		return Record{}, errCorrupt
	}
	r.Grace, r.Value = time.Duration(grace)*time.Millisecond, in.rest
	return r, nil
}
