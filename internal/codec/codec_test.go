package codec

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strconv"
	"testing"
	"time"
	_ "time/tzdata" // the tests must not depend on the host's zones

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type (
	base    struct{ ID int }
	product struct {
		base
		_     int
		Name  string `json:"-"`
		Price *float64
		Sizes []uint16
		Stock map[string][]int8
		Hash  [4]byte
		Extra any
		Err   error
	}
	node struct {
		Next *node
		Kids []node
	}
	nest []nest

	private struct{ n int }

	// counter has exact methods, and redacted has lossy ones.
	counter  struct{ n float64 }
	redacted struct{ secret string }
	// level's methods are lossy too, but its structure is visible.
	level int

	// These have methods only by promotion.
	event struct {
		time.Time
		Name string
	}
	privateEvent struct {
		time.Time
		name string
	}
	privateAmount struct {
		*big.Int
		unit string
	}
)

func (c counter) MarshalText() ([]byte, error) { return fmt.Append(nil, c.n), nil }
func (c *counter) UnmarshalText(b []byte) (err error) {
	c.n, err = strconv.ParseFloat(string(b), 64)
	return err
}
func (redacted) MarshalText() ([]byte, error)    { return []byte("***"), nil }
func (r *redacted) UnmarshalText(b []byte) error { r.secret = string(b); return nil }
func (level) MarshalText() ([]byte, error)       { return []byte("unknown"), nil }
func (*level) UnmarshalText([]byte) error        { return nil }

func marshal(t testing.TB, v any) []byte {
	t.Helper()
	data, err := Default{}.Marshal(v)
	require.NoError(t, err, "%T", v)
	return data
}

func copyOf[T any](t *testing.T, v T) T {
	t.Helper()
	var got T
	require.NoError(t, Default{}.Unmarshal(marshal(t, v), &got))
	return got
}

func zone(t testing.TB, name string) *time.Location {
	t.Helper()
	loc, err := time.LoadLocation(name)
	require.NoError(t, err)
	return loc
}

func TestRoundTrip(t *testing.T) {
	shared := new(1)
	for _, want := range []any{
		true, math.MinInt, int8(-128), uint64(math.MaxUint64), uintptr(1), 1 + 2i, complex64(3i), "", "\xff\x00", level(7),
		[]byte(nil), []byte{}, []int(nil), []int{}, [][]int{nil, {}, {0}}, [0]int{}, struct{}{}, []struct{}{{}, {}},
		map[string]int(nil), map[string]int{}, map[int]struct{}{1: {}}, map[any]*int{1: nil, "1": new(0), nil: nil},
		map[string][]int{"a": {1}, "b": {2}, "c": nil}, map[time.Time]int{time.Unix(1, 0).UTC(): 1},
		(*int)(nil), new(0), new((*int)(nil)), new(""), &product{}, []*int{shared, shared},
		product{base: base{1}, Name: "tea", Price: new(0.0), Sizes: []uint16{}, Stock: map[string][]int8{"": {-1}}, Hash: [4]byte{1, 2}},
		product{Extra: map[string]any{"a": []any{1, 1.0, int64(1), nil, []string(nil), time.Second}}},
		node{Next: &node{Kids: []node{{}, {Kids: []node{}}}}},
		event{time.Unix(5, 6).UTC(), "launch"}, counter{3}, counter{}, redacted{},
		netip.Addr{}, netip.MustParseAddr("fe80::1%eth0"), netip.MustParsePrefix("10.0.0.0/8"), net.IP{10, 0, 0, 1},
		map[netip.Addr]int{netip.MustParseAddr("::1"): 1},
		big.NewInt(-5), new(big.Int).Lsh(big.NewInt(1), 200), big.NewRat(1, 3),
		&url.URL{Scheme: "https", User: url.UserPassword("u", "p"), Host: "example.com", Path: "/a b"},
	} {
		got := reflect.New(reflect.TypeOf(want))
		data := marshal(t, want)
		require.NoError(t, Default{}.Unmarshal(data, got.Interface()), "%#v", want)
		clear(data)
		assert.True(t, reflect.DeepEqual(want, got.Elem().Interface()), "want %#v\n got %#v", want, got.Elem())
	}
}

func TestRandomValuesRoundTrip(t *testing.T) {
	type inner struct {
		A int16
		B *string
		C [2]uint32
	}
	type outer struct {
		M map[int8][]inner
		P **inner
		F float32
		S [][]byte
	}
	values := rapid.Make[outer]()
	for seed := range 200 {
		want := values.Example(seed)
		require.Equal(t, want, copyOf(t, want))
	}
}

