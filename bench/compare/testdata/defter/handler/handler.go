// Package handler names no cache.
package handler

import "github.com/defter/defter/bench/compare/testdata/defter/store"

func Has(s *store.Store, id string) bool {
	_, ok := s.Row(id)
	return ok
}
