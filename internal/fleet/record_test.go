package fleet

import (
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/codec"
	"github.com/defter/defter/tier"
)

// version2 is what testdata/record-v2.bin holds.
func version2(t testing.TB) Record {
	value, err := codec.Default{}.Marshal("9.99 €")
	require.NoError(t, err)
	return Record{
		Version: 2, Pinned: true,
		ID: recordID("lease", time.Hour), Guard: [TokenSize]byte([]byte("guard-0123456789")),
		Shape: []byte(tier.ShapeOf[string]()), Grace: 10 * time.Minute,
		Expires:  time.Date(2200, 1, 2, 3, 4, 5, 6000, time.UTC).Local(),
		NotAfter: time.Date(2300, 1, 2, 3, 4, 5, 6000, time.UTC).Local(),
		Tags:     []string{"prices", "sale"}, Tokens: []string{"prices-012345678", "sale-0123456789a"},
		Value: value,
	}
}

// The fixture was written by the first release of version 2, and must never be written again.
func TestVersion2Fixture(t *testing.T) {
	fixture, err := os.ReadFile("testdata/record-v2.bin")
	require.NoError(t, err)
	got, err := DecodeRecord(fixture)
	require.NoError(t, err)
	require.Equal(t, version2(t), got)
	require.Equal(t, fixture, got.Encode())
	require.LessOrEqual(t, len(fixture), got.maxSize())
}

func TestVersion3Fixture(t *testing.T) {
	want := version2(t)
	want.Version, want.RefreshAfter, want.Weight = 3, time.Minute, 300
	copy(want.ID[ownTTLAt:], ownTTLMark)
	fixture, err := os.ReadFile("testdata/record-v3.bin")
	require.NoError(t, err)
	got, err := DecodeRecord(fixture)
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.True(t, got.hasOwnTTL())
	require.Equal(t, fixture, got.Encode())
}

// Other releases send and read these very bytes.
func TestAnnouncementOfTypedKeys(t *testing.T) {
	const fixture = "\x02kfedcba987654321062805fe7315600d3\x051:a,7"
	m := Member{id: "fedcba9876543210", Follower: Follower{Keys: namesFor[orderKey](t)}}
	require.Equal(t, [][]byte{[]byte(fixture)}, m.Announcements(ofKey("1:a,7")))
	sender, keyType, inv := decodeAnnouncement([]byte(fixture))
	require.Equal(t, []any{m.id, m.Keys.Type, ofKey("1:a,7")}, []any{sender, keyType, inv})
}

func TestRecordIDStatesItsLifeAndTellsWritesApart(t *testing.T) {
	id := recordID("0123456789abcdef", time.Hour)
	require.Equal(t, "\x00\x00\x00\x00\x00\x36\xee\x80", string(id[:8]), "other releases read this")
	require.NotEqual(t, id, recordID("0123456789abcdee", time.Hour))
}

func TestAbsenceNamesSentinelsByTypeAndText(t *testing.T) {
	require.Empty(t, encodeAbsence(defter.ErrNotFound))
	require.Same(t, defter.ErrNotFound, decodeAbsence(nil))

	data := encodeAbsence(errors.Join(sql.ErrNoRows, defter.ErrNotFound))
	require.Equal(t, xxhash.Sum64String("*errors.errorString sql: no rows in result set"), binary.BigEndian.Uint64(data[8:]), "other releases read this")
	require.ErrorIs(t, decodeAbsence(data), sql.ErrNoRows)
	require.NotErrorIs(t, decodeAbsence(data), (*net.OpError)(nil))

	long := defter.ErrNotFound
	for range 100 {
		long = fmt.Errorf("in %w", long)
	}
	require.Len(t, encodeAbsence(long), 8*maxDigests)
}

func FuzzDecodeRecord(f *testing.F) {
	r := version2(f)
	data := r.Encode()
	f.Add(data[:len(data)-crc32.Size])
	f.Add([]byte("dF\x01\x01" + Nonce() + Nonce() + "12345678\x00\xff\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = DecodeRecord(body)
		// Without its checksum, nearly every input would be stopped.
		r, err := DecodeRecord(binary.BigEndian.AppendUint32(slices.Clip(body), crc32.Checksum(body, castagnoli)))
		if err != nil || r.Version == 1 {
			return
		}
		require.GreaterOrEqual(t, r.Grace, time.Duration(0))
		again, err := DecodeRecord(r.Encode())
		require.NoError(t, err)
		require.Equal(t, r.Encode(), again.Encode())
	})
}

func FuzzDecodeAnnouncement(f *testing.F) {
	f.Add([]byte("\x01kfedcba9876543210\x03key\x00"))
	f.Add([]byte("\x01afedcba9876543210"))
	f.Fuzz(func(t *testing.T, data []byte) {
		sender, inv := DecodeAnnouncement(data)
		require.Contains(t, []Kind{OfKeys, OfTags, OfAll}, inv.Kind)
		if inv.Kind != OfAll {
			require.Len(t, sender, TokenSize)
		}
	})
}
