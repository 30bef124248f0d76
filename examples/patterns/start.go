package patterns

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"

	"github.com/defter/defter"
)

func warm(ctx context.Context, cache *products, db database, bestSellers []int64) error {
	return cache.Warm(ctx, slices.Values(bestSellers), db.Products, defter.WarmConfig{
		BatchSize:   200,
		Concurrency: 2,
	})
}

// suspend runs once requests have stopped.
func suspend(cache *products, path string) error {
	return cache.SaveFile(path)
}

// resume runs before the first request.
func resume(cache *products, path string) error {
	switch err := cache.RestoreFile(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		slog.Warn("the snapshot is unusable", "error", err)
	}
	return os.Remove(path) // after a crash, it would bring back values changed since
}
