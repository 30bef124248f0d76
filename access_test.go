package defter

import (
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
