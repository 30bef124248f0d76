package contender

import "github.com/defter/defter"

func newDefter[K Key, V any](cfg Config, stats bool) (Cache[K, V], error) {
	config := defter.Config[K, V]{MaxBytes: cfg.MaxBytes, TTL: cfg.TTL, DisableStats: !stats}
	if cfg.MaxBytes == 0 {
		config.MaxEntries = cfg.Capacity
	}
	c, err := defter.New(config)
	if err != nil {
		return Cache[K, V]{}, err
	}
	return Cache[K, V]{
		Get: func(key K) (V, bool) { return c.Get(key) },
		Set: func(key K, value V) {
			// No measurement gives cause for a refusal, and one would pass for a fast write.
			if err := c.Set(key, value); err != nil {
				panic(err)
			}
		},
		Settle: nothing,
		Close:  func() { _ = c.Close() },
	}, nil
}