func TestFloatsKeepTheirBits(t *testing.T) {
	for _, bits := range []uint64{1 << 63, 0x7ff0000000000001, 0xfff8000000000123, 0x7ff0000000000000} {
		assert.Equal(t, bits, math.Float64bits(copyOf(t, math.Float64frombits(bits))))
	}
	type weight float32
	for _, bits := range []uint32{1 << 31, 0x7f800001, 0xffc00123, 1} {
		f := math.Float32frombits(bits)
		assert.Equal(t, bits, math.Float32bits(float32(copyOf(t, weight(f)))))
		assert.Equal(t, bits, math.Float32bits(imag(copyOf(t, complex(0, f)))))
	}
	assert.True(t, math.Signbit(copyOf(t, counter{math.Copysign(0, -1)}).n))
	assert.Len(t, copyOf(t, map[float64]int{math.NaN(): 1, -math.NaN(): 2}), 2)
}

func TestBigNumbers(t *testing.T) {
	zero := new(big.Int).Sub(big.NewInt(1), big.NewInt(1)) // differs in memory from big.Int{}
	assert.Zero(t, copyOf(t, zero).Sign())
	third := new(big.Float).SetPrec(300).Quo(big.NewFloat(1), big.NewFloat(3))
	got := copyOf(t, third)
	assert.Zero(t, got.Cmp(third))
	assert.Equal(t, uint(300), got.Prec())
}

func TestTimesKeepTheirZone(t *testing.T) {
	now := time.Now()
	for _, want := range []time.Time{{}, now.UTC(), now.Round(0), time.Date(-5000, 1, 1, 0, 0, 0, 1, time.UTC)} {
		assert.True(t, want == copyOf(t, want), want) //nolint:staticcheck // the representation is the point
	}
	assert.True(t, now.Equal(copyOf(t, now)))
	for _, loc := range []*time.Location{zone(t, "Europe/Oslo"), zone(t, "Etc/GMT+5"), time.FixedZone("", 3601), time.FixedZone("CET", -1)} {
		want := time.Date(2030, 1, 1, 0, 0, 0, 0, loc)
		got := copyOf(t, want)
		assert.Equal(t, loc.String(), got.Location().String())
		assert.True(t, got.Equal(want))
		assert.Equal(t, want.AddDate(0, 6, 0).String(), got.AddDate(0, 6, 0).String())
	}
}

func TestLocalTimeFromAnotherHostKeepsItsClock(t *testing.T) {
	data := marshal(t, time.Time{})[:headerSize]
	data = append(data, 0, 0, zoneLocal, 3, 'F', 'A', 'R', 120)
	var got time.Time
	require.NoError(t, Default{}.Unmarshal(data, &got))
	assert.Equal(t, "1970-01-01 00:01:00 +0001 FAR", got.String())
}

func TestInterfaceAsTarget(t *testing.T) {
	for _, held := range dynamicTypes {
		want := reflect.Zero(held).Interface()
		assert.Equal(t, want, copyOf(t, want))
		assert.Equal(t, []any{want}, copyOf(t, []any{want}))
	}
	type Duration int64
	assert.ErrorContains(t, Default{}.Unmarshal(marshal(t, Duration(1)), new(any)), "concrete type")
	assert.Error(t, Default{}.Unmarshal(marshal(t, 1), new(error)))
}

func TestRefusals(t *testing.T) {
	loop := &node{}
	loop.Next = loop
	ring := nest{nil}
	ring[0] = ring
	mirror := map[string]any{}
	mirror["self"] = mirror
	type embedsPointer struct{ *base }
	type embedsOpaque struct{ counter }
	type hidesOpaque struct {
		counter
		redacted
	}
	assert.Equal(t, embedsOpaque{counter{1}}, copyOf(t, embedsOpaque{counter{1}}))

	for _, c := range []struct {
		value any
		want  string
	}{
		{private{1}, "unexported field n"},
		{map[string][]*private(nil), "unexported field n"},
		{embedsPointer{}, "unexported field base"},
		{hidesOpaque{counter: counter{1}, redacted: redacted{}}, "unexported field counter"},
		{struct{ F func() }{}, "field F: a func()"},
		{make(chan int), "chan int"},
		{product{Extra: base{}}, "interface holds a codec.base"},
		{product{Err: errors.New("x")}, "interface holds"},
		{map[*int]int{new(1): 1}, "would not equal its copy"},
		{map[time.Time]int{time.Now(): 1}, "would not equal its copy"},
		{redacted{"key"}, "comes back different"},
		{privateEvent{time.Unix(1, 0).UTC(), "lost"}, "comes back different"},
		{privateAmount{big.NewInt(1), "lost"}, "panic"},
		{loop, "contains itself"},
		{ring, "contains itself"},
		{mirror, "contains itself"},
		{make([]struct{}, MaxSize+1), "more than 256 MiB"},
	} {
		_, err := Default{}.Marshal(c.value)
		assert.ErrorContains(t, err, c.want, "%T", c.value)
	}
}

