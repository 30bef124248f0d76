// Inlining is a user's program, whose machine code TestHotFunctionsAreInlined reads.
package main

import "github.com/defter/defter"

func main() {
	c, _ := defter.New(defter.Config[string, int]{MaxEntries: 1})
	_ = c.Set("key", 1)
	c.Get("key")
	c.Cached("key")
}
