package snapshot

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/codec"
	"github.com/defter/defter/internal/erased"
)

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

// A thrifty codec reuses the buffer that it returns, and keeps the one that it is given.
type thrifty struct{ buf [1]byte }

func (c *thrifty) Marshal(v any) ([]byte, error) {
	c.buf[0] = v.(*[1]byte)[0]
	return c.buf[:], nil
}

func (*thrifty) Unmarshal(data []byte, v any) error {
	*v.(**[1]byte) = (*[1]byte)(data)
	return nil
}

func coderOf[K comparable, V any](t testing.TB, c Codec) *Coder {
	t.Helper()
	coder, err := NewCoder(c, erased.KeysOf[K](), erased.TypeOf[V]())
	require.NoError(t, err)
	return coder
}

func variable[T any](v T) erased.Ptr { return erased.To(&erased.Var[T]{V: v}) }

func TestKeyMustEqualItsCopy(t *testing.T) {
	var r Record
	for _, key := range []any{nil, 1, "a", time.Unix(1, 0).UTC()} {
		assert.NoError(t, coderOf[any, int](t, codec.Default{}).Encode(&r, variable(key), variable(0)), key)
	}
	for _, err := range []error{
		coderOf[*int, int](t, codec.Default{}).Encode(&r, variable(new(1)), variable(0)),
		coderOf[time.Time, int](t, codec.Default{}).Encode(&r, variable(time.Now()), variable(0)),
		coderOf[any, int](t, jsonCodec{}).Encode(&r, variable(any(1)), variable(0)),
	} {
		assert.ErrorContains(t, err, "would not equal its copy")
	}
}

func TestUnhashableKeyIsAnError(t *testing.T) {
	_, _, err := coderOf[any, int](t, jsonCodec{}).Decode(&Record{Key: []byte("[1]"), Value: []byte("1")})
	assert.ErrorContains(t, err, "cannot be hashed")
}

func TestCheckNamesTheDifference(t *testing.T) {
	type cents int
	exact, custom := coderOf[string, int](t, codec.Default{}), coderOf[string, int](t, jsonCodec{})
	assert.NoError(t, exact.Check(exact.Header()))
	assert.NoError(t, custom.Check(custom.Header()))
	assert.ErrorContains(t, exact.Check(custom.Header()), "this cache has none")
	assert.ErrorContains(t, custom.Check(exact.Header()), "saved with the default codec")
	assert.ErrorContains(t, exact.Check(coderOf[int, int](t, codec.Default{}).Header()), "keys are not of type string")
	assert.ErrorContains(t, custom.Check(coderOf[string, cents](t, jsonCodec{}).Header()), "values are not of type int")
}

func TestCodecErrorsAreReturned(t *testing.T) {
	coder := coderOf[string, any](t, jsonCodec{})
	assert.ErrorContains(t, coder.Encode(new(Record), variable(""), variable(any(t.Name))), "encoding a value: json")
	_, _, err := coder.Decode(&Record{Key: []byte(`""`), Value: []byte("{")})
	assert.ErrorContains(t, err, "decoding a value")
	_, _, err = coder.Decode(&Record{Key: []byte("1"), Value: []byte("1")})
	assert.ErrorContains(t, err, "decoding a key: json")
}

func TestCodecSharesNoBuffer(t *testing.T) {
	var f field
	c := new(thrifty)
	require.NoError(t, f.init(c, erased.TypeOf[*[1]byte]()))
	data, err := f.encode(variable(&[1]byte{1}))
	require.NoError(t, err)
	c.buf[0] = 2
	got, err := f.decode(data)
	require.NoError(t, err)
	data[0] = 3
	assert.Equal(t, [1]byte{1}, **erased.At[*[1]byte](got))
}

func TestDecodedValuesShareNothing(t *testing.T) {
	for _, c := range []Codec{codec.Default{}, jsonCodec{}} {
		coder := coderOf[int, []int](t, c)
		var got [][]int
		for _, value := range [][]int{{1, 2}, {3}, nil} {
			var r Record
			require.NoError(t, coder.Encode(&r, variable(0), variable(value)))
			_, decoded, err := coder.Decode(&r)
			require.NoError(t, err)
			got = append(got, *erased.At[[]int](decoded))
		}
		assert.Equal(t, [][]int{{1, 2}, {3}, nil}, got)
	}
}

func TestCustomCodecChecksStructTags(t *testing.T) {
	type Product struct{ Price int }
	saved := coderOf[string, Product](t, jsonCodec{}).Header()
	{
		type Product struct {
			Price int `json:"cents"`
		}
		assert.ErrorContains(t, coderOf[string, Product](t, jsonCodec{}).Check(saved), "has changed since")
	}
}