func TestDepth(t *testing.T) {
	var list *node
	for range MaxDepth {
		list = &node{Next: list}
	}
	data := marshal(t, list)
	require.NoError(t, Default{}.Unmarshal(data, new(*node)))
	_, err := Default{}.Marshal(&node{Next: list})
	require.ErrorIs(t, err, errDeep)
	deeper := append(append(data[:headerSize:headerSize], 1), append(data[headerSize:], 0)...)
	require.ErrorIs(t, Default{}.Unmarshal(deeper, new(*node)), errDeep)

	shared := &node{}
	list = &node{Kids: []node{{Next: shared}, {Next: shared}}}
	for range 2 * cycleDepth {
		list = &node{Next: list}
	}
	assert.Equal(t, list, copyOf(t, list), "sharing is no cycle")
}

func TestAnotherTypeIsAnError(t *testing.T) {
	type celsius float64
	type fahrenheit float64
	values := []any{
		0, int64(0), uint(0), time.Duration(0), false, "", []byte(nil), (*int)(nil), []int(nil), [1]int{}, [2]int{},
		0.0, celsius(0), fahrenheit(0), map[int]string(nil), map[string]int(nil), base{}, counter{}, redacted{}, netip.Addr{},
		struct{ ID int }{}, struct{ N int }{}, struct{ ID uint }{}, struct{ A, B int }{}, struct{ B, A int }{},
	}
	for i, written := range values {
		for j, read := range values {
			err := Default{}.Unmarshal(marshal(t, written), reflect.New(reflect.TypeOf(read)).Interface())
			if i != j {
				assert.ErrorContains(t, err, "another type", "%T as %T", written, read)
				assert.NotEqual(t, Fingerprint(reflect.TypeOf(written)), Fingerprint(reflect.TypeOf(read)))
			}
		}
	}
}

func TestUnmarshalReplacesOrLeavesAlone(t *testing.T) {
	data := marshal(t, map[string]int{"new": 1})
	got := map[string]int{"old": 1}
	require.Error(t, Default{}.Unmarshal(data[:len(data)-1], &got))
	assert.Equal(t, map[string]int{"old": 1}, got)
	require.NoError(t, Default{}.Unmarshal(data, &got))
	assert.Equal(t, map[string]int{"new": 1}, got)

	for _, target := range []any{nil, got, (*map[string]int)(nil)} {
		assert.ErrorContains(t, Default{}.Unmarshal(data, target), "non-nil pointer")
	}
	data[0]++
	assert.ErrorContains(t, Default{}.Unmarshal(data, &got), "version 2")
}

// TestStoredForm pins bytes that are stored data: never change what it expects.
func TestStoredForm(t *testing.T) {
	for _, c := range []struct {
		value             any
		description, body string
	}{
		{-2, "int", "03"},
		{uint8(200), "uint8", "c8"},
		{uint16(200), "uint16", "c801"},
		{[2]bool{true}, "[2]bool", "0100"},
		{float32(1), "float32", "0000803f"},
		{1i, "complex128", "0000000000000000000000000000f03f"},
		{"hi", "string", "026869"},
		{[][]byte{nil, {}, {200}}, "[][]uint8", "04000102c8"},
		{map[string]struct{}{"a": {}}, "map[string]{}", "02016100"},
		{node{Next: &node{}}, "node={Next *#0;Kids []#0;}", "01000000"},
		{[]any{nil, true, "", time.Duration(1), map[string]any{}}, "[]interface", "0600010102001002" + "1901"},
		{event{time.Unix(1, 2).UTC(), ""}, "event={Time time.Time;Name string;}", "02020000"},
		{time.Unix(1, 2).In(time.FixedZone("X", -1)), "time.Time", "020202015801"},
		{time.Unix(1, 2).In(zone(t, "Asia/Baku")), "time.Time", "02020309" + "417369612f42616b75"},
		{netip.MustParseAddr("1.2.3.4"), "net/netip.Addr", "010401020304"},
		{big.NewInt(5), "*math/big.Int", "0102020205"},
	} {
		data := marshal(t, c.value)
		assert.Equal(t, binary.LittleEndian.AppendUint64([]byte{1}, xxhash.Sum64String(c.description)), data[:headerSize], c.description)
		assert.Equal(t, c.body, hex.EncodeToString(data[headerSize:]), c.description)
	}
	assert.Equal(t, "[interface {} bool string int int8 int16 int32 int64 uint uint8 uint16 uint32 uint64 float32 float64 "+
		"time.Time time.Duration []uint8 []string []int []int64 []float64 []interface {} "+
		"map[string]string map[string]int map[string]interface {}]", fmt.Sprint(dynamicTypes[:26]))
}
