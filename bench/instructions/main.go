// Instructions counts the machine instructions of a cache's commonest calls, with valgrind. Unlike times,
// the counts repeat to within a few per cent on a busy machine.
//
//	go run ./bench/instructions [-profile FOLDER] [WORK...]
//
// Each count is the difference between a long run and a short one, and includes the loop that makes the calls.
// With -profile, the long runs leave files for cg_annotate.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

const shortRun, longRun = 100_000, 400_000

func main() {
	log.SetFlags(0)
	profile := flag.String("profile", "", "keep cachegrind's files in this `folder`")
	calls := flag.Int("calls", 0, "make so many calls of each work, and count nothing")
	flag.Parse()
	for _, name := range flag.Args() {
		if !slices.ContainsFunc(works, func(w work) bool { return w.name == name }) {
			log.Fatalf("there is no work named %q; run with none to see them all", name)
		}
	}
	for _, w := range works {
		switch {
		case flag.NArg() > 0 && !slices.Contains(flag.Args(), w.name):
		case *calls > 0:
			w.run(*calls)
		default:
			each := (count(w.name, longRun, *profile) - count(w.name, shortRun, "")) / (longRun - shortRun)
			fmt.Printf("%-14s %5d  %s\n", w.name, each, w.what)
		}
	}
}

var total = regexp.MustCompile(`I\s+refs:\s+([\d,]+)`)

// count returns the instructions of a whole process that makes the calls.
func count(name string, calls int, profile string) int64 {
	self, err := os.Executable()
	if err != nil {
		log.Fatal(err)
	}
	file := os.DevNull
	if profile != "" {
		file = filepath.Join(profile, name+".cachegrind")
	}
	cmd := exec.Command("valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file="+file,
		self, "-calls", strconv.Itoa(calls), name)
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "GOGC=off", "GODEBUG=asyncpreemptoff=1")
	out, err := cmd.CombinedOutput()
	found := total.FindSubmatch(out)
	if err != nil || found == nil {
		log.Fatalf("running valgrind: %v\n%s", err, out)
	}
	digits := slices.DeleteFunc(found[1], func(b byte) bool { return b == ',' })
	n, err := strconv.ParseInt(string(digits), 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	return n
}
