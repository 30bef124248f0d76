package fleet

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/erased"
)

func namesFor[K comparable](t *testing.T) *KeyNames {
	names, err := newKeyNames(erased.TypeOf[K]())
	require.NoError(t, err)
	return names
}

// requireName also checks that the name leads back to the key.
func requireName[K comparable](t *testing.T, key K, want string) {
	t.Helper()
	names := namesFor[K](t)
	require.Equal(t, want, names.Name(box(key)))
	back, ok := names.Key(want)
	require.True(t, ok)
	require.True(t, key == *erased.At[K](back))
}

type orderKey struct {
	tenant string
	ID     int64
}

// Other releases use these names and types, so they must never change.
func TestKeyNames(t *testing.T) {
	type label string
	requireName(t, "a,1:b,", "a,1:b,")
	requireName(t, label("a,"), "a,")
	requireName(t, -42, "-42")
	requireName(t, uint64(math.MaxUint64), "18446744073709551615")
	requireName(t, orderKey{"a,b", 7}, "3:a,b,7")
	requireName(t, [2]string{"", ","}, "0:,1:,")
	requireName(t, [3]byte{1, 2, 255}, "0102ff")
	requireName(t, [2]bool{true}, "true,false")
	requireName(t, float32(1.5), "0x1.8p+00")
	requireName(t, math.Copysign(0, -1), "0x0p+00")
	requireName(t, complex(math.Inf(1), -2), "+Inf;-0x1p+01")
	requireName(t, netip.MustParseAddrPort("[fe80::1%a,b]:80"), "11:fe80::1%a,b,80")
	requireName(t, netip.MustParseAddr("::ffff:1.2.3.4"), "14:::ffff:1.2.3.4")
	requireName(t, netip.Addr{}, "0:")
	requireName(t, struct{}{}, "")
	requireName(t, struct {
		_ *int
		n int8
	}{n: 3}, "3")

	require.Empty(t, namesFor[string](t).Type)
	require.Equal(t, "62805fe7315600d3", namesFor[orderKey](t).Type)
	require.NotEqual(t, namesFor[int](t).Type, namesFor[uint](t).Type)
}

func TestOnlyEqualKeysShareAName(t *testing.T) {
	type key struct {
		a, b string
		n    [2]int8
	}
	random := rand.New(rand.NewPCG(1, 2))
	text := func() (s string) {
		for range random.IntN(4) {
			s += string("01:,"[random.IntN(4)])
		}
		return s
	}
	names := namesFor[key](t)
	for range 5000 {
		k := key{text(), text(), [2]int8{int8(random.IntN(21) - 10), 1}}
		back, ok := names.Key(names.Name(box(k)))
		require.True(t, ok)
		require.Equal(t, k, *erased.At[key](back))
	}
}

func TestNameOfNoKey(t *testing.T) {
	for _, name := range []string{"", "1:a", "1:a,07", "9:a,7", "-1:a,7", "1:a,7,", "1:a,99999999999999999999"} {
		_, ok := namesFor[orderKey](t).Key(name)
		require.False(t, ok, name)
	}
}

func TestKeysThatCannotBeShared(t *testing.T) {
	for want, keys := range map[string]*erased.Type{
		"key is a *int":               erased.TypeOf[*int](),
		"key[i] is a interface {}":    erased.TypeOf[[1]any](),
		"key.C is a chan int":         erased.TypeOf[struct{ C chan int }](),
		"key.loc is a *time.Location": erased.TypeOf[time.Time](),
	} {
		_, err := newKeyNames(keys)
		require.ErrorContains(t, err, want)
	}
}
