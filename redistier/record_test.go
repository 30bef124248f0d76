package redistier

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// These test R6, that a record that cannot be read is a miss, and the stored format.

// The fixture was written by the first release, and must never be written again.
func readFixture(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/record-v1.bin")
	require.NoError(t, err)
	return data
}

func TestVersion1RecordIsServed(t *testing.T) {
	f := newFleet(t)
	f.cfg.Namespace = "shop"
	a := f.join()
	for key, value := range map[string]string{
		"defter:{363}:4:shop:record:price:42": string(readFixture(t)),
		"defter:{363}:4:shop:guard":           "guard-0123456789",
		"defter:{509}:4:shop:tag:prices":      "prices-012345678",
		"defter:{824}:4:shop:tag:sale":        "sale-0123456789a",
	} {
		require.NoError(t, f.redis.Set(bg, key, value, time.Hour).Err())
	}
	e, err := a.GetOrLoadWith(bg, "price:42", f.db.load)
	require.NoError(t, err)
	require.Equal(t, "9.99 €", e.Value)
	require.InDelta(t, 50, time.Until(e.ExpiresAt).Minutes(), 1, "ten minutes are grace")
	a.local.InvalidateTag("sale")
	require.False(t, a.holds("price:42"))
}

// Instances of different releases run side by side, so these cannot change either.
func TestVersion1Coordination(t *testing.T) {
	require.Equal(t, "defter:{879}:4:shop:journal", newKeyspace("shop").journal)
	require.Equal(t, "defter:{363}:4:shop:lease:price:42", newKeyspace("shop").lease("price:42"))
	require.Equal(t, "2557", stripeOf("prices"))
	require.Equal(t,
		announcement{position{id: "0123456789abcdef", sent: 17}, "fedcba9876543210", invalidation{ofTags, []string{"a b", ""}}},
		decodeAnnouncement([]byte("0123456789abcdef17 \x01tfedcba9876543210\x03a b\x00")))
}

func TestRecordIDStatesItsLifeAndTellsWritesApart(t *testing.T) {
	id := recordID("0123456789abcdef", time.Hour)
	require.Equal(t, "\x00\x00\x00\x00\x00\x36\xee\x80", string(id[:8]), "other releases read this")
	require.NotEqual(t, id, recordID("0123456789abcdee", time.Hour))
}

func sealed(body []byte) []byte {
	return binary.BigEndian.AppendUint32(body[:len(body):len(body)], crc32.Checksum(body, castagnoli))
}

func TestR6UnreadableRecordIsAMiss(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	key := f.keys.record("k")
	overwrite := func(change func(data []byte) []byte) func() error {
		return func() error {
			data, err := f.redis.Get(bg, key).Bytes()
			require.NoError(t, err)
			return f.redis.Set(bg, key, change(data), time.Hour).Err()
		}
	}
	resealed := func(at int, mask byte) func() error {
		return overwrite(func(data []byte) []byte { data[at] ^= mask; return sealed(data[:len(data)-4]) })
	}
	f.db.put("k", "value")
	a.get("k")
	for name, c := range map[string]struct {
		damage func() error
		why    string
	}{
		"garbage":       {overwrite(func([]byte) []byte { return []byte("garbage") }), "not a whole record"},
		"empty":         {overwrite(func([]byte) []byte { return nil }), "not a whole record"},
		"cut":           {overwrite(func(data []byte) []byte { return data[:len(data)-1] }), "not a whole record"},
		"flipped bit":   {overwrite(func(data []byte) []byte { data[len(data)-5] ^= 1; return data }), "not a whole record"},
		"huge":          {overwrite(func(data []byte) []byte { return append(data, make([]byte, 4<<20)...) }), "MaxRecordBytes"},
		"bad value":     {overwrite(func(data []byte) []byte { return sealed(data[:len(data)-6]) }), "codec"},
		"later version": {resealed(2, 3), "version is 2"},
		"unknown flag":  {resealed(3, 0x80), "not a whole record"},
		"another type":  {resealed(headSize+tokenSize, 1), "another type"},
		"no expiry":     {func() error { return f.redis.Persist(bg, key).Err() }, "no expiry"},
		"a list": {func() error {
			f.redis.Del(bg, key)
			return f.redis.RPush(bg, key, "item").Err()
		}, "not a whole record"},
	} {
		require.NoError(t, c.damage())
		before := a.Stats()
		for range 2 { // the reload mends it
			a.local.Delete("k")
			require.Equal(t, "value", a.get("k"), name)
		}
		after := a.Stats()
		require.ErrorContains(t, after.LastError, c.why, name)
		before.Unreadable, before.Loads, before.SharedHits = before.Unreadable+1, before.Loads+1, before.SharedHits+1
		before.LastError = after.LastError
		require.Equal(t, before, after, name)
	}
}

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

type panickyCodec struct{ jsonCodec }

func (panickyCodec) Unmarshal([]byte, any) error { panic("in the Codec") }

func (f *fleet) tierOfAny() *Tier[any] {
	local, err := defter.New(defter.Config[string, any]{MaxEntries: 10})
	require.NoError(f, err)
	tier, err := New(local, f.redis, f.cfg)
	require.NoError(f, err)
	f.Cleanup(func() { _ = tier.Close() })
	return tier
}

func TestCodecs(t *testing.T) {
	f := newFleet(t)
	load := func(context.Context, string) (any, error) { return "loaded", nil }
	require.ErrorContains(t, f.tierOfAny().Set(bg, "k", make(chan int), defter.Options{}), "encoding the value")

	f.cfg.Codec = jsonCodec{}
	require.NoError(t, f.join().Set(bg, "k", "a string", defter.Options{}))
	require.Contains(t, f.redis.Get(bg, f.keys.record("k")).Val(), `"a string"`)
	got, err := f.tierOfAny().GetOrLoad(bg, "k", load)
	require.NoError(t, err)
	require.Equal(t, "loaded", got, "JSON would have read the other type")

	f.cfg.Codec = panickyCodec{}
	tier := f.tierOfAny()
	got, err = tier.GetOrLoad(bg, "k", load)
	require.NoError(t, err)
	require.Equal(t, "loaded", got)
	require.ErrorContains(t, tier.Stats().LastError, "in the Codec")
}

func FuzzDecodeRecord(f *testing.F) {
	fixture := readFixture(f)
	f.Add(fixture[:len(fixture)-crc32.Size])
	f.Add([]byte("dF\x01\x01" + nonce() + nonce() + "12345678\x00\xff\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = decodeRecord(body)
		r, err := decodeRecord(sealed(body)) // or the checksum would stop nearly every input
		if err != nil {
			return
		}
		require.GreaterOrEqual(t, r.grace, time.Duration(0))
		again, err := decodeRecord(r.encode())
		require.NoError(t, err)
		require.Equal(t, r, again)
	})
}
