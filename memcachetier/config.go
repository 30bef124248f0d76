package memcachetier

import (
	"cmp"
	"fmt"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
)

// Config describes a Tier. Jitter, RefreshBefore, the stale windows and the limits on loads are those
// of the local cache.
type Config struct {
	// Namespace is required. Tiers that share it share entries and invalidations.
	Namespace string
	// TTL is required. It is an entry's life in Memcached, unless its Options say otherwise. The local
	// cache's TTL, if shorter, is how long L1 goes without asking Memcached for the entry again.
	TTL time.Duration
	// NegativeTTL is how long Memcached remembers ErrNotFound. 0 means the local cache's NegativeTTL.
	NegativeTTL time.Duration

	// MaxLag is the longest that L1 serves a value which another instance has invalidated. The instance
	// checks for writes four times as often, and empties L1 if no check succeeds in time. 0 means one
	// second.
	MaxLag time.Duration
	// OutageLag takes the place of MaxLag while the checks fail, as when any server is down. A longer one
	// spares the source, at the risk of old values; defter.Forever keeps L1 until its entries expire. It
	// is never less than MaxLag, which is what 0 means.
	OutageLag time.Duration

	// Codec encodes values. Nil means the local cache's.
	Codec defter.Codec
	// Shape names the layout of the encoded values, in at most 64 bytes. A record of another shape is a
	// miss. Empty means [tier.ShapeOf] of the value's type, which changes with any of its fields. Keep
	// the old shape across a change that the Codec tolerates; give a new one to force a break.
	Shape string
	// MaxRecordBytes limits a record: the encoded value, its tags and about 90 bytes. 0 means 1 KiB less
	// than 1 MiB, which Memcached takes by default.
	MaxRecordBytes int

	// Timeout is how long Memcached may take to answer before it counts as down. The client's own
	// Timeout applies too. 0 means 500 ms.
	Timeout time.Duration
	// Lease is how long a dead instance keeps others from loading its keys. Memcached counts in whole
	// seconds, which can add up to two. A live instance renews its leases, so a load may take longer.
	// 0 means one second.
	Lease time.Duration
	// MaxPending is how many failed invalidations are kept to be retried. Beyond it, the namespace
	// is cleared instead. 0 means 10,000.
	MaxPending int
}

func (cfg *Config) shared() fleet.Config {
	return fleet.Config{
		Package: "memcachetier", Server: "Memcached", ErrPending: ErrPending,

		Namespace:      cfg.Namespace,
		TTL:            cfg.TTL,
		NegativeTTL:    cfg.NegativeTTL,
		Codec:          cfg.Codec,
		Shape:          cfg.Shape,
		MaxRecordBytes: cmp.Or(cfg.MaxRecordBytes, 1<<20-1<<10),
		Timeout:        cfg.Timeout,
		Lease:          cfg.Lease,
		MaxPending:     cfg.MaxPending,
	}
}

// validate checks the fields that shared leaves out.
func (cfg *Config) validate() error {
	if cfg.OutageLag < 0 {
		return fmt.Errorf("%s is %v; it must not be negative", "Config.OutageLag", cfg.OutageLag)
	}
	return fleet.CheckInterval("MaxLag", cfg.MaxLag)
}
