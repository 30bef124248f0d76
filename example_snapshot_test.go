package defter_test

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/defter/defter"
)

// A service restores its cache when it starts, and saves it when it stops.
func ExampleCache_SaveFile() {
	dir, err := os.MkdirTemp("", "prices")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "prices.snapshot")

	run := func() error {
		prices, err := defter.New(defter.Config[string, int]{MaxEntries: 10_000, TTL: time.Hour})
		if err != nil {
			return err
		}
		if err := prices.RestoreFile(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			log.Print(err) // a cold cache still works
		}

		fmt.Println(prices.Get("tea"))
		if err := prices.Set("tea", 450); err != nil {
			return err
		}
		return prices.SaveFile(path)
	}
	for range 2 {
		if err := run(); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// 0 false
	// 450 true
}
