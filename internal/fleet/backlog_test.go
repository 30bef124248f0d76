package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestKeyAddedAgainDuringAFlushStaysPending(t *testing.T) {
	b := Backlog{limit: 10}
	b.Add(Invalidation{OfKeys, []string{"once", "twice"}})
	sent := b.snapshot()
	b.Add(Invalidation{OfKeys, []string{"twice"}})
	b.remove(OfKeys, sent[OfKeys])
	require.Equal(t, 1, b.Len())
	require.Contains(t, b.snapshot()[OfKeys], "twice")
}
