package erased

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

const sampleKeys = 1 << 13

// seededKeys makes a run repeatable.
func seededKeys[K comparable](seed uint64) *Keys {
	keys, random := KeysOf[K](), rand.New(rand.NewPCG(seed, 0))
	keys.seeds = [...]uint64{random.Uint64(), random.Uint64() | 1, random.Uint64() | 1}
	return keys
}

// crowding returns by how many standard deviations the hashes fill 256 bins less evenly than chance would.
func crowding(hashes []uint64, bin func(hash uint64) uint8) float64 {
	var counts [256]float64
	for _, hash := range hashes {
		counts[bin(hash)]++
	}
	mean, chiSquared := float64(len(hashes))/256, 0.0
	for _, count := range counts {
		chiSquared += (count - mean) * (count - mean) / mean
	}
	return (chiSquared - 255) / math.Sqrt(2*255)
}

// checkSpread looks at runs of 8 bits all over the hash, since a table uses nearly all of it. It also looks at a few
// bits each of the shard, the fingerprint, the home and the directory together, which must be independent.
func checkSpread[K comparable](t *testing.T, family string, key func(i int) K) {
	t.Helper()
	const limit = 7 // which chance passes less than once in a billion tries
	variables := make([]Var[K], sampleKeys)
	for i := range variables {
		variables[i].V = key(i)
	}
	hashes := make([]uint64, sampleKeys)
	for seed := range uint64(4) {
		keys := seededKeys[K](seed)
		for i := range hashes {
			hashes[i] = keys.Hash(To(&variables[i]))
		}
		for shift := 0; shift <= 56; shift += 2 {
			if c := crowding(hashes, func(h uint64) uint8 { return uint8(h >> shift) }); c > limit {
				t.Errorf("%s, seed %d: the bits from %d are %.0f deviations from even", family, seed, shift, c)
			}
		}
		if c := crowding(hashes, func(h uint64) uint8 { return uint8(h&3 | h>>10&3<<2 | h>>38&3<<4 | h>>62<<6) }); c > limit {
			t.Errorf("%s, seed %d: the parts together are %.0f deviations from even", family, seed, c)
		}
		slices.Sort(hashes)
		assert.Equal(t, sampleKeys, len(slices.Compact(hashes)), "%s, seed %d: distinct hashes", family, seed)
	}
}

func TestIntegersSpreadEvenly(t *testing.T) {
	race.Skip(t)
	for shift := range bits.UintSize - 12 {
		checkSpread(t, fmt.Sprint("a stride of 1<<", shift), func(i int) uint { return uint(i) << shift })
	}
	for _, stride := range []int{-1, 3, 24, 1000, 4097, 86400, 1<<16 + 1} {
		checkSpread(t, fmt.Sprint("a stride of ", stride), func(i int) int { return i * stride })
	}
	checkSpread(t, "two halves", func(i int) uint { return uint(i/128)<<(bits.UintSize/2) | uint(i%128) })
	checkSpread(t, "int16", func(i int) int16 { return int16(i - sampleKeys/2) })
	checkSpread(t, "uint32", func(i int) uint32 { return bits.Reverse32(uint32(i)) })
}

func TestTextsSpreadEvenly(t *testing.T) {
	race.Skip(t)
	for _, format := range []string{"%d", "%08d", "user:%d", "%d:profile", "%016x", "/api/v1/products/%d/reviews", "%[1]d/%[1]d", "%064d"} {
		checkSpread(t, format, func(i int) string { return fmt.Sprintf(format, i) })
	}
	for length := 2; length <= MaxText; length++ {
		// Both ends of a text go into one product, so change a byte and its mirror image.
		at := length * 5 % (length / 2 * 2) / 2
		checkSpread(t, fmt.Sprint("two bytes of ", length), func(i int) string {
			text := make([]byte, length)
			text[at], text[length-1-at] = byte(i), byte(i>>8)
			return string(text)
		})
	}
}

func TestEveryBitAndTheLengthOfATextCount(t *testing.T) {
	keys, seen := seededKeys[string](1), map[uint64]string{}
	add := func(text string) {
		hash := keys.Hash(To(&Var[string]{V: text}))
		if other, collides := seen[hash]; collides {
			t.Fatalf("%q and %q have one hash", text, other)
		}
		seen[hash] = text
	}
	for length := range MaxText + 2 {
		add(strings.Repeat("\x00", length))
		for bit := range 8 * length {
			text := make([]byte, length)
			text[bit/8] = 1 << (bit % 8)
			add(string(text))
		}
	}
}

func TestEachKeysHasSeedsOfItsOwn(t *testing.T) {
	number, text := To(&Var[int]{V: 1}), To(&Var[string]{V: "key"})
	assert.NotEqual(t, KeysOf[int]().Hash(number), KeysOf[int]().Hash(number))
	assert.NotEqual(t, KeysOf[string]().Hash(text), KeysOf[string]().Hash(text))
}

func TestTheRestOfASmallIntegersWordDoesNotCount(t *testing.T) {
	var clean, dirty Var[[wordSize]byte]
	for i := range dirty.V[2:] {
		dirty.V[2+i] = 0xff
	}
	keys := KeysOf[uint16]()
	require.Equal(t, keys.Hash(To(&clean)), keys.Hash(To(&dirty)))
	rows := NewRowType(keys, TypeOf[int](), NoText).Make(1)
	rows.SetKey(rows.At(0), To(&dirty))
	assert.True(t, has(&rows, rows.At(0), To(&clean)))
}
