package defter

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

// A user's package compiles its own copy of the engine, so that is where inlining must be checked.
func TestHotFunctionsAreInlined(t *testing.T) {
	if runtime.GOARCH != "amd64" || race.Enabled {
		t.Skip("costs differ by platform and with the race detector")
	}
	binary := filepath.Join(t.TempDir(), "user")
	build := exec.Command("go", "build", "-o", binary, "./testdata/inlining")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)

	// Each of these functions may call only those named, and the runtime.
	for caller, allowed := range map[string]string{
		`table.\(\*Table\[go.shape.*\]\).Get$`:       `\.(search|has)\(`,
		`table.\(\*Table\[go.shape.*\]\).FindFunc$`:  `\.has\(`,
		`table.Slot\[go.shape.*\].Overwrite$`:        `\.Store(Start)?\(`,
		`defter.\(\*Cache\[go.shape.*\]\).probe$`:    `\.(Get|get|wantsRefresh|check|[lL]ookedUp)\(`,
		`defter.\(\*mutation\[go.shape.*\]\).apply$`: `\.(try|applyBlocked|Lock|unlockSlow)\(`,
		`defter.\(\*Cache\[go.shape.*\]\).Get$`:      `\.(Get|get|getLocked|counted|check|[lL]ookedUp)\(`,
		`defter.\(\*moment\).startLife$`:             `\.(Jitter|Since|setDeadline)\(`,
	} {
		code, err := exec.Command("go", "tool", "objdump", "-s", caller, binary).Output()
		require.NoError(t, err)
		require.NotEmpty(t, code, caller)
		for _, call := range regexp.MustCompile(`CALL ((?:github|internal/|sync|time).*\(SB\))`).FindAllSubmatch(code, -1) {
			assert.Regexp(t, allowed, string(call[1]), "is called by %s", caller)
		}
	}
}

// The allocator puts 8 bytes before a small array with pointers, and none before a large one.
func TestAShardKeepsReadersAndWritersOnLinesOfTheirOwn(t *testing.T) {
	if unsafe.Sizeof(uintptr(0)) < 8 {
		t.Skip("the layout is tuned for 64 bits")
	}
	var s shard[string, string]
	const tableTail = 32 // what every insert changes
	assert.Zero(t, unsafe.Sizeof(s)%64)
	assert.LessOrEqual(t, 8+unsafe.Offsetof(s.values)+16, uintptr(64), "the readers' line")
	assert.Zero(t, (unsafe.Offsetof(s.mu)-tableTail)%64, "the writers' line")
}
