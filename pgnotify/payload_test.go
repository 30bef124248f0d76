package pgnotify

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/fleet"
)

func decodeAll(payloads ...string) (all []fleet.Invalidation, err error) {
	var d decoder
	for _, payload := range payloads {
		invalidations, err := d.decode(payload)
		if err != nil {
			return nil, err
		}
		all = append(all, invalidations...)
	}
	return all, d.finish()
}

// Installed triggers and other programs send these, so every later release must read them.
func TestPayloadFixture(t *testing.T) {
	data, err := os.ReadFile("testdata/payloads.json")
	require.NoError(t, err)
	var cases []struct {
		Payloads, Keys, Tags []string
		Clear                bool
		Sent                 bool // a Listener sends just this
	}
	require.NoError(t, json.Unmarshal(data, &cases))
	require.NotEmpty(t, cases)
	for _, c := range cases {
		var want []fleet.Invalidation
		if c.Keys != nil {
			want = append(want, fleet.Invalidation{Kind: fleet.OfKeys, Names: c.Keys})
		}
		if c.Tags != nil {
			want = append(want, fleet.Invalidation{Kind: fleet.OfTags, Names: c.Tags})
		}
		if c.Clear {
			want = append(want, everything)
		}
		got, err := decodeAll(c.Payloads...)
		require.NoError(t, err)
		require.Equal(t, want, got)
		if c.Sent {
			require.Equal(t, c.Payloads, encode(want[0]))
		}
	}
}

func TestPayloadsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		names := make([]string, 1+random.IntN(4))
		for i := range names {
			name, alphabet := make([]byte, random.IntN(1<<random.IntN(16))), 128<<random.IntN(2)
			for j := range name {
				name[j] = byte(random.IntN(alphabet))
			}
			names[i] = string(name)
		}
		payloads := encode(fleet.Invalidation{Kind: fleet.OfKeys, Names: names})
		for _, payload := range payloads {
			require.Less(t, len(payload), 8000)
			require.False(t, strings.ContainsFunc(payload, func(r rune) bool { return r < ' ' || r > 127 }))
		}
		got, err := decodeAll(payloads...)
		require.NoError(t, err)
		require.Len(t, got, 1)
		require.ElementsMatch(t, names, got[0].Names)
	}
}

func TestPayloadsThatCannotBeUnderstood(t *testing.T) {
	long := func(letter string) []string {
		return encode(fleet.Invalidation{Kind: fleet.OfKeys, Names: []string{strings.Repeat(letter, 2*pieceBytes)}})
	}
	a, b := long("a"), long("b")
	var endless []string
	for n := range maxMessage/pieceBytes + 1 {
		endless = append(endless, string(message{Piece: &piece{N: n + 1, Of: 1 << 30, Base64: make([]byte, pieceBytes)}}.marshal()))
	}
	var d decoder
	var err error
	for _, payload := range endless {
		_, err = d.decode(payload)
	}
	require.ErrorIs(t, err, errPieces)

	for i, payloads := range [][]string{
		{""}, {"tea"}, {"null"}, {"{}"}, {`{"clear":false}`}, {`{"keys":null}`}, {`{"keys":[1]}`},
		{`{"keys":["a"],"later":1}`}, {`{"keys":["a"]}{"keys":["b"]}`}, {`{"keys_base64":["!"]}`},
		{"{\"keys\":[\"\xe9\"]}"}, {`{"tags":["\ud800"]}`},
		{`{"keys":["a"],"piece":{"n":1,"of":1,"base64":"eyJrZXlzIjpbXX0="}}`},
		{a[0], a[1]}, {a[1], a[2]}, {a[0], a[2]}, {a[0], b[1], a[2]}, {a[0], `{"keys":["a"]}`, a[1], a[2]},
	} {
		_, err := decodeAll(payloads...)
		require.Error(t, err, "case %d", i)
	}
}
