package pgnotify_test

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/defter/defter"
	"github.com/defter/defter/pgnotify"
)

// The snippets of docs/postgres.md.
func _[Product any](ctx context.Context, pool *pgxpool.Pool, tx pgx.Tx, id int64, loadProduct defter.Loader[int64, Product]) (Product, error) {
	var product Product
	cache, err := defter.New(defter.Config[int64, Product]{MaxBytes: 64 << 20})
	if err != nil {
		return product, err
	}
	listener, err := pgnotify.New(cache, pool, pgnotify.Config{Channel: "products"})
	if err != nil {
		return product, err
	}
	defer listener.Close() //nolint:errcheck // as the manual shows it

	_, err = pool.Exec(ctx, pgnotify.TriggerSQL("products", "products", "id"))
	if err != nil {
		return product, err
	}
	product, err = cache.GetOrLoad(ctx, id, loadProduct)
	if err != nil {
		return product, err
	}

	err = listener.Delete(ctx, tx, id)
	if err != nil {
		return product, err
	}
	err = tx.Commit(ctx)
	if err != nil {
		return product, err
	}
	err = listener.Sync(ctx)
	return product, err
}
