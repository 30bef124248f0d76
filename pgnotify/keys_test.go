package pgnotify_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/pgnotify"
)

func TestP7KeysAndTagsOfAnyLengthAndContent(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	s.exec("CREATE TABLE notes (id text)")
	s.exec(pgnotify.TriggerSQL(s.name, "notes", "id"))
	in := s.join()
	texts := []string{"", " ", "a\nb\t\x01", `"\'<>,`, "é😀", strings.Repeat("😀", 30_000), strings.Repeat("x", 1<<20)}
	for n := 7985; n <= 7987; n++ { // around the longest payload
		texts = append(texts, strings.Repeat("x", n))
	}
	for _, name := range slices.Concat(texts, []string{"\x00", "\xff\xfe", "\uFFFD"}) {
		in.fill(name, "kept")
		require.NoError(t, in.Delete(ctx, s.pool, name))
		in.requireOnly("kept")
		require.NoError(t, in.cache.SetWith("tagged", "old", defter.Options{Tags: []string{name}}))
		require.NoError(t, in.InvalidateTag(ctx, s.pool, name))
		in.requireOnly("kept")
	}
	for _, key := range texts {
		in.fill(key)
		s.exec("INSERT INTO notes VALUES ($1)", key)
		in.requireOnly("kept")
	}

	huge := strings.Repeat("x", 5<<20)
	require.NoError(t, in.Delete(ctx, s.pool, huge))
	in.requireOnly()
	in.fill("kept")
	s.exec("INSERT INTO notes VALUES ($1)", huge)
	in.requireOnly()
	require.Zero(t, in.Stats().Errors)
}

func TestP7PiecesSurviveTheFoldingOfDuplicates(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	in := s.join()
	long := strings.Repeat("x", 30_000)
	in.fill(long+"a", long+"b", "kept")
	tx := s.begin()
	for _, key := range []string{long + "a", long + "b", long + "a"} {
		require.NoError(t, in.Delete(ctx, tx, key))
	}
	require.NoError(t, tx.Commit(ctx))
	in.requireOnly("kept")
}

func TestP7APayloadThatCannotBeUnderstoodEmptiesTheCache(t *testing.T) {
	s := newSite(t)
	in := join(s, setup[int]{})
	for i, payload := range []string{"", "1", `{"keys":["one"]}`, `{"piece":{"id":"a","n":1,"of":2,"base64":""}}`} {
		in.fill(1, 2)
		s.notify(payload)
		in.requireOnly()
		require.EqualValues(t, i+1, in.Stats().Errors)
		require.ErrorContains(t, in.Stats().LastError, "emptied the cache")
	}
}

type uuid [16]byte

func (u uuid) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:]), nil
}

func (u *uuid) UnmarshalText(text []byte) error {
	data, err := hex.DecodeString(strings.ReplaceAll(string(text), "-", ""))
	copy(u[:], data)
	return err
}

// A size has a text that loses all but two values.
type size int

func (s size) MarshalText() ([]byte, error) {
	return []byte([]string{"small", "large"}[min(s, 1)]), nil
}

func (s *size) UnmarshalText(text []byte) error {
	*s = size(slices.Index([]string{"small", "large"}, string(text)))
	if *s < 0 {
		return errors.New("no such size")
	}
	return nil
}

// checkKey has Delete and a trigger each remove the key alone. The text is its value in the column and the payload.
func checkKey[K comparable](t *testing.T, key, other K, columnType, text string) {
	t.Helper()
	s := newSite(t)
	s.exec("CREATE TABLE typed (id " + columnType + ")")
	s.exec(pgnotify.TriggerSQL(s.name, "typed", "id"))
	in := join(s, setup[K]{})
	for _, write := range []func(){
		func() { require.NoError(t, in.Delete(t.Context(), s.pool, key)) },
		func() { s.exec("INSERT INTO typed VALUES ('" + text + "')") },
	} {
		in.fill(key, other)
		require.Equal(t, []string{`{"keys":["` + text + `"]}`}, s.payloadsOf(write))
		in.requireOnly(other)
	}
}

func TestTypesOfKey(t *testing.T) {
	type name string
	type pair struct {
		Tenant string
		ID     int
	}
	checkKey[name](t, "tea", "", "varchar(9)", "tea")
	checkKey[int64](t, math.MinInt64, 0, "bigint", "-9223372036854775808")
	checkKey[uint64](t, math.MaxUint64, 0, "numeric", "18446744073709551615")
	checkKey(t, uuid{0: 0xab, 15: 1}, uuid{}, "uuid", "ab000000-0000-0000-0000-000000000001")
	checkKey(t, netip.MustParseAddr("192.0.2.1"), netip.Addr{}, "text", "192.0.2.1")
	checkKey[size](t, 1, 0, "text", "large")
	checkKey[size](t, 7, 1, "int", "7")
	checkKey(t, pair{"acme", 7}, pair{"acme", 8}, "text", "4:acme,7")
}

// A program may ask for the key as it wrote it, or as it read it back, with the padding.
func TestTheTriggerCoversBothSpellingsOfAPaddedColumn(t *testing.T) {
	for _, columnType := range []string{"char(5)", "code"} {
		s := newSite(t)
		s.exec("CREATE DOMAIN code AS char(5); CREATE TABLE padded (id " + columnType + ")")
		s.exec(pgnotify.TriggerSQL(s.name, "padded", "id"))
		texts, numbers := s.join(), join(s, setup[int]{})
		for _, write := range []string{"INSERT INTO padded VALUES ('12')", "DELETE FROM padded"} {
			texts.fill("12", "12   ", "13")
			numbers.fill(12, 13)
			s.exec(write)
			texts.requireOnly("13")
			numbers.requireOnly(13)
		}
	}
}
