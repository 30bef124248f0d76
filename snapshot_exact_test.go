package defter

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestF6ASnapshotRestoresExactlyOrSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := Config[int, int]{MaxEntries: 10}
		options := []Options{{}, {TTL: time.Hour}, {TTL: time.Minute, Sliding: true}, {Pinned: true, Tags: []string{"a"}}}
		old := mustNew(t, cfg)
		for key, opts := range options {
			require.NoError(t, old.SetWith(key, 100+key, opts))
		}
		data := saved(t, old).Bytes()
		pass(time.Second)

		// restore requires that each entry is exact, and that one is missing only after an error.
		restore := func(data []byte) error {
			c := mustNew(t, cfg)
			err := c.Restore(bytes.NewReader(data))
			for key := range c.All() {
				require.True(t, has(old, key), "key %d was never saved", key)
			}
			for key := range options {
				want, _ := old.Peek(key)
				if got, ok := c.Peek(key); ok || err == nil {
					require.Equal(t, want.Value, got.Value)
					require.WithinDuration(t, want.ExpiresAt, got.ExpiresAt, 0)
				}
			}
			return err
		}
		require.NoError(t, restore(data))
		for at := range data {
			require.ErrorIs(t, restore(data[:at]), io.ErrUnexpectedEOF, "cut at %d", at)
			flipped := bytes.Clone(data)
			flipped[at] ^= 1
			require.Error(t, restore(flipped), "a flipped bit at %d", at)
		}
		require.ErrorContains(t, mustNew(t, Config[int, string]{MaxEntries: 10}).Restore(bytes.NewReader(data)), "value")
	})
}
