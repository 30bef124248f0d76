package compat

import (
	"time"

	"github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"

	"github.com/defter/defter/compat/localcache"
)

// docs/migrating.md shows this.
func _(client *redis.Client) (*cache.Cache, error) {
	local, err := localcache.New(64<<20, time.Minute)
	if err != nil {
		return nil, err
	}
	c := cache.New(&cache.Options{Redis: client, LocalCache: local})
	return c, nil
}
