package bloom

import (
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestQueriesAndAddsTakeNoLock(t *testing.T) {
	f, err := New[string](10, 0.01)
	require.NoError(t, err)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.Add("tea")
	assert.True(t, f.MayContain("tea"))
}

func TestKeysAreHashedWithXXHash(t *testing.T) {
	assert.Equal(t, xxhash.Sum64String("tea"), hash("tea"))
	assert.Equal(t, xxhash.Sum64([]byte{2, 1, 0, 0, 0, 0, 0, 0}), hash(258))
}

func TestTenBitsAKeyAtOnePercent(t *testing.T) {
	b, err := newBitset(1_000_000, 0.01)
	require.NoError(t, err)
	assert.InDelta(t, 9.6, float64(len(b.words)*64)/1e6, 0.05)
}
