package defter

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLFUTakesInANewLoopThatFits(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 2000, Policy: LFU})
	visit(t, c, 0, 2000, 70)
	visit(t, c, 10_000, 11_500, 60)
	assert.Greater(t, visit(t, c, 10_000, 11_500, 1), 0.975)
}
