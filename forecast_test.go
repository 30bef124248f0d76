package defter

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The estimates are tested in internal/forecast.
func TestS4TheForecastsRoomIsNotForEntries(t *testing.T) {
	const limit = 1 << 20
	c := mustNew(t, Config[int, int]{MaxBytes: limit, Forecast: true, Size: func(_, value int) int64 { return int64(value) }})
	charge := c.Stats().Bytes
	require.Positive(t, charge)

	require.NoError(t, c.Set(1, 1))
	assert.ErrorIs(t, c.Set(2, limit-int(charge)), ErrTooLarge)
	assert.ErrorIs(t, c.SetMaxBytes(charge-1), ErrFull)
	assert.True(t, has(c, 1))
	assert.NoError(t, c.Set(2, limit-int(charge)-1000))
	assert.NoError(t, c.checkInvariants())

	c.Clear()
	assert.Equal(t, charge, c.Stats().Bytes)
}
