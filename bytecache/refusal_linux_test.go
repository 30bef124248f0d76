//go:build amd64 && !race

package bytecache

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// inChild runs the test in a process of its own, since limits and sizes are those of a whole process.
func inChild(t *testing.T, test func(t *testing.T)) {
	if os.Getenv("BYTECACHE_CHILD") != "" {
		test(t)
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=5m")
	child.Env = append(os.Environ(), "BYTECACHE_CHILD=1", "MALLOC_ARENA_MAX=1") // or with cgo each thread takes 64 MiB
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

type processSize struct{ addresses, resident, data int64 }

func sizeOfProcess(t *testing.T) processSize {
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	var addresses, resident, data, other int64
	_, err = fmt.Sscan(string(statm), &addresses, &resident, &other, &other, &other, &data)
	require.NoError(t, err)
	page := int64(os.Getpagesize())
	return processSize{addresses * page, resident * page, data * page}
}

func setLimit(t *testing.T, resource int, bytes int64) {
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(resource, &limit))
	limit.Cur = min(uint64(bytes), limit.Max)
	require.NoError(t, syscall.Setrlimit(resource, &limit))
}

func leaveAddresses(t *testing.T, bytes int64) {
	setLimit(t, syscall.RLIMIT_AS, sizeOfProcess(t).addresses+bytes)
}

// growHeap ends the process if the system refuses.
func growHeap(bytes int) { runtime.KeepAlive(make([]byte, bytes)) }

func TestAValueThatTheSystemHasNoRoomForHarmsNoOtherKey(t *testing.T) {
	inChild(t, func(t *testing.T) {
		c, large := newCache(t, Config{MaxBytes: 1 << 30}), make([]byte, 256*mebibyte)
		require.NoError(t, c.Set([]byte("other"), nil))
		leaveAddresses(t, 128*mebibyte)

		for range 2 {
			require.NoError(t, c.Set([]byte("k"), nil))
			require.ErrorIs(t, c.Set([]byte("k"), large), syscall.ENOMEM)
			assert.Less(t, c.pool.Resident(), int64(mebibyte), "it kept what the rest of the process needs")
			assert.False(t, has(c, []byte("k")))
			assert.True(t, has(c, []byte("other")))
		}
		assert.NoError(t, c.Set([]byte("k"), large[:mebibyte]))
		assert.EqualValues(t, 2, c.Stats().Rejections)
		assert.Zero(t, c.Stats().Evictions)
	})
}

func TestACacheThatIsRefusedMemoryEvictsAndLaterGrows(t *testing.T) {
	inChild(t, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c := newCache(t, Config{MaxBytes: 4 << 30})
			leaveAddresses(t, 512*mebibyte)
			next := 0
			for range 3 {
				next = fill(t, c, next, 10_000, 256*mebibyte)
				require.True(t, has(c, keyOf(next-1)))
				time.Sleep(time.Second)
			}
			assert.Greater(t, c.Stats().Bytes, int64(160*mebibyte))
			growHeap(128 * mebibyte)

			setLimit(t, syscall.RLIMIT_AS, math.MaxInt64)
			before := c.Stats().Evictions
			fill(t, c, next, 10_000, 64*mebibyte)
			assert.Equal(t, before, c.Stats().Evictions)
		})
	})
}

func TestALimitOnDataLeavesTheHeapRoomToo(t *testing.T) {
	inChild(t, func(t *testing.T) {
		c := newCache(t, Config{MaxBytes: 4 << 30})
		setLimit(t, syscall.RLIMIT_DATA, sizeOfProcess(t).data+256*mebibyte)
		fill(t, c, 0, 10_000, 300*mebibyte)
		growHeap(64 * mebibyte)
	})
}

func TestTheIndexLeavesTheHeapRoom(t *testing.T) {
	inChild(t, func(t *testing.T) {
		c := newCache(t, Config{MaxBytes: 4 << 30})
		leaveAddresses(t, 128*mebibyte)
		next := fill(t, c, 0, 10_000, 64*mebibyte)
		next = fill(t, c, next, 0, 16*mebibyte)
		assert.True(t, has(c, keyOf(next-1)))

		var heap runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&heap)
		assert.Less(t, heap.HeapAlloc, uint64(8*mebibyte), "the index moved to the heap")
	})
}

func TestRacingWritersAreNotRefused(t *testing.T) {
	inChild(t, func(t *testing.T) {
		c := newCache(t, Config{MaxBytes: 4 << 30})
		leaveAddresses(t, 320*mebibyte)
		var writers sync.WaitGroup
		for writer, size := range []int{100, 5000, 5001, 40_000, 300_000, 4 * mebibyte} {
			writers.Go(func() {
				value := valueOf(writer, size, 0)
				var got []byte
				for n := 0; n < min(50_000, 300*mebibyte/size) && !t.Failed(); n++ {
					key := keyOf(writer<<24 | n/2)
					assert.NoError(t, c.Set(key, value[:size/(2-n%2)]))
					got, _ = c.Get(got[:0], key)
					assert.True(t, string(got) == string(value[:len(got)]))
				}
			})
		}
		writers.Wait()
		assert.Positive(t, c.Stats().Evictions)
	})
}

func TestTheProcessShrinksWhenEveryEntryIsDeleted(t *testing.T) {
	inChild(t, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c := newCache(t, Config{MaxBytes: 1 << 30})
			end := fill(t, c, 0, 10_000, 200*mebibyte)
			full := sizeOfProcess(t)
			for n := range end {
				c.Delete(keyOf(n))
			}
			time.Sleep(time.Second)
			synctest.Wait()
			empty := sizeOfProcess(t)
			assert.Greater(t, full.resident-empty.resident, int64(190*mebibyte))
			assert.Greater(t, full.addresses-empty.addresses, int64(100*mebibyte))
		})
	})
}

func TestS6DroppedCachesBringAboutACollection(t *testing.T) {
	inChild(t, func(t *testing.T) {
		debug.SetGCPercent(-1)
		c, err := New(Config{MaxBytes: 1 << 30})
		require.NoError(t, err)
		fill(t, c, 0, mebibyte, 100*mebibyte)
		dropped := c.pool
		newCache(t, Config{MaxBytes: 1 << 30})
		assert.Eventually(t, func() bool { return dropped.Resident() == 0 }, 20*time.Second, time.Millisecond)
	})
}
