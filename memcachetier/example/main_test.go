package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	const want = `300 callers on three instances find 12 boxes. Queries: 1
One instance sells five, and deletes the key.
After MaxLag, they all find 7. Queries: 2
`
	var out strings.Builder
	var err error
	for range 5 { // it has the default timeouts, which a busy machine may miss
		out.Reset()
		err = run(t.Context(), &out, "")
		if err == nil && out.String() == want {
			break
		}
	}
	require.NoError(t, err)
	require.Equal(t, want, out.String())
}
