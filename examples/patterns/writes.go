package patterns

import "context"

func update(ctx context.Context, cache *products, db database, id int64, p product) error {
	defer cache.Delete(id) // after an error too: the commit may have happened
	return db.Save(ctx, id, p)
}

func updateAndKeep(ctx context.Context, cache *products, db database, id int64, p product) error {
	return cache.WriteThrough(ctx, id, p, db.Save)
}
