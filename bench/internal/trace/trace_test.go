package trace_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/trace"
)

func write(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func zipped(t *testing.T, content string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write([]byte(content))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return b.String()
}

func binaryKeys(keys ...uint64) string {
	var b []byte
	for _, key := range keys {
		b = binary.LittleEndian.AppendUint64(b, key)
	}
	return string(b)
}

func TestEveryFormOfAFileReadsAlike(t *testing.T) {
	const likeGzip = 0x088b1f
	long := strings.Repeat("k", 1<<20)
	for name, content := range map[string]string{
		"plain.log":        "a\nb\na\n",
		"no-last-end.log":  "a\nb\na",
		"crlf.log":         "a\r\nb\r\na",
		"cr.log":           "a\rb\ra\r",
		"blanks.log":       "\n a \n\n \t\nb\na\t\n\n",
		"bom.log":          "\ufeffa\nb\na\n",
		"utf-16.log":       "\xff\xfea\x00\n\x00b\x00\n\x00a\x00",
		"latin-1.log":      "\xe9\n\xe8\n\xe9\n",
		"inner-space.log":  "GET /a\nGET /b\nGET /a\n",
		"long.log":         long + "a\n" + long + "b\n" + long + "a\n",
		"zipped.log.gz":    zipped(t, "\ufeffa\r\nb\r\na\r\n"),
		"zipped-twice.log": zipped(t, "a\nb\n") + zipped(t, "a\n"),
		"keys.u64":         binaryKeys(likeGzip, 1<<63, likeGzip),
		"keys.u64.gz":      zipped(t, binaryKeys(5, 0, 5)),
	} {
		got, err := trace.Read(write(t, name, content))
		require.NoError(t, err, name)
		assert.Equal(t, trace.Trace{Requests: []int32{0, 1, 0}, Distinct: 2}, got, name)
	}
}

func TestBadFileIsNamedWithItsFault(t *testing.T) {
	log := zipped(t, strings.Repeat("a\nb\n", 1000))
	for name, tc := range map[string]struct{ content, want string }{
		"empty.log":     {"", "no keys"},
		"blank.log":     {"\r\n \n", "no keys"},
		"empty.u64.gz":  {zipped(t, ""), "no keys"},
		"cut.log.gz":    {log[:len(log)-12], "cut short"},
		"header.log.gz": {log[:5], "cut short"},
		"bad.log.gz":    {log[:len(log)-8] + "00000000", "checksum"},
		"cut.u64":       {binaryKeys(1, 2)[:11], "cut short"},
		"keys.bin":      {binaryKeys(1, 2), "zero byte"},
		"endless.log":   {strings.Repeat("k", 16<<20+2), "longer than 16 MiB"},
	} {
		_, err := trace.Read(write(t, name, tc.content))
		assert.ErrorContains(t, err, name)
		assert.ErrorContains(t, err, tc.want)
	}
	_, err := trace.Read(filepath.Join(t.TempDir(), "missing.log"))
	assert.ErrorContains(t, err, "missing.log")
}

func TestBaseline(t *testing.T) {
	read := func(content string) (trace.Baseline, error) {
		return trace.ReadBaseline(filepath.Dir(write(t, trace.BaselineFile, content)))
	}
	got, err := read("\ufefftrace\tcapacity\toptimal\tpeer\r\nweb\t10 \t60\t50.5\r\n\r\n")
	require.NoError(t, err)
	assert.Equal(t, trace.Baseline{Peers: []string{"peer"}, Points: []trace.Point{{"web", 10, []float64{50.5}}}}, got)

	for content, want := range map[string]string{
		"":                                     "want a header",
		"trace,capacity\nweb,10\n":             "separated by tabs",
		"trace\tcapacity\nweb\t0\n":            `row 2: the capacity "0"`,
		"trace\tcapacity\nweb\n":               "wrong number of fields",
		"trace\tcapacity\tpeer\nweb\t1\t5,5\n": `row 2: the hit ratio "5,5"`,
	} {
		_, err := read(content)
		assert.ErrorContains(t, err, trace.BaselineFile)
		assert.ErrorContains(t, err, want)
	}
}

// slowOptimal follows the definition word for word.
func slowOptimal(requests []int32, capacity int) (hits int) {
	var cached []int32
	for i, key := range requests {
		if slices.Contains(cached, key) {
			hits++
			continue
		}
		if cached = append(cached, key); len(cached) > capacity {
			wait := func(key int32) uint { return uint(slices.Index(requests[i+1:], key)) } // never is the largest
			furthest := 0
			for j := range cached {
				if wait(cached[j]) > wait(cached[furthest]) {
					furthest = j
				}
			}
			cached = slices.Delete(cached, furthest, furthest+1)
		}
	}
	return hits
}

func TestOptimalMatchesItsDefinition(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, length := range []int{1, 2, 63, 64, 65, 500, 4096, 4097, 6000} {
		recorded := trace.Trace{Distinct: 2 + random.IntN(100)}
		for range length {
			recorded.Requests = append(recorded.Requests, random.Int32N(1+random.Int32N(int32(recorded.Distinct))))
		}
		for _, capacity := range []int{1, 2, 7, 30, 200} {
			want := 100 * float64(slowOptimal(recorded.Requests, capacity)) / float64(length)
			assert.InDelta(t, want, recorded.Optimal(capacity), 1e-9, "length %d, capacity %d", length, capacity)
		}
	}
}

func TestOptimalKeepsNoKeyForASetOrADelete(t *testing.T) {
	// The one place is better spent on key 1, though key 0 comes up sooner.
	for _, op := range []trace.Op{trace.Set, trace.Delete} {
		recorded := trace.Trace{Requests: []int32{0, 1, 0, 1}, Ops: []trace.Op{trace.Get, trace.Set, op, trace.Get}, Distinct: 2}
		assert.InDelta(t, 50, recorded.Optimal(1), 1e-9)
	}
}

func TestLoopDefeatsLRUUntilItFits(t *testing.T) {
	loop := trace.Trace{Requests: slices.Repeat([]int32{0, 1, 2, 3}, 25), Distinct: 4}
	for capacity, want := range map[int]float64{3: 0, 4: 96} {
		done := 0
		got, err := loop.HitRatio(trace.Player{Who: contender.Defter, Policy: defter.LRU}, capacity, func(n int) { done += n })
		require.NoError(t, err)
		assert.InDelta(t, want, got, 1e-9)
		assert.Equal(t, 100, done)
	}
}
