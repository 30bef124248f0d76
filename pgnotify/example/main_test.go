package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestExample(t *testing.T) {
	address := os.Getenv("PGNOTIFY_PRIMARY")
	if address == "" {
		t.Skip("needs a server; see .ci/postgres")
	}
	var out strings.Builder
	require.NoError(t, run(t.Context(), address, &out))
	require.Equal(t, `SELECT 'no write'
  instance 1: tea costs 250; queries so far: 1
  instance 2: tea costs 250; queries so far: 1
BEGIN; UPDATE example_prices SET cents = 1; ROLLBACK
  instance 1: tea costs 250; queries so far: 1
  instance 2: tea costs 250; queries so far: 1
UPDATE example_prices SET cents = 300
  instance 1: tea costs 300; queries so far: 2
  instance 2: tea costs 300; queries so far: 2
`, out.String())
}
