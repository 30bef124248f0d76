package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/dashboard"
)

// serveDashboard keeps a cache busy and serves its dashboard until ctx ends.
func serveDashboard(ctx context.Context, w io.Writer, port int) error {
	cache, err := defter.New(defter.Config[string, price]{
		MaxBytes:    maxBytes,
		TTL:         20 * time.Second,
		NegativeTTL: 5 * time.Second,
		Jitter:      0.5,
		Forecast:    true,
	})
	if err != nil {
		return err
	}
	board, err := dashboard.New(cache, dashboard.Config[string]{
		Name:     "prices",
		ShowKeys: true,
		Group: func(key string) string {
			market, _, _ := strings.Cut(key, "/")
			return market
		},
	})
	if err != nil {
		return err
	}
	defer board.Close()

	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return err
	}
	log.New(w, "", 0).Printf("The dashboard is at http://%s/ until you press Ctrl-C.", listener.Addr())

	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	db := newDatabase()
	for range shoppers {
		wg.Go(func() { browse(ctx, cache, db) })
	}

	server := &http.Server{Handler: board, ReadHeaderTimeout: 5 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// markets lists the larger ones more often. Each has its own price for a product.
var markets = []string{"germany", "germany", "germany", "germany", "france", "france", "france", "türkiye", "türkiye", "spain", "japan"}

// browse is one shopper. Every 40 seconds a wave of bargain hunters, who ask for any id at all,
// rises and falls, so that the charts have something to show.
func browse(ctx context.Context, cache *defter.Cache[string, price], db *database) {
	r := rand.New(rand.NewPCG(rand.Uint64(), 0))
	popular := popularity(r)
	for start := time.Now(); ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		wave := math.Pow(math.Sin(time.Since(start).Seconds()*math.Pi/40), 6)
		id := int(popular.Uint64())
		if r.Float64() < wave/3 {
			id = r.IntN(products + products/10)
		}
		key := fmt.Sprintf("%s/product/%d", markets[r.IntN(len(markets))], id)
		// The dashboard is where the outcome shows.
		_, _ = cache.GetOrLoad(ctx, key, func(ctx context.Context, _ string) (price, error) {
			return unsteadyQuery(ctx, db, id, wave)
		})
	}
}

// unsteadyQuery adds a long tail, which grows with the wave, and a rare failure.
func unsteadyQuery(ctx context.Context, db *database, id int, wave float64) (price, error) {
	time.Sleep(time.Duration(math.Exp(rand.NormFloat64()) * (1 + wave) * float64(time.Millisecond)))
	if rand.IntN(20_000) == 0 {
		time.Sleep(time.Duration(50+rand.IntN(100)) * time.Millisecond)
		return 0, errors.New("connection reset")
	}
	return db.query(ctx, id)
}
