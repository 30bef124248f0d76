package redistier

import (
	"testing"

	"github.com/defter/defter/internal/compiled"
)

func TestATierIsWithinTheBudgetOfABuild(t *testing.T) {
	compiled.CheckBesideClient(t, compiled.Use{
		Import: "github.com/defter/defter/redistier",
		Type:   "*redistier.Keyed[string, *Row]",
		Make:   "redistier.New(cache, nil, redistier.Config{})",
	}, compiled.Use{
		Import: "github.com/redis/go-redis/v9",
		Type:   "v9.UniversalClient",
		Make:   "v9.UniversalClient(nil), error(nil)",
	})
}
