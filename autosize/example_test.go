package autosize_test

import (
	"fmt"
	"log"

	"github.com/defter/defter"
	"github.com/defter/defter/autosize"
)

func Example() {
	pool, err := autosize.New(autosize.Config{MaxBytes: 256 << 20})
	if err != nil {
		log.Fatal(err)
	}

	pages, err := defter.New(defter.Config[int, []byte]{MaxBytes: 192 << 20, Forecast: true})
	if err != nil {
		log.Fatal(err)
	}
	images, err := defter.New(defter.Config[int, []byte]{MaxBytes: 64 << 20, Forecast: true})
	if err != nil {
		log.Fatal(err)
	}
	_, err = pool.Add(pages)
	if err != nil {
		log.Fatal(err)
	}
	_, err = pool.Add(images)
	if err != nil {
		log.Fatal(err)
	}

	// The caps start in the proportion that was asked for, and then follow the traffic.
	fmt.Println(pages.MaxBytes()>>20, images.MaxBytes()>>20)
	_ = pool.Close()
	// Output: 192 64
}
