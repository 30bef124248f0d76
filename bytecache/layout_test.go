package bytecache

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

func TestAShardKeepsReadersAndWritersOnLinesOfTheirOwn(t *testing.T) {
	if unsafe.Sizeof(uintptr(0)) < 8 {
		t.Skip("the layout is tuned for 64 bits")
	}
	var s shard
	const indexTail = 32 // what every insert changes
	assert.Zero(t, unsafe.Sizeof(s)%64)
	assert.Zero(t, (unsafe.Offsetof(s.mu)-indexTail)%64, "the lock's line")
	assert.Zero(t, unsafe.Offsetof(s.policy)%64)
	assert.Zero(t, unsafe.Offsetof(s.records)%64)
}
