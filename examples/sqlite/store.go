package main

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"strings"
	"sync/atomic"

	_ "modernc.org/sqlite"
)

const schema = `
CREATE TABLE IF NOT EXISTS products (
	sku   TEXT PRIMARY KEY,
	cents INTEGER NOT NULL CHECK (cents > 0),
	views INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS listings (page TEXT, sku TEXT, PRIMARY KEY (page, sku));

INSERT OR IGNORE INTO products (sku, cents) VALUES ('tea', 450), ('olives', 700), ('salt', 120);
WITH RECURSIVE item(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM item WHERE n < 200)
	INSERT OR IGNORE INTO products (sku, cents) SELECT 'item' || n, n FROM item;
INSERT OR IGNORE INTO listings VALUES
	('front', 'tea'), ('front', 'salt'),
	('breakfast', 'tea'), ('breakfast', 'olives'),
	('spices', 'salt');
`

// Product is one line of a page.
type Product struct {
	SKU   string
	Cents int
}

// store is all the SQL. It knows nothing of caches, and reports a missing row as sql.ErrNoRows.
type store struct {
	db           *sql.DB
	priceQueries atomic.Int64
}

func openStore(ctx context.Context, path string) (*store, error) {
	const options = "?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)"
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+options)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &store{db: db}, nil
}

func (s *store) Price(ctx context.Context, sku string) (cents int, err error) {
	s.priceQueries.Add(1)
	err = s.db.QueryRowContext(ctx, `SELECT cents FROM products WHERE sku = ?`, sku).Scan(&cents)
	return cents, err
}

// Prices leaves out the products that do not exist. SQLite accepts at most 32,766 of them.
func (s *store) Prices(ctx context.Context, skus []string) (map[string]int, error) {
	s.priceQueries.Add(1)
	args := make([]any, len(skus))
	for i, sku := range skus {
		args[i] = sku
	}
	marks := strings.TrimSuffix(strings.Repeat("?,", len(skus)), ",")
	products, err := s.products(ctx, `SELECT sku, cents FROM products WHERE sku IN (`+marks+`)`, args...)
	prices := map[string]int{}
	for _, p := range products {
		prices[p.SKU] = p.Cents
	}
	return prices, err
}

func (s *store) Views(ctx context.Context, sku string) (views int, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT views FROM products WHERE sku = ?`, sku).Scan(&views)
	return views, err
}

// SetPrice has committed by the time it returns.
func (s *store) SetPrice(ctx context.Context, sku string, cents int) error {
	result, err := s.db.ExecContext(ctx, `UPDATE products SET cents = ? WHERE sku = ?`, cents, sku)
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if err == nil && n == 0 {
		return sql.ErrNoRows
	}
	return err
}

func (s *store) Page(ctx context.Context, page string) ([]Product, error) {
	products, err := s.products(ctx,
		`SELECT sku, cents FROM listings JOIN products USING (sku) WHERE page = ? ORDER BY sku`, page)
	if err == nil && len(products) == 0 {
		return nil, sql.ErrNoRows
	}
	return products, err
}

func (s *store) products(ctx context.Context, query string, args ...any) ([]Product, error) {
	rows, err := s.db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close() //nolint:errcheck // rows.Err reports what matters

	var products []Product
	for rows.Next() {
		var p Product
		if err := rows.Scan(&p.SKU, &p.Cents); err != nil {
			return nil, err
		}
		products = append(products, p)
	}
	return products, rows.Err()
}

// AddViews uses one transaction, so that a failure leaves nothing for the retry to repeat.
func (s *store) AddViews(ctx context.Context, views map[string]int) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit

	for sku, n := range views {
		if _, err := tx.ExecContext(ctx, `UPDATE products SET views = views + ? WHERE sku = ?`, n, sku); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// outage makes every query fail while fn runs, as a botched migration would.
func (s *store) outage(ctx context.Context, fn func() error) error {
	if _, err := s.db.ExecContext(ctx, `ALTER TABLE products RENAME TO mislaid`); err != nil {
		return err
	}
	fnErr := fn()
	_, err := s.db.ExecContext(ctx, `ALTER TABLE mislaid RENAME TO products`)
	return errors.Join(fnErr, err)
}
