package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/defter/defter"
)

// Config is the part of a tier's configuration that both tiers have. They describe its fields.
type Config struct {
	Package    string // begins each error
	Server     string // the kind of server, for errors
	ErrPending error

	Namespace      string
	TTL            time.Duration
	NegativeTTL    time.Duration
	Codec          defter.Codec
	Shape          string
	MaxRecordBytes int
	Timeout        time.Duration
	Lease          time.Duration
	MaxPending     int
}

// localConfig is what a tier needs of the local cache's configuration.
type localConfig struct {
	TTL, NegativeTTL, RefreshBefore, RefreshAfter, LoadTimeout time.Duration

	StaleWindow time.Duration // how long past its deadline L1 may serve a value, and so reload it
	KeepsWeight bool          // a plain reload does, since L1 cannot weigh the new value
	Jitter      float64
	NotFound    func(error) bool
	Codec       defter.Codec
}

const (
	// MaxLife stands in for any longer life, so that no sum overflows.
	MaxLife = 365 * 24 * time.Hour
	// MaxName is the most bytes in a namespace, key or tag.
	MaxName = 64 << 10
	// maxShape is the most bytes in Config.Shape, which every record carries.
	maxShape = 64
)

// Errorf is fmt.Errorf with the name of the tier's package in front.
func (cfg *Config) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", cfg.Package, fmt.Errorf(format, args...))
}

func (cfg *Config) validate() error {
	switch {
	case cfg.Namespace == "":
		return errors.New("Config.Namespace is required")
	case cfg.TTL <= 0:
		return fmt.Errorf("Config.TTL is %v; it must be positive", cfg.TTL)
	case len(cfg.Namespace) > MaxName:
		return fmt.Errorf("Config.Namespace has %d bytes; the limit is %d", len(cfg.Namespace), MaxName)
	case len(cfg.Shape) > maxShape:
		return fmt.Errorf("Config.Shape has %d bytes; the limit is %d", len(cfg.Shape), maxShape)
	}
	return cmp.Or(
		checkCount("NegativeTTL", cfg.NegativeTTL),
		checkCount("MaxRecordBytes", cfg.MaxRecordBytes),
		checkCount("MaxPending", cfg.MaxPending),
		CheckInterval("Timeout", cfg.Timeout),
		CheckInterval("Lease", cfg.Lease),
	)
}

func checkCount[N int | time.Duration](field string, n N) error {
	if n < 0 {
		return fmt.Errorf("%s is %v; it must not be negative", "Config."+field, n)
	}
	return nil
}

// CheckInterval accepts 0, which stands for the field's default.
func CheckInterval(field string, d time.Duration) error {
	if d != 0 && (d < time.Millisecond || d > time.Hour) {
		return fmt.Errorf("%s is %v; it must be from 1ms to 1h", "Config."+field, d)
	}
	return nil
}

func (cfg *Config) checkNames(what string, names ...string) error {
	for _, name := range names {
		if len(name) > MaxName {
			return cfg.Errorf("%s has %d bytes; the limit is %d", what, len(name), MaxName)
		}
	}
	return nil
}

// withDefaults leaves MaxRecordBytes to the tier, since it depends on the server.
func withDefaults(cfg Config, local localConfig, shape string) Config {
	if cfg.Codec == nil {
		cfg.Codec = local.Codec
	}
	cfg.Shape = cmp.Or(cfg.Shape, shape)
	cfg.NegativeTTL = cmp.Or(cfg.NegativeTTL, local.NegativeTTL)
	cfg.Timeout = cmp.Or(cfg.Timeout, 500*time.Millisecond)
	cfg.Lease = cmp.Or(cfg.Lease, time.Second)
	cfg.MaxPending = cmp.Or(cfg.MaxPending, 10_000)
	return cfg
}
