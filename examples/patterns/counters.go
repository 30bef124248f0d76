package patterns

import (
	"context"
	"crypto/rand"
	"log/slog"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/writebehind"
)

type (
	counters = writebehind.Queue[string, int]
	saveFunc = func(ctx context.Context, batch map[string]int) error
)

func newViews(addViews saveFunc) (*counters, error) {
	cache, err := defter.New(defter.Config[string, int]{MaxEntries: 100_000, TTL: time.Minute})
	if err != nil {
		return nil, err
	}
	return writebehind.New(cache, writebehind.Config[string, int]{
		Merge:    func(older, newer int) int { return older + newer },
		Save:     addViews, // UPDATE pages SET views = views + ?, all in one transaction
		Interval: 5 * time.Second,
	})
}

// view counts a view, and returns a total that includes it.
func view(ctx context.Context, views *counters, page string, loadViews defter.Loader[string, int]) (int, error) {
	if err := views.Write(ctx, page, 1); err != nil {
		return 0, err
	}
	return views.GetOrLoad(ctx, page, loadViews)
}

func shutDown(ctx context.Context, views *counters) error {
	// The context that signalled the shutdown has ended, and Close would save nothing under it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	left, err := views.Close(ctx)
	for _, w := range left {
		slog.Error("unsaved views", "page", w.Key, "views", w.Value, "maybe_saved", w.Attempted)
	}
	return err
}

type write struct {
	ID    string
	Views int
}

// once gives each write an id that stays the same on every attempt. In one transaction, apply inserts
// the ids into a table where they are unique, and makes the writes whose ids were not there already.
func once(apply func(ctx context.Context, batch map[string]write) error) saveFunc {
	unsaved := map[string]write{} // needs no lock: calls of Save never overlap
	return func(ctx context.Context, batch map[string]int) error {
		writes := map[string]write{}
		for page, views := range batch {
			if w, ok := unsaved[page]; !ok || w.Views != views {
				unsaved[page] = write{ID: rand.Text(), Views: views}
			}
			writes[page] = unsaved[page]
		}
		if err := apply(ctx, writes); err != nil {
			return err
		}
		for page := range batch {
			delete(unsaved, page)
		}
		return nil
	}
}
