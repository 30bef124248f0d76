package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	shoppers    = connections // so that no cache does not also mean a queue for the pool
	lookups     = 20_000
	crowd       = 1_000
	deadLinks   = 100
	bestsellers = 500
	lateReaders = 100
)

// A scenario is played once against each design, with the same lookups.
type scenario struct {
	title, story string
	ttl          time.Duration
	play         func(*trial)
}

var (
	normalTraffic = scenario{
		title: "Normal traffic",
		story: fmt.Sprintf("%d shoppers look up %d prices, some far more often than others.", shoppers, lookups),
		ttl:   time.Minute,
		play:  playNormalTraffic,
	}
	stampede = scenario{
		title: "A stampede",
		story: fmt.Sprintf("One price expires, and %d shoppers ask for it at once.", crowd),
		ttl:   100 * time.Millisecond,
		play:  playStampede,
	}
	flood = scenario{
		title: "A flood of ids that do not exist",
		story: fmt.Sprintf("%d lookups: half follow %d dead links, half try an id never seen before.", lookups, deadLinks),
		ttl:   time.Minute,
		play:  playFlood,
	}
	priceChange = scenario{
		title: "A price changes during a slow read",
		story: fmt.Sprintf("The write and its invalidation finish first. Then %d shoppers ask.", lateReaders),
		ttl:   time.Minute,
		play:  playPriceChange,
	}
)

// popularity draws product ids by Zipf's law.
func popularity(r *rand.Rand) *rand.Zipf { return rand.NewZipf(r, 1.2, 1, products-1) }

func playNormalTraffic(t *trial) {
	popular := popularity(rand.New(rand.NewPCG(1, 1)))
	ids := make([]int, lookups)
	for i := range ids {
		ids[i] = int(popular.Uint64())
	}
	t.measure(ids, shoppers)
}

func playStampede(t *trial) {
	const id = 7
	t.lookUp([]int{id}, 1)
	time.Sleep(t.ttl + t.ttl/5) // past any jitter too
	t.measure(slices.Repeat([]int{id}, crowd), crowd)
}

func playFlood(t *trial) {
	wanted := make([]int, bestsellers)
	for i := range wanted {
		wanted[i] = i
	}
	t.lookUp(wanted, shoppers)

	r := rand.New(rand.NewPCG(2, 2))
	ids := make([]int, 0, lookups)
	for i := range lookups / 2 {
		ids = append(ids, products+r.IntN(deadLinks), products+deadLinks+i)
	}
	t.measure(ids, shoppers)

	before := t.db.queries.Load()
	t.lookUp(wanted, shoppers)
	kept := bestsellers - (t.db.queries.Load() - before)
	t.verdict = fmt.Sprintf("%d of %d real prices cached", kept, bestsellers)
}

func playPriceChange(t *trial) {
	const id = 7
	rowRead, resume := make(chan struct{}), make(chan struct{})
	t.db.stallNext(func() {
		close(rowRead)
		<-resume
	})
	// This reader began before the change, so either price is right for it. It is not counted.
	var slowRead sync.WaitGroup
	slowRead.Go(func() { t.lookUp([]int{id}, 1) })
	<-rowRead

	current := t.db.raise(id)
	t.shop.changed(id)
	time.AfterFunc(50*time.Millisecond, func() { close(resume) })

	// Half of the readers come while the slow read is under way, and half after it.
	half := slices.Repeat([]int{id}, lateReaders/2)
	got := t.measure(half, 1)
	slowRead.Wait()
	got = append(got, t.measure(half, 1)...)

	outdated := slices.DeleteFunc(got, func(p price) bool { return p == current })
	t.verdict = fmt.Sprintf("%d of %d got the outdated price", len(outdated), lateReaders)
}
