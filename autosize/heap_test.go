package autosize_test

import (
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/autosize"
)

// The collector is real, and the clock is not, so the pool reads the heap only where the test sleeps.
func TestEmptyingOneCacheEvictsNothingFromAnother(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(128 * mib))
	for name, empty := range map[string]func(*defter.Cache[int, []byte]){
		"Clear":      func(c *defter.Cache[int, []byte]) { c.Clear() },
		"Close":      func(c *defter.Cache[int, []byte]) { _ = c.Close() },
		"DeleteFunc": func(c *defter.Cache[int, []byte]) { c.DeleteFunc(func(int, []byte) bool { return true }) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				runtime.GC()
				pool, err := autosize.New(autosize.Config{})
				require.NoError(t, err)
				defer pool.Close() //nolint:errcheck // it is always nil
				var caches [2]*defter.Cache[int, []byte]
				for i := range caches {
					caches[i], err = defter.New(config{MaxBytes: mib})
					require.NoError(t, err)
					_, err = pool.Add(caches[i])
					require.NoError(t, err)
				}
				for _, c := range caches {
					for key := range int(c.MaxBytes() * 9 / 10 / entry) {
						require.NoError(t, c.Set(key, make([]byte, entry)))
					}
				}
				before := caches[1].Len()
				time.Sleep(time.Second + time.Millisecond)

				runtime.GC()
				empty(caches[0])
				time.Sleep(time.Second)
				assert.Equal(t, before, caches[1].Len())
			})
		})
	}
}
