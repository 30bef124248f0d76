// Command consumer is the program that .ci/consume runs against this module, outside the checkout. It has
// no server, so it shows New failing.
package main

import (
	"context"
	"errors"
	"log"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/defter/defter"
	"github.com/defter/defter/pgnotify"
)

func main() {
	local, err := defter.New(defter.Config[int64, string]{MaxEntries: 100})
	if err != nil {
		log.Fatal(err)
	}
	cfg, err := pgxpool.ParseConfig("host=127.0.0.1")
	if err != nil {
		log.Fatal(err)
	}
	errNoServer := errors.New("no server")
	cfg.ConnConfig.DialFunc = func(context.Context, string, string) (net.Conn, error) { return nil, errNoServer }
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	if err != nil {
		log.Fatal(err)
	}
	_, err = pgnotify.New(local, pool, pgnotify.Config{Channel: "products"})
	if !errors.Is(err, errNoServer) {
		log.Fatalf("New returned %v", err)
	}
	if sql := pgnotify.TriggerSQL("products", "products", "id"); !strings.Contains(sql, "TRIGGER") {
		log.Fatalf("TriggerSQL returned %q", sql)
	}
	log.Print("without a server, New names the cause")
}
