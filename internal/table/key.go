package table

import "github.com/defter/defter/internal/erased"

// Texts says which string keys lie in their rows. That speeds up lookups, and makes Slot.CopyKey allocate.
type Texts uint8

const (
	// NoTexts keeps every key as the string that it came as.
	NoTexts Texts = iota
	// FixedTexts is for keys of up to FixedText bytes, so the owner can tell which strings the table keeps.
	FixedTexts
	// FittedTexts gives each segment rows that suit its keys. Bytes does not count what that adds to them.
	FittedTexts
)

// FixedText is the length of the longest key that FixedTexts puts in a row.
const FixedText = 32

func (t Texts) initial() int {
	return [...]int{NoTexts: erased.NoText, FixedTexts: FixedText, FittedTexts: erased.TextRoom(0)}[t]
}

// IsText reports whether every segment would keep the key as a text, and so let go of its string.
func (c *Config) IsText(key erased.Ptr) bool { return c.rows.FitsText(key) }

// rowsFor returns the type of rows that suits the keys of segments which are about to be replaced. The first
// few buckets are a fair sample of them.
func (t *Table) rowsFor(old ...*segment) *erased.RowType {
	const sampleBuckets = 12
	c, rows := t.config, &old[0].rows.RowType
	if c.Texts != FittedTexts || rows.MaxText() == erased.NoText {
		return c.rows
	}
	var keys census
	for _, seg := range old {
		for slot := range seg.each(0, min(sampleBuckets, len(seg.buckets))) {
			keys.add(seg.rows.KeyLength(slot.row()))
		}
	}
	if best := keys.bestRoom(); best != rows.MaxText() {
		return erased.NewRowType(c.Keys, c.Values, best)
	}
	return rows
}

// A census counts keys by the words that they would take as texts.
type census struct {
	all     int
	byWords [erased.MaxText/8 + 1]int
}

func (c *census) add(length int) {
	c.all++
	if room := erased.TextRoom(length); room != erased.NoText {
		c.byWords[room/8]++
	}
}

// bestRoom weighs the words of every row against the heap that the keys which fit would give up. Each of
// those counts for a few words more, for its speed.
func (c *census) bestRoom() int {
	const speedWords = 3
	best, saved, bestGain := 1, 0, 0
	for words := 2; words < len(c.byWords); words += 2 {
		saved += c.byWords[words] * (words + speedWords)
		if gain := saved - c.all*(words-1); gain > bestGain {
			best, bestGain = words, gain
		}
	}
	return 8 * best
}
