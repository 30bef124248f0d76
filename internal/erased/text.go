package erased

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"
)

// To compare a string key is to follow its pointer: a cache miss that cannot start until the one for the row
// has ended. So a row keeps the bytes of a short key, as a text, and lets the caller's string go.
//
// A text of up to 8 bytes is one word. A longer one is pairs of words, taken from both ends toward the middle,
// where they may overlap.

// MaxText is the length of the longest text.
const MaxText = 64

// NoText is the text length of rows that keep every key as a string.
const NoText = -1

// TextRoom returns the least text length that a RowType may have to hold a key of the length, or NoText.
func TextRoom(length int) int {
	switch {
	case length <= 8:
		return 8
	case length <= MaxText:
		return (length + 15) &^ 15
	default:
		return NoText
	}
}

// A Pair is two words of a string.
type Pair struct{ first, last uint64 }

// PairBytes is how much of a string each Pair adds.
const PairBytes = 16

// Len returns the length of a string.
func Len(s Ptr) int { return len(*(*string)(s.p)) }

// PairAt returns the i'th Pair of a string that is longer than half of one, and than those before it.
func PairAt(s Ptr, i int) Pair {
	data, n := *(*unsafe.Pointer)(s.p), len(*(*string)(s.p))
	first, last := (*[8]byte)(unsafe.Add(data, 8*i)), (*[8]byte)(unsafe.Add(data, n-8-8*i))
	return Pair{binary.LittleEndian.Uint64(first[:]), binary.LittleEndian.Uint64(last[:])}
}

// ShortPair returns a string of up to 8 bytes, with zeros after it, as both words.
func ShortPair(s Ptr) Pair {
	var word uint64
	b := unsafe.Slice(*(**byte)(s.p), Len(s))
	if n := uint(len(b)); n >= 4 {
		word = uint64(binary.LittleEndian.Uint32(b)) | uint64(binary.LittleEndian.Uint32(b[n-4:]))<<(8*(n-4)%64)
	} else if n > 0 {
		word = uint64(b[0]) | uint64(b[n/2])<<(8*(n/2)%64) | uint64(b[n-1])<<(8*(n-1)%64)
	}
	return Pair{word, word}
}

// A Text is the start of a row's key that is a string. The string's length, or the text, follows in words of 8 bytes.
// The exported methods are for readers too, so the row may be free or change meanwhile.
type Text struct {
	// The string's bytes. For a text it is an element of lengths, which spares the row a word for its length.
	data unsafe.Pointer
}

var lengths [MaxText + 1]byte

func (k *Text) word(i int) *uint64 { return (*uint64)(unsafe.Add(unsafe.Pointer(k), 8+8*i)) }

// textLength returns more than MaxText for the bytes of a string.
func textLength(data unsafe.Pointer) uintptr {
	return uintptr(data) - uintptr(unsafe.Pointer(&lengths))
}

// HasLen reports whether the key is a text of a length up to MaxText. If so, the row has room for its pairs.
func (k *Text) HasLen(n int) bool { return textLength(atomic.LoadPointer(&k.data)) == uintptr(n) }

// HasShort compares a text of up to 8 bytes.
func (k *Text) HasShort(p Pair) bool { return atomic.LoadUint64(k.word(0)) == p.first }

// HasPair compares the i'th Pair of a longer one.
func (k *Text) HasPair(i int, p Pair) bool {
	words := (*[2]uint64)(unsafe.Add(unsafe.Pointer(k), 8+PairBytes*i))
	return (atomic.LoadUint64(&words[0])^p.first)|(atomic.LoadUint64(&words[1])^p.last) == 0
}

// hasString needs a key that does not fit. It follows the row's pointer only if the sequence number shows that
// the length belongs to it.
func (k *Text) hasString(key string, sequence *atomic.Uint32, seen uint32) bool {
	data, n := atomic.LoadPointer(&k.data), atomic.LoadUint64(k.word(0))
	if n != uint64(len(key)) || textLength(data) <= MaxText || sequence.Load() != seen {
		return false
	}
	return unsafe.String((*byte)(data), n) == key
}

// storeWord looks first, since keys often begin alike and an atomic store is dear.
func storeWord(to *uint64, word uint64) {
	if *to != word {
		atomic.StoreUint64(to, word)
	}
}

// The methods below are for the writer, and a row that is taken.

func (k *Text) isText() bool { return textLength(k.data) <= MaxText }

func (k *Text) len() int {
	if k.isText() {
		return int(textLength(k.data))
	}
	return int(*k.word(0))
}

// view returns the key, which for a text is a part of the buffer.
func (k *Text) view(buffer *[MaxText]byte) string {
	n := k.len()
	switch {
	case !k.isText():
		return unsafe.String((*byte)(k.data), n)
	case n <= 8:
		binary.LittleEndian.PutUint64(buffer[:], *k.word(0))
	default:
		for i := 0; 8*i < n; i += 2 {
			binary.LittleEndian.PutUint64(buffer[4*i:], *k.word(i))
			binary.LittleEndian.PutUint64(buffer[n-8-4*i:], *k.word(i + 1))
		}
	}
	return View(buffer[:n])
}

// string allocates for a text.
func (k *Text) string() string {
	if !k.isText() {
		return unsafe.String((*byte)(k.data), k.len())
	}
	var buffer [MaxText]byte
	k.view(&buffer)
	return string(buffer[:k.len()])
}
