package codec

import (
	"bytes"
	"encoding/binary"
	"math/big"
	"net/netip"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// unmarshalBody decodes body as the type of like.
func unmarshalBody(t testing.TB, like any, body []byte) (any, error) {
	t.Helper()
	got := reflect.New(reflect.TypeOf(like))
	err := Default{}.Unmarshal(append(marshal(t, like)[:headerSize], body...), got.Interface())
	return got.Elem().Interface(), err
}

func TestMalformedData(t *testing.T) {
	for _, c := range []struct {
		name string
		like any
		body string
	}{
		{"trailing byte", 0, "\x00\x00"},
		{"bool", false, "\x02"},
		{"int overflow", int8(0), "\x80\x02"},
		{"uint overflow", uint16(0), "\x80\x80\x04"},
		{"varint overflow", 0, "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x7f"},
		{"pointer", new(0), "\x02\x00"},
		{"repeated key", map[bool]bool{}, "\x03\x00\x00\x00\x01"},
		{"unhashable key", map[any]bool{}, "\x02\x11\x01\x00"},
		{"unknown dynamic type", []any{}, "\x02\x7f"},
		{"a bool as an error", []error{}, "\x02\x01\x01"},
		{"nanoseconds", time.Time{}, "\x00\x80\x94\xeb\xdc\x03\x00"},
		{"kind of zone", time.Time{}, "\x00\x00\x04"},
		{"unknown zone", time.Time{}, "\x00\x00\x03\x04Mars"},
		{"respelled zone", time.Time{}, "\x00\x00\x03\x0aAsia//Baku"},
		{"missing method", counter{}, "\x01\x011"},
		{"method's error", counter{}, "\x03\x01x"},
		{"method's panic", privateAmount{}, "\x02\x02\x02\x05"},
	} {
		_, err := unmarshalBody(t, c.like, []byte(c.body))
		assert.Error(t, err, c.name)
	}
}

func TestFalseLengthsAllocateLittle(t *testing.T) {
	const size = 1 << 14
	huge := binary.AppendUvarint(nil, 1<<26)
	for _, c := range []struct {
		like any
		body []byte
	}{
		{"", huge},
		{[]byte{}, huge},
		{[]struct{}{}, huge},
		{map[int]int{}, huge},
		{[][1 << 16]byte{}, append(binary.AppendUvarint(nil, size), make([]byte, size)...)},
		{(*[1 << 26]byte)(nil), []byte{1}},
		// Each of these slices would fit in the bytes that follow it.
		{nest{}, append(bytes.Repeat(binary.AppendUvarint(nil, size), 200), make([]byte, size)...)},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := unmarshalBody(t, c.like, c.body)
		runtime.ReadMemStats(&after)
		assert.ErrorIs(t, err, errShort, "%T", c.like)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(100*size), "%T", c.like)
	}
}

func everything(t testing.TB) []any {
	t.Helper()
	return []any{
		product{Name: "tea", Price: new(1.5), Sizes: []uint16{1}, Stock: map[string][]int8{"a": {1}}, Extra: []any{1, "x"}},
		node{Next: &node{Kids: []node{{}}}},
		map[any][2]complex64{1: {}, "a": {}},
		[]time.Time{{}, time.Unix(1, 0), time.Unix(1, 0).In(zone(t, "Asia/Baku"))},
		map[netip.Addr]*big.Int{netip.MustParseAddr("::1"): big.NewInt(9)},
	}
}

func TestEveryCutIsAnError(t *testing.T) {
	for _, v := range everything(t) {
		data := marshal(t, v)
		for n := range data {
			got := reflect.New(reflect.TypeOf(v))
			require.Error(t, Default{}.Unmarshal(data[:n], got.Interface()), "%T cut at %d", v, n)
			require.True(t, got.Elem().IsZero(), "%T cut at %d left part of its value", v, n)
		}
	}
}

func FuzzUnmarshal(f *testing.F) {
	values := everything(f)
	for i, v := range values {
		f.Add(uint8(i), marshal(f, v)[headerSize:])
	}
	f.Fuzz(func(t *testing.T, kind uint8, body []byte) {
		got, err := unmarshalBody(t, values[int(kind)%len(values)], body)
		if err != nil {
			return
		}
		// Marshal may still refuse a map key, such as a time in a fixed zone.
		if data, err := (Default{}).Marshal(got); err == nil {
			_, err := unmarshalBody(t, got, data[headerSize:])
			require.NoError(t, err)
		}
	})
}
