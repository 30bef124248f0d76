package redistier

import (
	"cmp"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
)

// Config describes a Tier. Jitter, refreshes, the stale windows and the limits on loads are those
// of the local cache.
type Config struct {
	// Namespace is required. Tiers that share it share entries and invalidations.
	Namespace string
	// TTL is required. It is an entry's life in Redis, unless its Options say otherwise. The local
	// cache's TTL, if shorter, is how long L1 goes without asking Redis again.
	TTL time.Duration
	// NegativeTTL is how long Redis remembers ErrNotFound. 0 means the local cache's NegativeTTL.
	NegativeTTL time.Duration
	// Codec encodes values. Nil means the local cache's.
	Codec defter.Codec
	// Shape names the layout of the encoded values, in at most 64 bytes. A record of another shape is a
	// miss. Empty means [tier.ShapeOf] of the value's type, which changes with any of its fields. Keep
	// the old shape across a change that the Codec tolerates; give a new one to force a break.
	Shape string
	// MaxRecordBytes limits a record: the encoded value, its tags and about 90 bytes. 0 means 4 MiB.
	MaxRecordBytes int

	// Timeout is how long Redis may take to answer before it counts as down, whatever the client's
	// own timeouts. 0 means 500 ms.
	Timeout time.Duration
	// DirectTimeout bounds a read that a caller makes on its own goroutine, which is the fastest way
	// when Redis is near. A caller that is cancelled meanwhile leaves when it ends. Past it, the read
	// is made again under Timeout. 0 means 20 ms, and it is never more than Timeout. A negative value
	// turns direct reads off.
	DirectTimeout time.Duration
	// Lease is how long a dead instance keeps others from loading its keys. A live one renews its
	// leases, so a load may take longer. 0 means one second.
	Lease time.Duration
	// Heartbeat is how often the subscription is checked or, while there is none, how often the
	// instance asks whether it has missed a write. 0 means 500 ms. It is never more than an eighth of
	// OutageLag.
	Heartbeat time.Duration
	// OutageLag is the longest that L1 serves a value while the instance cannot check for writes, as when
	// Redis is down. Entries then expire at an even pace, and StaleIfError still covers them. 0 means 10 s;
	// defter.Forever keeps them until their TTL.
	OutageLag time.Duration
	// MaxPending is how many failed invalidations are kept to be retried. Beyond it, the namespace
	// is cleared instead. 0 means 10,000.
	MaxPending int
}

func (cfg *Config) shared() fleet.Config {
	return fleet.Config{
		Package: "redistier", Server: "Redis", ErrPending: ErrPending,

		Namespace:      cfg.Namespace,
		TTL:            cfg.TTL,
		NegativeTTL:    cfg.NegativeTTL,
		Codec:          cfg.Codec,
		Shape:          cfg.Shape,
		MaxRecordBytes: cmp.Or(cfg.MaxRecordBytes, 4<<20),
		Timeout:        cfg.Timeout,
		Lease:          cfg.Lease,
		MaxPending:     cfg.MaxPending,
	}
}

// validate checks the fields that shared leaves out.
func (cfg *Config) validate() error {
	return cmp.Or(
		fleet.CheckInterval("DirectTimeout", max(cfg.DirectTimeout, 0)),
		fleet.CheckInterval("Heartbeat", cfg.Heartbeat),
		fleet.CheckOutageLag(cfg.OutageLag),
	)
}
