package snapshot

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"runtime"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const headerSize = len(magic) + 2 + 2*typeSize + sumSize

var (
	testHeader = Header{Key: Type{Fingerprint: 1}, Value: Type{Custom: true, Fingerprint: math.MaxUint64}}

	samples = []Record{
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("k"), Value: []byte("v"), Pinned: true, Tags: []string{"", "a", "\xff"}},
		{Key: []byte("slides"), Value: []byte{0}, Deadline: time.Unix(1<<34, 999_999_999), Slide: math.MaxInt64},
		{Key: []byte("due"), Value: []byte{3}, ReloadAt: time.Unix(1<<34, 1), OwnLife: true},
		{Key: []byte("1969"), Value: []byte{1}, Deadline: time.Unix(-1, 1)},
		{Key: []byte("ends"), Value: []byte{2}, TTL: math.MaxInt64, NotAfter: time.Unix(1<<34, 1), Cost: time.Second},
	}
)

func write(t testing.TB, h Header, records []Record) []byte {
	t.Helper()
	var buf bytes.Buffer
	w, err := NewWriter(&buf, h)
	require.NoError(t, err)
	for i := range records {
		require.NoError(t, w.Write(&records[i]))
	}
	require.NoError(t, w.Close())
	return buf.Bytes()
}

func read(r io.Reader) (h Header, records []Record, err error) {
	sr, err := NewReader(r)
	if err != nil {
		return h, nil, err
	}
	err = sr.Each(func(r *Record) error {
		kept := *r
		kept.Key, kept.Value = bytes.Clone(r.Key), bytes.Clone(r.Value)
		records = append(records, kept)
		return nil
	})
	return sr.Header, records, err
}

// withBlocks frames any bytes as blocks with the right checksums.
func withBlocks(t testing.TB, blocks ...[]byte) []byte {
	t.Helper()
	var buf bytes.Buffer
	w, err := NewWriter(&buf, testHeader)
	require.NoError(t, err)
	for _, block := range blocks {
		w.block = append(w.block, block...)
		require.NoError(t, w.flush())
	}
	require.NoError(t, w.Close())
	return buf.Bytes()
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestRoundTrip(t *testing.T) {
	large := Record{Key: []byte("large"), Value: bytes.Repeat([]byte{7}, 3*blockTarget)}
	for _, want := range [][]Record{nil, samples, slices.Concat([]Record{large}, slices.Repeat(samples, 2000), []Record{large})} {
		h, got, err := read(iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(write(t, testHeader, want)))))
		require.NoError(t, err)
		assert.Equal(t, testHeader, h)
		assert.Equal(t, want, got)
	}
}

// sealed joins the parts of a snapshot of the version, with one block.
func sealed(version byte, block string) (data []byte) {
	parts := []string{
		"\x89defter\r\n\n" + string([]byte{version, 0}) + "\x00\x01\x00\x00\x00\x00\x00\x00\x00" + "\x01\xff\xff\xff\xff\xff\xff\xff\xff",
		string([]byte{byte(len(block)), 0, 0, 0}) + block,
		"\x00\x00\x00\x00",
	}
	hashed := ""
	for _, part := range parts {
		hashed += part
		data = binary.LittleEndian.AppendUint64(append(data, part...), xxhash.Sum64String(hashed))
	}
	return data
}

func TestBytesAreAsDocumented(t *testing.T) {
	const (
		version1 = "\x0f" + "\x02\x03" + "\x04" + "\x01\x01t" + "\x01k" + "\x02vv"
		version2 = "\x7f" + "\x02\x03" + "\x04" + "\x01\x01t" + "\x05" + "\x06\x07" + "\x08" + "\x01k" + "\x02vv"
		version3 = "\xff\x03" + "\x02\x03" + "\x04" + "\x01\x01t" + "\x05" + "\x06\x07" + "\x08" + "\x09\x0a" + "\x01k" + "\x02vv"
	)
	record := Record{Key: []byte("k"), Value: []byte("vv"), Deadline: time.Unix(2, 3), Slide: 4, OwnLife: true, Pinned: true, Tags: []string{"t"}}
	_, got, err := read(bytes.NewReader(sealed(1, version1)))
	require.NoError(t, err)
	assert.Equal(t, []Record{record}, got)

	record.TTL, record.NotAfter, record.Cost = 5, time.Unix(6, 7), 8
	_, got, err = read(bytes.NewReader(sealed(2, version2)))
	require.NoError(t, err)
	assert.Equal(t, []Record{record}, got)

	record.ReloadAt = time.Unix(9, 10)
	assert.Equal(t, sealed(3, version3), write(t, testHeader, []Record{record}))
	_, _, err = read(bytes.NewReader(sealed(2, version3)))
	assert.ErrorIs(t, err, ErrCorrupt)
	_, _, err = read(bytes.NewReader(sealed(1, version2)))
	assert.ErrorIs(t, err, ErrCorrupt)
}

func TestLongBlocksRoundTrip(t *testing.T) {
	long := bytes.Repeat([]byte{7}, 2*maxUnchecked)
	want := []Record{{Key: long, Value: []byte("v")}, {Key: []byte("k"), Value: long}, {Key: long, Value: long, Tags: []string{string(long)}}}
	_, got, err := read(bytes.NewReader(write(t, testHeader, want)))
	require.NoError(t, err)
	assert.True(t, assert.ObjectsAreEqual(want, got))
}

