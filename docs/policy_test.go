package docs

import (
	"time"

	"github.com/defter/defter"
)

// The snippet in policy.md.
func _(report []byte) error {
	c, err := defter.New(defter.Config[string, []byte]{
		MaxEntries: 10_000,
		LearnCosts: true,
	})
	if err != nil {
		return err
	}
	return c.SetWith("report", report, defter.Options{Cost: 2 * time.Second})
}
