package docs

import (
	"time"

	"github.com/defter/defter"
	cache "github.com/defter/defter/compat/gocache"
)

// The manual's snippets that need only the root module, and that no example or test has.

// migrating.md
func _() *cache.Cache {
	c := cache.NewWithCap(5*time.Minute, 10*time.Minute, 100_000)
	return c
}

// usage.md
func _() {
	type Session struct{ Claims map[string]any }
	_ = defter.Config[string, *Session]{
		Size: func(key string, s *Session) int64 { return defter.SizeOf(key) + defter.SizeOf(s.Claims) },
	}
}
