// Package store makes three caches.
package store

import (
	"errors"

	"github.com/defter/defter"
)

type Row struct{ Name string }

type Store struct {
	rows  *defter.Cache[string, *Row]
	names *defter.Cache[int64, string]
	pages *defter.Cache[string, []byte]
}

func New() (*Store, error) {
	rows, err1 := defter.New(defter.Config[string, *Row]{MaxEntries: 1000})
	names, err2 := defter.New(defter.Config[int64, string]{MaxEntries: 1000})
	pages, err3 := defter.New(defter.Config[string, []byte]{MaxEntries: 1000})
	return &Store{rows, names, pages}, errors.Join(err1, err2, err3)
}

func (s *Store) Row(id string) (*Row, bool) { return s.rows.Get(id) }
