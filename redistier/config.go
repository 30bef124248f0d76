package redistier

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/defter/defter"
)

// Config describes a Tier. Jitter, RefreshBefore, the stale windows and the limits on loads are those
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
	// MaxRecordBytes limits a record: the encoded value, its tags and about 50 bytes. 0 means 4 MiB.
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
	// Heartbeat is how often the subscription is checked. 0 means 500 ms.
	Heartbeat time.Duration
	// MaxPending is how many failed invalidations are kept to be retried. Beyond it, the namespace
	// is cleared instead. 0 means 10,000.
	MaxPending int
}

const (
	// maxLife stands in for any longer life, so that every key expires and no sum overflows.
	maxLife = 365 * 24 * time.Hour
	// maxName is the most bytes in a namespace, key or tag.
	maxName = 64 << 10
)

func (cfg *Config) validate() error {
	switch {
	case cfg.Namespace == "":
		return errors.New("redistier: Config.Namespace is required")
	case cfg.TTL <= 0:
		return fmt.Errorf("redistier: Config.TTL is %v; it must be positive", cfg.TTL)
	}
	return cmp.Or(
		checkNames("Config.Namespace", cfg.Namespace),
		checkCount("NegativeTTL", cfg.NegativeTTL),
		checkCount("MaxRecordBytes", cfg.MaxRecordBytes),
		checkCount("MaxPending", cfg.MaxPending),
		checkInterval("Timeout", cfg.Timeout),
		checkInterval("DirectTimeout", max(cfg.DirectTimeout, 0)),
		checkInterval("Lease", cfg.Lease),
		checkInterval("Heartbeat", cfg.Heartbeat),
	)
}

func checkCount[N int | time.Duration](field string, n N) error {
	if n < 0 {
		return fmt.Errorf("redistier: Config.%s is %v; it must not be negative", field, n)
	}
	return nil
}

func checkInterval(field string, d time.Duration) error {
	if d != 0 && (d < time.Millisecond || d > time.Hour) {
		return fmt.Errorf("redistier: Config.%s is %v; it must be from 1ms to 1h", field, d)
	}
	return nil
}

func checkNames(what string, names ...string) error {
	for _, name := range names {
		if len(name) > maxName {
			return fmt.Errorf("redistier: %s has %d bytes; the limit is %d", what, len(name), maxName)
		}
	}
	return nil
}

func withDefaults[V any](cfg Config, local defter.Config[string, V]) Config {
	if cfg.Codec == nil {
		cfg.Codec = local.Codec
	}
	cfg.NegativeTTL = cmp.Or(cfg.NegativeTTL, local.NegativeTTL)
	cfg.MaxRecordBytes = cmp.Or(cfg.MaxRecordBytes, 4<<20)
	cfg.Timeout = cmp.Or(cfg.Timeout, 500*time.Millisecond)
	cfg.DirectTimeout = min(cmp.Or(cfg.DirectTimeout, 20*time.Millisecond), cfg.Timeout)
	cfg.Lease = cmp.Or(cfg.Lease, time.Second)
	cfg.Heartbeat = cmp.Or(cfg.Heartbeat, 500*time.Millisecond)
	cfg.MaxPending = cmp.Or(cfg.MaxPending, 10_000)
	return cfg
}
