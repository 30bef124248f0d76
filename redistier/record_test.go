package redistier

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/tier"
)

// Each fixture was written by the first release of its version, and must never be written again.
func TestRecordsOfEveryVersionAreServed(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"testdata/record-v1.bin", "../internal/fleet/testdata/record-v2.bin", "../internal/fleet/testdata/record-v3.bin"} {
		t.Run(path.Base(file), func(t *testing.T) { testFixtureIsServed(t, file) })
	}
}

func testFixtureIsServed(t *testing.T, file string) {
	fixture, err := os.ReadFile(file)
	require.NoError(t, err)
	f := fleetOn(t, deploy(t, "single"))
	f.Config.Namespace = "shop"
	a := f.join()
	for key, value := range map[string]string{
		"defter:{363}:4:shop:record:price:42": string(fixture),
		"defter:{363}:4:shop:guard":           "guard-0123456789",
		"defter:{509}:4:shop:tag:prices":      "prices-012345678",
		"defter:{824}:4:shop:tag:sale":        "sale-0123456789a",
	} {
		require.NoError(t, f.redis.Set(bg, key, value, time.Hour).Err())
	}
	e, err := a.GetOrLoadWith(bg, "price:42", f.DB.Load)
	require.NoError(t, err)
	require.Equal(t, "9.99 €", e.Value)
	require.InDelta(t, 50, time.Until(e.ExpiresAt).Minutes(), 1, "ten minutes are grace")
	a.Local.InvalidateTag("sale")
	require.False(t, a.Holds("price:42"))

	f.Config.Shape = "another"
	b := f.join()
	require.Empty(t, b.Get("price:42"), "a forced break reaches every version")
	require.EqualValues(t, 1, b.Stats().Unreadable)
}

// Instances of different releases run side by side, so these cannot change either.
func TestVersion1Coordination(t *testing.T) {
	require.Equal(t, "defter:{879}:4:shop:journal", newKeyspace("shop").journal)
	require.Equal(t, "defter:{363}:4:shop:lease:price:42", newKeyspace("shop").lease("price:42"))
	require.Equal(t, "2557", stripeOf("prices"))
	at, announcement := splitPayload("0123456789abcdef17 \x01tfedcba9876543210\x03a b\x00")
	require.Equal(t, position{id: "0123456789abcdef", sent: 17}, at)
	sender, inv := fleet.DecodeAnnouncement(announcement)
	require.Equal(t, "fedcba9876543210", sender)
	require.Equal(t, fleet.Invalidation{Kind: fleet.OfTags, Names: []string{"a b", ""}}, inv)
}

func TestR6KeyOfAnotherKindIsAMiss(t *testing.T) {
	f := newFleet(t)
	a, key := f.join(), f.keys.record("k")
	f.DB.Put("k", "value")
	a.Get("k")
	require.NoError(t, f.redis.Persist(bg, key).Err())
	a.RequireUnreadable("k", "no expiry")

	require.NoError(t, f.redis.Del(bg, key).Err())
	require.NoError(t, f.redis.RPush(bg, key, "item").Err())
	a.RequireUnreadable("k", "not a whole record")
}

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

type panickyCodec struct{ jsonCodec }

func (panickyCodec) Unmarshal([]byte, any) error { panic("in the Codec") }

// tierOf starts an instance with another type of value.
func tierOf[V any](f *rig) *Tier[V] {
	local, err := defter.New(defter.Config[string, V]{MaxEntries: 10})
	require.NoError(f, err)
	started, err := New(local, f.redis, f.config(f.Config))
	require.NoError(f, err)
	f.Cleanup(func() { _ = started.Close() })
	return started
}

// readAs reads the key on a new instance, whose loader returns the zero value.
func readAs[V any](f *rig, key string) (V, Stats) {
	reader := tierOf[V](f)
	value, err := reader.GetOrLoad(bg, key, func(context.Context, string) (zero V, _ error) { return zero, nil })
	require.NoError(f, err)
	return value, reader.Stats()
}

// Each block declares its own Product, as another release would.
func TestR6ChangedStructIsAMiss(t *testing.T) {
	f := newFleet(t)
	f.Config.Codec = jsonCodec{}
	type Product struct{ Price int }
	for _, key := range []string{"same", "renamed", "retagged", "extended"} {
		require.NoError(t, tierOf[Product](f).Set(bg, key, Product{450}, defter.Options{}))
	}
	first := tier.ShapeOf[Product]()
	requireMiss := func(_ any, stats Stats) {
		require.ErrorContains(t, stats.LastError, fmt.Sprintf("its shape is %q", first))
		require.Equal(t, Stats{Loads: 1, Unreadable: 1, LastError: stats.LastError}, stats)
	}
	{
		type Product struct{ Price int }
		got, _ := readAs[Product](f, "same")
		require.Equal(t, Product{450}, got)
	}
	{
		type Product struct{ Cents int }
		requireMiss(readAs[Product](f, "renamed"))
	}
	{
		type Product struct {
			Price int `json:"cents"`
		}
		requireMiss(readAs[Product](f, "retagged"))
	}
	{
		type Product struct{ Price, Stock int }
		f.Config.Shape = first
		got, _ := readAs[Product](f, "extended")
		require.Equal(t, Product{450, 0}, got)
		require.NoError(t, tierOf[Product](f).Set(bg, "back", Product{500, 3}, defter.Options{}))
	}
	f.Config.Shape = ""
	got, _ := readAs[Product](f, "back")
	require.Equal(t, Product{500}, got)
}

// It is not parallel, since it takes over the log.
func TestTypeThatCanNeverBeEncodedIsReportedAtOnce(t *testing.T) {
	var logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	f := fleetOn(t, deploy(t, "single"))
	type message struct{ state int }

	unshared := tierOf[*message](f)
	require.Regexp(t, "ERROR redistier: no value can be shared.*unexported field state", logged.String())
	require.ErrorContains(t, unshared.Stats().LastError, "unexported field state")
	got, err := unshared.GetOrLoad(bg, "k", func(context.Context, string) (*message, error) { return &message{7}, nil })
	require.NoError(t, err)
	require.Equal(t, 7, got.state)

	logged.Reset()
	tierOf[any](f)
	f.Config.Codec = jsonCodec{}
	tierOf[*message](f)
	require.Empty(t, logged.String())
}

func TestCodecs(t *testing.T) {
	f := newFleet(t)
	load := func(context.Context, string) (any, error) { return "loaded", nil }
	require.ErrorContains(t, tierOf[any](f).Set(bg, "k", make(chan int), defter.Options{}), "encoding the value")

	f.Config.Codec = jsonCodec{}
	require.NoError(t, f.join().Set(bg, "k", "a string", defter.Options{}))
	require.Contains(t, f.redis.Get(bg, f.keys.record("k")).Val(), `"a string"`)
	got, err := tierOf[any](f).GetOrLoad(bg, "k", load)
	require.NoError(t, err)
	require.Equal(t, "loaded", got, "JSON would have read the other type")

	f.Config.Codec = panickyCodec{}
	reader := tierOf[any](f)
	got, err = reader.GetOrLoad(bg, "k", load)
	require.NoError(t, err)
	require.Equal(t, "loaded", got)
	require.ErrorContains(t, reader.Stats().LastError, "in the Codec")
}
