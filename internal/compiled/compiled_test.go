package compiled

import (
	"path"
	"testing"
)

func TestACacheIsWithinTheBudget(t *testing.T) { Check(t, Use{}) }

func TestEachPackageIsWithinTheBudget(t *testing.T) {
	const root = "github.com/defter/defter/"
	for _, use := range []Use{
		{root + "autosize", "*autosize.Pool", "autosize.New(autosize.Config{})"},
		{root + "batch", "*batch.Batcher[string, *Row]", "batch.New[string, *Row](nil, batch.Config{})"},
		{root + "bloom", "*bloom.Filter[string]", "bloom.New[string](100, 0.01)"},
		{root + "dashboard", "*dashboard.Dashboard", "dashboard.New(cache, dashboard.Config[string]{})"},
		{root + "writebehind", "*writebehind.Queue[string, *Row]", "writebehind.New(cache, writebehind.Config[string, *Row]{})"},
		{root + "compat/gocache", "*gocache.Cache", "gocache.New(0, 0), error(nil)"},
		{root + "compat/localcache", "*localcache.Cache", "localcache.New(1<<20, 0)"},
		{root + "compat/lru", "*lru.Cache[string, *Row]", "lru.New[string, *Row](100)"},
		{root + "compat/lru/expirable", "*expirable.LRU[string, *Row]", "expirable.NewLRU[string, *Row](100, nil, 0), error(nil)"},
		{root + "compat/ristretto", "*ristretto.Cache[[]byte, *Row]", "ristretto.NewCache(&ristretto.Config[[]byte, *Row]{})"},
	} {
		t.Run(path.Base(use.Import), func(t *testing.T) { Check(t, use) })
	}
}
