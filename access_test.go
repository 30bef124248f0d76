package defter

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/defter/defter/internal/erased"
)

func TestHeldMayRaceWithTheForgettingOfAnAbsence(t *testing.T) {
	c, db := mustNew(t, Config[int, int]{MaxEntries: 10, NegativeTTL: time.Hour, InlineLoads: true}), &database{err: ErrNotFound}
	together(2, func(worker int) {
		for range scaled(20_000) {
			if worker == 0 {
				c.Clear()
				continue
			}
			_, _ = c.GetOrLoadWith(t.Context(), 1, giving(db.load, Options{Tags: []string{"t"}}))
			if held, ok := c.access().Held(erased.To(&erased.Var[int]{V: 1})); ok {
				assert.Equal(t, []string{"t"}, held.Tags)
			}
		}
	})
}

func TestExpireAllClosesAStaleWindowOfAnyLength(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for _, window := range []time.Duration{0, time.Hour, 9 * year, 11 * year, Forever} {
		c := mustNew(t, Config[int, string]{MaxEntries: 10, TTL: time.Hour, StaleWhileRevalidate: window})
		assert.NoError(t, c.Set(1, "old"))
		c.access().ExpireAll(func() bool { return true })
		got, err := c.GetOrLoad(t.Context(), 1, func(context.Context, int) (string, error) { return "new", nil })
		assert.NoError(t, err)
		assert.Equal(t, "new", got, "with a window of %v", window)
	}
}
