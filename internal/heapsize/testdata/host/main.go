// The host prints what a plugin says of an array and of a time.
package main

import (
	"fmt"
	"log"
	"os"
	"plugin"
	"time"
)

func main() {
	p, err := plugin.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	symbol, err := p.Lookup("Weigh")
	if err != nil {
		log.Fatal(err)
	}
	weigh := symbol.(func(any) int64)
	fmt.Print(weigh(new([4096]byte)), weigh(time.Now()))
}
