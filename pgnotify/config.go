package pgnotify

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/defter/defter/internal/fleet"
)

// Config describes a Listener.
type Config struct {
	// Channel is required, and has at most 63 bytes. Caches on one channel hear the same invalidations.
	Channel string
	// OutageLag is the longest that the cache serves what it cannot vouch for. 0 means 10 s, and
	// defter.Forever keeps entries until they expire or the Listener listens again.
	OutageLag time.Duration
	// Timeout bounds each wait for the server. A connection that is silent for longer is replaced. 0 means 5 s.
	Timeout time.Duration
}

const (
	maxChannel     = 63 // PostgreSQL's limit for an identifier
	defaultTimeout = 5 * time.Second
)

func (c Config) validate() error {
	if c.Channel == "" || len(c.Channel) > maxChannel || strings.ContainsRune(c.Channel, 0) {
		return fmt.Errorf("%s is %q; it must have 1 to %d bytes, and no NUL", "Config.Channel", c.Channel, maxChannel)
	}
	if c.Timeout != 0 && c.Timeout < time.Millisecond {
		return fmt.Errorf("%s is %v; it must be at least 1ms", "Config.Timeout", c.Timeout)
	}
	return fleet.CheckOutageLag(c.OutageLag)
}

func (c Config) withDefaults() Config {
	c.OutageLag = cmp.Or(c.OutageLag, fleet.DefaultOutageLag)
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	return c
}

// heartbeat is how often the connection is checked.
func (c Config) heartbeat() time.Duration { return min(c.OutageLag, fleet.DefaultOutageLag) / 4 }
