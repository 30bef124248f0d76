package table

import "github.com/defter/defter/internal/words"

// takesText reports whether the segment keeps the key as a text. It is constant false in compiled code,
// unless a K is the size of a string.
func (s *segment[K, V]) takesText(key K) bool {
	return words.Size[K]() == words.Size[string]() && s.texts.maxLength != 0 && s.texts.fits(words.ToString(key))
}

func lengthOf[K comparable](key K) int { return len(words.ToString(key)) }

// isText reports whether the key in a place that is taken is kept as a text.
func (s *segment[K, V]) isText(place uint32) bool { return s.takesText(s.pair(place).key) }

func (s Slot[K, V]) text(buffer *[maxTextBytes]byte) []byte {
	return s.segment.texts.read(s.place, lengthOf(s.segment.pair(s.place).key), buffer)
}

// Key returns the item's key. For one that is kept as a text, it allocates.
func (s Slot[K, V]) Key() K {
	if s.segment.isText(s.place) {
		var buffer [maxTextBytes]byte
		return words.FromString[K](string(s.text(&buffer)))
	}
	return s.segment.pair(s.place).key
}

// KeyOr is Key for a caller who has an equal key, which spares it the allocation.
func (s Slot[K, V]) KeyOr(equal K) K {
	if s.segment.isText(s.place) {
		return equal
	}
	return s.segment.pair(s.place).key
}

// BorrowKey is Key without the allocation. The key is valid until the next call of the table.
func (t *Table[K, V]) BorrowKey(slot Slot[K, V]) K {
	if slot.segment.isText(slot.place) {
		return words.FromString[K](words.View(slot.text(&t.shape.borrowed)))
	}
	return slot.segment.pair(slot.place).key
}

func (t *Table[K, V]) hashOf(slot Slot[K, V]) uint64 { return t.config.Hash(t.BorrowKey(slot)) }

// widthFor returns the width of texts that suits the keys of segments which are about to be replaced. The first
// few buckets are a fair sample of them.
func (t *Table[K, V]) widthFor(old ...*segment[K, V]) int {
	const sampleBuckets = 12
	if !t.config.CopyKeys {
		return 0
	}
	var keys census
	for _, seg := range old {
		for slot := range seg.each(0, min(sampleBuckets, len(seg.buckets))) {
			keys.add(lengthOf(seg.pair(slot.place).key))
		}
	}
	return keys.bestWidth()
}
