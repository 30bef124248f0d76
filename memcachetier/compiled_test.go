package memcachetier

import (
	"testing"

	"github.com/defter/defter/internal/compiled"
)

func TestATierIsWithinTheBudgetOfABuild(t *testing.T) {
	compiled.Check(t, compiled.Use{
		Import: "github.com/defter/defter/memcachetier",
		Type:   "*memcachetier.Keyed[string, *Row]",
		Make:   "memcachetier.New(cache, nil, memcachetier.Config{})",
	})
}
