// Prices puts a shop's price lookups through a slow stand-in database: without a cache,
// with a plain map, and with defter. It prints what it measures.
//
//	go run ./examples/prices
//
// With -dashboard it keeps a cache under load instead, and serves its dashboard on loopback.
// To see how defter is used, read cachedShop in shop.go.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"time"
)

func main() {
	live := flag.Bool("dashboard", false, "keep running under load, and serve the dashboard on 127.0.0.1")
	port := flag.Int("port", 0, "the dashboard's port; 0 picks a free one")
	flag.Parse()
	log.SetFlags(0)

	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	case *live:
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		err = serveDashboard(ctx, os.Stdout, *port)
		stop()
	case *port != 0:
		err = fmt.Errorf("-port %d needs -dashboard", *port)
	default:
		err = compare(os.Stdout)
	}
	if err != nil {
		log.Fatal("prices: ", err)
	}
}

// compare plays every scenario against every design, and prints a table for each as it ends.
func compare(w io.Writer) error {
	out := log.New(w, "", 0)
	row := func(name, queries, median, p99, heap, verdict string) {
		line := fmt.Sprintf("   %-9s %8s %9s %9s %9s   %s", name, queries, median, p99, heap, verdict)
		out.Print(strings.TrimRight(line, " "))
	}

	out.Printf("A shop has %d prices in a database with %d connections and %v per query.", products, connections, queryTime)
	out.Printf("Each row starts afresh, and gets the same lookups. The plain map has a lock and")
	out.Printf("a TTL, and remembers absent ids. defter has the same TTL, and a cap of %d KiB.", maxBytes>>10)
	for i, s := range []scenario{normalTraffic, stampede, flood, priceChange} {
		out.Printf("\n%d. %s\n   %s\n\n", i+1, s.title, s.story)
		row("", "queries", "median", "p99", "heap", "")
		for _, d := range designs {
			t, err := runTrial(s, d)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", s.title, d.name, err)
			}
			row(d.name, fmt.Sprint(t.queries), brief(t.percentile(50)), brief(t.percentile(99)),
				fmt.Sprintf("%d KiB", (t.heap+512)>>10), t.verdict)
		}
	}
	out.Print("\nLatency is per lookup. Heap is what the cache keeps alive at the end.")
	out.Print("To watch a cache at work: go run ./examples/prices -dashboard")
	return nil
}

func brief(d time.Duration) string {
	switch {
	case d < time.Microsecond:
		return fmt.Sprintf("%d ns", d.Nanoseconds())
	case d < time.Millisecond:
		return fmt.Sprintf("%.1f µs", d.Seconds()*1e6)
	default:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1e3)
	}
}
