// Package store makes three caches.
package store

import (
	"errors"

	"github.com/maypok86/otter/v2"
)

type Row struct{ Name string }

type Store struct {
	rows  *otter.Cache[string, *Row]
	names *otter.Cache[int64, string]
	pages *otter.Cache[string, []byte]
}

func New() (*Store, error) {
	rows, err1 := otter.New(&otter.Options[string, *Row]{MaximumSize: 1000})
	names, err2 := otter.New(&otter.Options[int64, string]{MaximumSize: 1000})
	pages, err3 := otter.New(&otter.Options[string, []byte]{MaximumSize: 1000})
	return &Store{rows, names, pages}, errors.Join(err1, err2, err3)
}

func (s *Store) Row(id string) (*Row, bool) { return s.rows.GetIfPresent(id) }
