package table

import (
	"encoding/binary"
	"sync/atomic"
)

// To compare a string key is to follow its pointer: a cache miss that cannot start until the one for the
// record has ended. So a segment keeps the bytes of its short keys in an array beside the records, where the
// two misses overlap. The record then has only the key's length, and the caller's string is not kept.

const (
	maxWidth     = 6 // words
	maxTextBytes = 8 * maxWidth
)

// texts has a row of words for each place. The first holds the key's last eight bytes, or all of a shorter
// key. The others hold its bytes from the start, for as far as is needed.
//
// Every key that fits in a row is kept there, so its length says where to look for it.
type texts struct {
	maxLength int // of a key that fits; 0 if there are no rows
	words     []uint64
}

func newTexts(places, width int) texts {
	return texts{8 * width, make([]uint64, textWords(places, width))}
}

// textWords lets the last row be as wide as any, which spares each word a check of its index.
func textWords(places, width int) int {
	if width == 0 {
		return 0
	}
	return (places-1)*width + maxWidth
}

// width returns the words of a row.
func (x *texts) width() int { return int(uint(x.maxLength) / 8) }

// fits is false of the empty key, which needs no row.
func (x *texts) fits(key string) bool { return uint(len(key)-1) < uint(x.maxLength) }

// row returns the row of the place, and the start of the next if it is narrow.
func (x *texts) row(place uint32) *[maxWidth]uint64 {
	at := int(place) * x.width()
	return (*[maxWidth]uint64)(x.words[at : at+maxWidth])
}

// firstWord compiles to one load. Package binary would cost a hit a dozen instructions more.
func firstWord(s string) uint64 {
	_ = s[7]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

func shortWord(s string) (word uint64) {
	for i := len(s) - 1; i >= 0; i-- {
		word = word<<8 | uint64(s[i])
	}
	return word
}

// has needs a key that fits, and is as long as that in the place. It is for readers too, so the row may be
// free or change meanwhile.
func (x *texts) has(place uint32, key string) bool {
	row := x.row(place)
	differs := atomic.LoadUint64(&row[0])
	if len(key) < 8 {
		return differs == shortWord(key)
	}
	differs ^= firstWord(key[len(key)-8:])
	if len(key) > 8 { // a loop would take twice the instructions
		differs |= atomic.LoadUint64(&row[1]) ^ firstWord(key[0:8])
	}
	if len(key) > 16 {
		differs |= atomic.LoadUint64(&row[2]) ^ firstWord(key[8:16])
	}
	if len(key) > 24 {
		differs |= atomic.LoadUint64(&row[3]) ^ firstWord(key[16:24])
	}
	if len(key) > 32 {
		differs |= atomic.LoadUint64(&row[4]) ^ firstWord(key[24:32])
	}
	if len(key) > 40 {
		differs |= atomic.LoadUint64(&row[5]) ^ firstWord(key[32:40])
	}
	return differs == 0
}

// store needs a key that fits.
func (x *texts) store(place uint32, key string) {
	row := x.row(place)
	if len(key) < 8 {
		atomic.StoreUint64(&row[0], shortWord(key))
		return
	}
	atomic.StoreUint64(&row[0], firstWord(key[len(key)-8:]))
	for i := 1; len(key) > 8; i, key = i+1, key[8:] {
		if row[i] != firstWord(key) { // keys often begin alike, and an atomic store is dear
			atomic.StoreUint64(&row[i], firstWord(key))
		}
	}
}

// read returns the key of the length that is in the place, as a part of the buffer.
func (x *texts) read(place uint32, length int, buffer *[maxTextBytes]byte) []byte {
	row := x.row(place)
	for i := 1; 8*i < length; i++ {
		binary.LittleEndian.PutUint64(buffer[8*(i-1):], row[i])
	}
	binary.LittleEndian.PutUint64(buffer[max(0, length-8):], row[0])
	return buffer[:length]
}

// standIn returns what a record has in place of a key that is kept as a text: any string as long.
func standIn(key string) string {
	const eight = "........"
	return (eight + eight + eight + eight + eight + eight)[:len(key)]
}

// A census counts keys by the words that they take. The last count is of those that fit no row.
type census [maxWidth + 2]int

func (c *census) add(length int) { c[min((length+7)/8, maxWidth+1)]++ }

// bestWidth weighs the words of every row against the heap that the keys which fit would give up. Each of
// those counts for a few words more, for its speed.
func (c *census) bestWidth() (best int) {
	const speedWords = 3
	keys := 0
	for _, n := range c {
		keys += n
	}
	saved, bestGain := 0, 0
	for width := 1; width <= maxWidth; width++ {
		saved += c[width] * (width + speedWords)
		if gain := saved - keys*width; gain > bestGain {
			best, bestGain = width, gain
		}
	}
	return best
}
