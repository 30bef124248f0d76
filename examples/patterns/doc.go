// Package patterns holds the recipes of docs/usage.md, docs/patterns.md and docs/write-behind.md, so
// that it is compiled and tested. It exports nothing: copy what you need.
package patterns

import "context"

type product struct {
	Name  string
	Cents int
}

// database stands for your own. It reports a missing row as sql.ErrNoRows.
type database interface {
	Product(ctx context.Context, id int64) (product, error)
	Products(ctx context.Context, ids []int64) (map[int64]product, error)
	Save(ctx context.Context, id int64, p product) error // has committed when it returns nil
	EachID(ctx context.Context, yield func(id int64)) error
}
