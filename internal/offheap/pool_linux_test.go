package offheap

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mappings(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return bytes.Count(maps, []byte("\n"))
}

func TestTrimGivesMemoryBackWithoutSplittingMappings(t *testing.T) {
	const chunkBytes, n = 64 << 10, 1000
	pool, chunks := NewPool(chunkBytes, 1<<30), make([][]byte, n)
	for i := range chunks {
		var err error
		chunks[i], err = pool.Get()
		require.NoError(t, err)
		chunks[i][0] = 1
	}
	before := mappings(t)
	for i := 0; i < n; i += 2 {
		pool.Put(chunks[i])
	}
	pool.Trim(0)
	assert.Less(t, mappings(t), before+n/10)
	assert.EqualValues(t, n/2*chunkBytes, pool.Resident())
	assert.Zero(t, chunks[0][0], "the page was kept")

	for i := 1; i < n; i += 2 {
		pool.Put(chunks[i])
	}
	pool.Drain()
	assert.Zero(t, pool.Resident())
}

func TestBlocksOfManySizesLeaveFewHoles(t *testing.T) {
	before := mappings(t)
	grown := make([][]byte, 300)
	for step := range 3000 {
		block, err := Map(20<<10 + step*37)
		require.NoError(t, err)
		old := grown[step*7%len(grown)]
		grown[step*7%len(grown)] = block
		if old != nil {
			Unmap(old)
		}
		chunk, err := Map(granule)
		require.NoError(t, err)
		defer Unmap(chunk)
	}
	assert.Less(t, mappings(t), before+100)
	for _, block := range grown {
		Unmap(block)
	}
}
