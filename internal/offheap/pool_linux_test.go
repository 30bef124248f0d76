package offheap

import (
	"bytes"
	"math"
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

func TestAPageIsDiscardedOnlyWhenAllItsChunksAreUnused(t *testing.T) {
	pool, chunks := NewPool(os.Getpagesize()/2, 1<<30), make([][]byte, 16)
	get := func(i int) {
		var err error
		chunks[i], err = pool.Get()
		require.NoError(t, err)
		chunks[i][0] = 1
	}
	trimEveryOther := func(from int) {
		for i := from; i < len(chunks); i += 2 {
			pool.Put(chunks[i])
		}
		pool.Trim(0)
	}
	marked := func() (n int) {
		for _, chunk := range chunks {
			n += int(chunk[0])
		}
		return n
	}
	for i := range chunks {
		get(i)
	}
	trimEveryOther(0)
	for i := 0; i < len(chunks); i += 2 {
		get(i)
	}
	trimEveryOther(1)
	assert.Equal(t, len(chunks), marked())
	trimEveryOther(0)
	assert.Zero(t, marked())
	pool.Drain()
	assert.Empty(t, pool.slabs)
}

func TestHugePagesStayWithinTheLimit(t *testing.T) {
	const chunkBytes, limit = 32 << 10, 21 << 20
	before, pool := mappings(t), NewPool(chunkBytes, 4*limit)
	var chunks [][]byte
	tookAhead := false
	for len(chunks) < limit/chunkBytes {
		if len(chunks) == 17<<20/chunkBytes { // with a large slab mapped
			pool.Cede(3 * limit)
		}
		chunk, err := pool.Get()
		require.NoError(t, err)
		require.Zero(t, chunk[0], "it was handed out twice")
		chunk[0], chunks = 1, append(chunks, chunk)
		ahead := pool.Resident() - int64(len(chunks))*chunkBytes
		require.LessOrEqual(t, pool.Resident(), int64(limit))
		require.True(t, ahead == 0 || pool.Resident() > leastForHuge)
		tookAhead = tookAhead || ahead > 0
	}
	assert.True(t, tookAhead)
	assert.Less(t, mappings(t), before+10)

	for _, chunk := range chunks[:len(chunks)-1] {
		pool.Put(chunk)
	}
	pool.Drain()
	assert.EqualValues(t, chunkBytes, pool.Resident())
	assert.Len(t, pool.slabs, 1)
	assert.EqualValues(t, 1, chunks[len(chunks)-1][0], "a chunk that is in use was discarded")
	pool.Put(chunks[len(chunks)-1])
	pool.Drain()
	assert.Empty(t, pool.slabs)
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

func TestUnmappingAmongVeryManyBlocksLeavesFewHoles(t *testing.T) {
	if math.MaxInt == math.MaxInt32 {
		t.Skip("32 bits have too few addresses")
	}
	before, blocks := mappings(t), make([][]byte, 40_000)
	mapEvery := func(step int) {
		for i := 0; i < len(blocks); i += step {
			var err error
			blocks[i], err = Map(granule)
			require.NoError(t, err)
		}
	}
	mapEvery(1)
	blocks[0][0] = 1
	for i := 0; i < len(blocks); i += 2 {
		Unmap(blocks[i])
	}
	assert.Less(t, mappings(t), before+1000)

	mapEvery(2)
	for _, block := range blocks {
		require.Zero(t, block[0])
		Unmap(block)
	}
	assert.Less(t, mappings(t), before+100)
}
