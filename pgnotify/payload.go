package pgnotify

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/defter/defter/internal/fleet"
)

const (
	maxPayload = 7999    // PostgreSQL's limit
	pieceBytes = 5700    // of a message; base64 makes them 7,600
	maxMessage = 4 << 20 // a longer one becomes a Clear

	clearPayload = `{"clear":true}`
)

var everything = fleet.Invalidation{Kind: fleet.OfAll}

// A message is the JSON that docs/postgres.md specifies. Triggers and other programs write it too, so it can only grow.
type message struct {
	Keys       []string `json:"keys,omitempty"`
	KeysBase64 [][]byte `json:"keys_base64,omitempty"`
	Tags       []string `json:"tags,omitempty"`
	TagsBase64 [][]byte `json:"tags_base64,omitempty"`
	Clear      bool     `json:"clear,omitempty"`
	Piece      *piece   `json:"piece,omitempty"`
}

// A piece is a part of a message that is too long for one payload. A transaction's notifications arrive
// together and in order, but equal ones are folded into one. The ID keeps the pieces of two messages unequal.
type piece struct {
	ID     string `json:"id"`
	N      int    `json:"n"` // from 1
	Of     int    `json:"of"`
	Base64 []byte `json:"base64"`
}

// encode returns the payloads for an invalidation. They are ASCII, which suits a database of any encoding,
// and have no newline.
func encode(inv fleet.Invalidation) []string {
	var m message
	switch inv.Kind {
	case fleet.OfKeys:
		m.Keys, m.KeysBase64 = splitASCII(inv.Names)
	case fleet.OfTags:
		m.Tags, m.TagsBase64 = splitASCII(inv.Names)
	default:
		return []string{clearPayload}
	}
	whole := m.marshal()
	switch {
	case len(whole) <= maxPayload:
		return []string{string(whole)}
	case len(whole) > maxMessage:
		return []string{clearPayload}
	}
	digest := sha256.Sum256(whole)
	parts := slices.Collect(slices.Chunk(whole, pieceBytes))
	payloads := make([]string, len(parts))
	for i, part := range parts {
		p := piece{ID: hex.EncodeToString(digest[:]), N: i + 1, Of: len(parts), Base64: part}
		payloads[i] = string(message{Piece: &p}.marshal())
	}
	return payloads
}

func splitASCII(names []string) (ascii []string, others [][]byte) {
	for _, name := range names {
		if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
			others = append(others, []byte(name))
		} else {
			ascii = append(ascii, name)
		}
	}
	return ascii, others
}

func (m message) marshal() []byte {
	data, _ := json.Marshal(m) // no field can fail
	return data
}

var errPieces = errors.New("a message's pieces are incomplete, out of order or too long")

// A decoder reads one connection's payloads. After an error, the cache must be emptied.
type decoder struct {
	joined piece // the pieces so far of an unfinished message; N is 0 if there is none
}

// decode returns no invalidation for a piece that is not the last.
func (d *decoder) decode(payload string) ([]fleet.Invalidation, error) {
	m, err := unmarshal([]byte(payload))
	if err != nil {
		return nil, errors.Join(err, d.finish())
	}
	if m.Piece == nil {
		if err := d.finish(); err != nil {
			return nil, err
		}
		return m.invalidations()
	}

	sofar, next := d.joined, *m.Piece
	d.joined = piece{}
	related := sofar.N == 0 || next.ID == sofar.ID && next.Of == sofar.Of
	if !related || next.N != sofar.N+1 || len(sofar.Base64)+len(next.Base64) > maxMessage {
		return nil, errPieces
	}
	sofar.Base64 = append(sofar.Base64, next.Base64...)
	next.Base64 = sofar.Base64
	if next.N < next.Of {
		d.joined = next
		return nil, nil
	}
	m, err = unmarshal(next.Base64)
	if err != nil {
		return nil, err
	}
	return m.invalidations()
}

// finish is for when no more pieces can come. It fails if a message lacks some.
func (d *decoder) finish() error {
	if d.joined.N == 0 {
		return nil
	}
	d.joined = piece{}
	return errPieces
}

func unmarshal(data []byte) (m message, err error) {
	in := json.NewDecoder(bytes.NewReader(data))
	in.DisallowUnknownFields()
	if err := in.Decode(&m); err != nil {
		return m, fmt.Errorf("not a message: %w", err)
	}
	if len(bytes.TrimSpace(data[in.InputOffset():])) > 0 {
		return m, errors.New("text follows the message")
	}
	if m.Piece != nil && (m.Clear || m.hasNames()) {
		return m, errors.New("a piece is not alone in its payload")
	}
	return m, nil
}

func (m message) hasNames() bool {
	return m.Keys != nil || m.KeysBase64 != nil || m.Tags != nil || m.TagsBase64 != nil
}

func (m message) invalidations() (all []fleet.Invalidation, err error) {
	if m.Clear {
		return []fleet.Invalidation{everything}, nil
	}
	if !m.hasNames() {
		return nil, errors.New("the message names nothing")
	}
	// Package json puts this rune in the place of what is not Unicode, which makes it another name.
	replaced := func(name string) bool { return strings.ContainsRune(name, utf8.RuneError) }
	if slices.ContainsFunc(m.Keys, replaced) || slices.ContainsFunc(m.Tags, replaced) {
		return nil, errors.New("a name is not UTF-8")
	}
	add := func(kind fleet.Kind, names []string, others [][]byte) {
		for _, name := range others {
			names = append(names, string(name))
		}
		if len(names) > 0 {
			all = append(all, fleet.Invalidation{Kind: kind, Names: names})
		}
	}
	add(fleet.OfKeys, m.Keys, m.KeysBase64)
	add(fleet.OfTags, m.Tags, m.TagsBase64)
	return all, nil
}
