package cache

import "time"

// These stand in for the lifetime that Set, Add and Replace take.
const (
	// NoExpiration keeps the item for ever, as does any other negative lifetime.
	NoExpiration time.Duration = -1
	// DefaultExpiration gives the item the lifetime that the cache was made with.
	DefaultExpiration time.Duration = 0
)

// Item is a value with its deadline.
type Item struct {
	Object     any
	Expiration int64 // Unix nanoseconds; 0 means never
}

// Expired reports whether the item has a deadline, and it has passed.
func (item Item) Expired() bool {
	return item.Expiration != 0 && item.Expiration < time.Now().UnixNano()
}

// live is what lookups go by. Unlike Expired, it takes a negative Expiration for no deadline: that is
// what a lifetime ending after the year 2262 overflows to.
func (item Item) live() bool {
	return item.Expiration <= 0 || !item.Expired()
}

// expiredAt is the opposite of live, for callers that read the clock once for many items.
func (item Item) expiredAt(now int64) bool {
	return 0 < item.Expiration && item.Expiration < now
}

func (c *store) newItem(x any, d time.Duration) Item {
	if d == DefaultExpiration {
		d = c.lifetime
	}
	if d <= 0 {
		return Item{Object: x}
	}
	return Item{Object: x, Expiration: time.Now().UnixNano() + int64(d)}
}