func TestEveryCutIsAnError(t *testing.T) {
	data := write(t, testHeader, samples)
	for n := range data {
		_, _, err := read(bytes.NewReader(data[:n]))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF, "cut at %d", n)
	}
}

func TestEveryFlippedBitIsAnError(t *testing.T) {
	data := write(t, testHeader, samples)
	for bit := range 8 * len(data) {
		damaged := bytes.Clone(data)
		damaged[bit/8] ^= 1 << (bit % 8)
		_, got, err := read(bytes.NewReader(damaged))
		require.Error(t, err, "bit %d", bit)
		if got != nil {
			require.Equal(t, samples, got, "bit %d", bit)
		}
	}
}

func TestBlocksCannotBeRearranged(t *testing.T) {
	const size = lengthSize + 4 + sumSize
	data := withBlocks(t, []byte("\x00\x01a\x00"), []byte("\x00\x01b\x00"))
	header, a, b, end := data[:headerSize], data[headerSize:][:size], data[headerSize+size:][:size], data[headerSize+2*size:]
	_, _, err := read(bytes.NewReader(slices.Concat(header, a, b, end)))
	require.NoError(t, err)
	for name, parts := range map[string][][]byte{
		"swapped":    {header, b, a, end},
		"first lost": {header, b, end},
		"last lost":  {header, a, end},
		"repeated":   {header, a, a, b, end},
	} {
		_, _, err := read(bytes.NewReader(slices.Concat(parts...)))
		assert.ErrorIs(t, err, ErrCorrupt, name)
	}
}

func TestOtherFilesAreNamed(t *testing.T) {
	data := write(t, testHeader, samples)
	for _, other := range [][]byte{
		[]byte("{}"),
		bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")),
		bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n")),
		bytes.ToValidUTF8(data, []byte("?")),
	} {
		_, _, err := read(bytes.NewReader(other))
		assert.ErrorIs(t, err, ErrFormat)
	}
	data[len(magic)]++
	_, _, err := read(bytes.NewReader(data))
	assert.ErrorIs(t, err, ErrVersion)
}

func TestMalformedRecords(t *testing.T) {
	for name, block := range map[string]string{
		"unknown flag":   "\x10\x00\x00",
		"no value":       "\x00\x00",
		"long key":       "\x00\x05k",
		"nanoseconds":    "\x02\x01\x80\x94\xeb\xdc\x03\x00\x00",
		"negative slide": "\x04\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00\x00",
		"too many tags":  "\x08\xff\xff\xff\x7f\x00\x00",
	} {
		data := withBlocks(t, []byte(block))
		assert.Less(t, allocated(func() {
			_, got, err := read(bytes.NewReader(data))
			assert.ErrorIs(t, err, ErrCorrupt, name)
			assert.Empty(t, got, name)
		}), uint64(1<<20), name)
	}
}

func TestDeclaredLengthCostsNothing(t *testing.T) {
	header := write(t, testHeader, nil)[:headerSize]
	for length, want := range map[uint32]error{MaxBlock: io.ErrUnexpectedEOF, MaxBlock + 1: ErrTooLarge, math.MaxUint32: ErrTooLarge} {
		data := binary.LittleEndian.AppendUint32(bytes.Clone(header), length)
		assert.Less(t, allocated(func() {
			_, _, err := read(bytes.NewReader(data))
			assert.ErrorIs(t, err, want)
		}), uint64(1<<20))
	}
}

func TestWriterRefusesWhatTheReaderWould(t *testing.T) {
	w, err := NewWriter(io.Discard, testHeader)
	require.NoError(t, err)
	assert.ErrorIs(t, w.Write(&Record{Key: []byte("k"), Value: make([]byte, MaxBlock)}), ErrTooLarge)
}

func TestMemoryIsBounded(t *testing.T) {
	const records = 16 << 10 // of 1 KiB
	record := Record{Value: make([]byte, 1<<10)}
	var buf bytes.Buffer
	buf.Grow(17 << 20)
	seen := 0
	assert.Less(t, allocated(func() {
		w, err := NewWriter(&buf, testHeader)
		require.NoError(t, err)
		for range records {
			require.NoError(t, w.Write(&record))
		}
		require.NoError(t, w.Close())
		r, err := NewReader(&buf)
		require.NoError(t, err)
		require.NoError(t, r.Each(func(*Record) error { seen++; return nil }))
	}), uint64(2<<20))
	assert.Equal(t, records, seen)
}

func TestReaderStopsAtTheEnd(t *testing.T) {
	stream := bytes.NewBuffer(append(write(t, testHeader, samples), "next"...))
	_, _, err := read(stream)
	require.NoError(t, err)
	assert.Equal(t, "next", stream.String())
}

// FuzzReader tries each input as a file and, to get past the checksums, as a block.
func FuzzReader(f *testing.F) {
	f.Add(write(f, testHeader, samples))
	for _, r := range samples {
		f.Add(r.appendTo(nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, withBlocks(t, data)} {
			h, records, err := read(bytes.NewReader(file))
			if err != nil {
				continue
			}
			first := write(t, h, records)
			h, again, err := read(bytes.NewReader(first))
			require.NoError(t, err)
			require.Len(t, again, len(records))
			require.Equal(t, first, write(t, h, again))
		}
	})
}
