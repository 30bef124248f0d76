package table

import "github.com/defter/defter/internal/erased"

var nothing = erased.TypeOf[struct{}]()

// SetConfig returns the Config of Sets.
func SetConfig(keys *erased.Keys) *Config { return (&Config{Keys: keys, Values: nothing}).Init() }

// A Set is a set of keys, for one goroutine at a time.
type Set struct {
	config *Config
	table  *Table // nil while it is empty
}

// NewSet needs a Config from SetConfig.
func (c *Config) NewSet() Set { return Set{config: c} }

// Len returns the number of keys.
func (s *Set) Len() int {
	if s.table == nil {
		return 0
	}
	return s.table.Len()
}

// Has reports whether the key is in the set.
func (s *Set) Has(key erased.Key) bool { return s.table != nil && s.table.Find(key).Found() }

// Add accepts a borrowed key.
func (s *Set) Add(key erased.Key) {
	if s.Has(key) {
		return
	}
	if s.table == nil {
		s.table = new(Table)
		s.table.Init(s.config)
	}
	s.table.Insert(s.config.Keys.KeepNew(key), erased.Ptr{}, 0, 0)
}
