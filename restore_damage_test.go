package defter

import (
	"bytes"
	"io"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// zeros is a stream without an end.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestF6ADamagedLengthCostsLittleMemory(t *testing.T) {
	const header, length, sum = 38, 4, 8 // the sizes in docs/snapshots.md
	for name, sizes := range map[string][]int{"small": {100, 100, 100}, "a block each": {60_000, 60_000}, "large": {7 << 20}} {
		source := mustNew(t, Config[int, []byte]{MaxEntries: Unlimited})
		for key, size := range sizes {
			require.NoError(t, source.Set(key, make([]byte, size)))
		}
		data := saved(t, source).Bytes()

		// The first block's length, those that begin its first record, and the length that marks the end.
		places := []int{len(data) - sum - length, header, header + length, header + length + 4}
		for _, place := range places {
			for bit := range 32 {
				c := mustNew(t, Config[int, []byte]{MaxBytes: 8 << 20})
				data[place+bit/8] ^= 1 << (bit % 8)
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				err := c.Restore(io.MultiReader(bytes.NewReader(data), zeros{}))
				runtime.ReadMemStats(&after)
				data[place+bit/8] ^= 1 << (bit % 8)

				require.ErrorContains(t, err, "corrupt", "%s: byte %d, bit %d", name, place, bit)
				require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32<<20), "%s: byte %d, bit %d", name, place, bit)
			}
		}
	}
}
