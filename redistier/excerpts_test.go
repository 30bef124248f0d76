package redistier_test

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier"
)

// The manual's snippets that need this module, and that no example or test has.

// fleet.md
func _[Product any](ctx context.Context, addr, id string, loadProduct defter.Loader[string, Product], db interface {
	Update(context.Context, Product) error
},
) error {
	local, err := defter.New(defter.Config[string, Product]{MaxBytes: 64 << 20, NegativeTTL: time.Minute})
	if err != nil {
		return err
	}
	client := redis.NewClient(&redis.Options{Addr: addr})
	tier, err := redistier.New(local, client, redistier.Config{Namespace: "products", TTL: time.Hour})
	if err != nil {
		return err
	}
	defer tier.Close() //nolint:errcheck // as the manual shows it

	product, err := tier.GetOrLoad(ctx, id, loadProduct)
	if err != nil {
		return err
	}
	err = db.Update(ctx, product)
	if err != nil {
		return err
	}
	err = tier.Delete(ctx, id)
	return err
}
