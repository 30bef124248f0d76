package fleettest

import (
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/tier"
)

// R6 tests that a record that cannot be read is a miss, and one that cannot be stored harms no one.
func R6(t *testing.T, newFleet Maker) {
	run(t, newFleet,
		recordOverTheLimit,
		damagedRecordIsAMiss,
		newShapeForcesABreak,
		notFoundMatchesTheLoadersErrorsEverywhere,
	)
}

func recordOverTheLimit(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.Config.MaxRecordBytes = 1000
	a, b := f.Join(), f.Join()
	fits, large := strings.Repeat("x", 900), strings.Repeat("x", 1000)
	require.NoError(t, a.Set(bg, "k", fits, defter.Options{}))
	require.Equal(t, fits, b.Get("k"))

	f.DB.Put("k", large)
	require.ErrorIs(t, a.Set(bg, "k", large, defter.Options{}), defter.ErrTooLarge)
	f.Agrees("k") // each loads for itself, and waits for no lease
	require.True(t, b.Holds("k"))
	require.EqualValues(t, 2, b.Stats().Unshared)
	require.ErrorIs(t, b.Stats().LastError, defter.ErrTooLarge)
}

// sealed gives the body of a record its checksum.
func sealed(body []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(body), crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
}

// RequireUnreadable checks that the key's record is one counted miss, and that the reload mends it.
func (in *Instance) RequireUnreadable(key, why string) {
	f := in.Fleet
	f.Helper()
	want := in.Stats()
	for range 2 {
		in.Local.Delete(key)
		require.Equal(f, f.DB.Row(key), in.Get(key), why)
	}
	got := in.Stats()
	require.ErrorContains(f, got.LastError, why)
	want.Unreadable++
	want.Loads++
	want.SharedHits++
	want.LastError = got.LastError
	require.Equal(f, want, got, why)
}

func damagedRecordIsAMiss(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	f.Config.MaxRecordBytes = 1000
	a := f.Join()
	flip := func(at int, mask byte) func([]byte) []byte {
		return func(data []byte) []byte {
			data[at] ^= mask
			return sealed(data[:len(data)-crc32.Size])
		}
	}
	f.DB.Put("k", "value")
	a.Get("k")
	for _, c := range []struct {
		damage func(data []byte) []byte
		why    string
	}{
		{func([]byte) []byte { return []byte("garbage") }, "not a whole record"},
		{func([]byte) []byte { return nil }, "not a whole record"},
		{func(data []byte) []byte { return data[:len(data)-1] }, "not a whole record"},
		{func(data []byte) []byte { data[len(data)-5] ^= 1; return data }, "not a whole record"},
		{func(data []byte) []byte { return append(data, make([]byte, 1000)...) }, "MaxRecordBytes"},
		{func(data []byte) []byte { return sealed(data[:len(data)-6]) }, "codec"},
		{flip(2, 6), "version is 4"},
		{flip(3, 0x80), "not a whole record"},
		{flip(37, 1), "its shape is"},
	} {
		f.Backend.Overwrite("k", c.damage(f.Backend.Record("k")))
		a.RequireUnreadable("k", c.why)
	}
}

func newShapeForcesABreak(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	old := f.Join()
	f.Config.Shape = "in cents"
	next := f.Join()
	f.DB.Put("k", "4.50")
	old.Get("k")
	f.DB.Put("k", "450")
	next.RequireUnreadable("k", `not "in cents"`)

	f.DB.Put("k", "changed")
	require.NoError(t, old.Delete(bg, "k"))
	f.Settle()
	require.False(t, next.Holds("k"), "invalidations reach every shape")
}

func notFoundMatchesTheLoadersErrorsEverywhere(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a, b := f.Join(), f.Join()
	load := Returning("", defter.Options{}, fmt.Errorf("no order 7: %w", errors.Join(defter.ErrNotFound, sql.ErrNoRows)))
	for _, in := range []*Instance{a, b} {
		_, err := in.GetOrLoadWith(bg, "k", load)
		require.ErrorIs(t, err, defter.ErrNotFound)
		require.ErrorIs(t, err, sql.ErrNoRows)
		require.NotErrorIs(t, err, sql.ErrTxDone)
	}
	require.Equal(t, tier.Stats{SharedHits: 1}, b.Stats())
}
