package main

import (
	"fmt"
	"os/exec"
	"strings"
)

func hasValgrind() bool {
	_, err := exec.LookPath("valgrind")
	return err == nil
}

func (c *comparison) instructions() error {
	out, _, err := goCommand("run", benchModule+"/instructions")
	if err != nil {
		return err
	}
	t := table{{"Call", "Instructions"}}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line) // a name, the count, and words that describe the call
		if len(fields) < 3 {
			return fmt.Errorf("bench/instructions printed %q, which is no count", line)
		}
		t = append(t, []string{strings.Join(fields[2:], " "), fields[1]})
	}
	c.heading("Instructions")
	c.paragraph(`bench/instructions counts these with valgrind, in a cache of 4,096 entries. They include the loop that makes the calls, and
hardly vary with the machine's load.`)
	c.table(t)
	return nil
}
