//go:build unix

package defter

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A process that thaws runs on from where it was stopped, before any timer has told it of the time.
func TestT1NoLateHitAfterSIGSTOP(t *testing.T) {
	const life, childVariable = 400 * time.Millisecond, "DEFTER_TEST_FROZEN_CHILD"
	if os.Getenv(childVariable) != "" {
		readUntilExpired(t, life)
		return
	}
	self, err := os.Executable()
	require.NoError(t, err)
	child := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"=1", "GOMAXPROCS=1") // so that no timer runs beside the reader
	pipe, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())

	output := bufio.NewReader(pipe)
	for range timedReaders {
		line, err := output.ReadString('\n')
		require.NoError(t, err)
		require.Equal(t, "reading\n", line)
		time.Sleep(life / 20) // by the real clock, as the child's is
		require.NoError(t, child.Process.Signal(syscall.SIGSTOP))
		time.Sleep(life)
		require.NoError(t, child.Process.Signal(syscall.SIGCONT))
	}
	rest, err := io.ReadAll(output)
	require.NoError(t, err)
	require.NoError(t, child.Wait(), "%s", rest)
}

// readUntilExpired gives each reader an entry, and says when it has begun to read that.
func readUntilExpired(t *testing.T, life time.Duration) {
	for i, read := range timedReaders {
		c, deadline := mustNew(t, Config[int, int]{MaxEntries: 10}), time.Now().Add(life)
		fill(t, c, 0, 1, Options{NotAfter: deadline})
		read(c, 0)
		fmt.Println("reading")
		for reads, hit := 0, true; hit; reads++ {
			if reads%1000 == 0 {
				runtime.Gosched() // or on a thaw the runtime would preempt it at once, and run the timers
			}
			late := time.Since(deadline)
			hit = read(c, 0)
			if hit && late > time.Millisecond { // the error in turning NotAfter into a reading of the cache's clock
				t.Errorf("reader %d had a hit %v after the deadline", i, late)
				break
			}
		}
	}
}
