package memcachetier

import (
	"context"
	"crypto/sha256"
	"maps"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/defter/defter/internal/fleet"
)

// items are what a read found, by key.
type items map[string]*memcache.Item

// text returns "" for an item that is missing.
func (found items) text(key string) string { return valueOf(found[key]) }

func valueOf(item *memcache.Item) string {
	if item == nil {
		return ""
	}
	return string(item.Value)
}

func (found items) texts(keys []string) []string {
	all := make([]string, len(keys))
	for i, key := range keys {
		all[i] = found.text(key)
	}
	return all
}

// guardOf returns what a valid record names as its guard, or "" if none can be valid. That is a hash of two
// tokens: the guard itself, which Clear deletes, and the key's own, which Delete does.
func (found items) guardOf(keys entryKeys) string {
	guard, token := found.text(keys.guard), found.text(keys.token)
	if guard == "" || token == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(guard + token))
	return string(sum[:fleet.TokenSize])
}

func (s *store) get(ctx context.Context, keys ...string) (items, error) {
	commands := make([]command, len(keys))
	for i, key := range keys {
		commands[i] = on(get, key)
	}
	replies, err := s.conn.Call(ctx, commands...)
	found := make(items, len(replies))
	for i, r := range replies {
		if r.ok {
			found[keys[i]] = r.item
		}
	}
	return found, err
}

// A seed is the first value of a token or a counter, should the server lack that item. It is always new,
// and nothing else writes a token. So no command, however late, can bring a deleted one back.
type seed struct {
	key, value string
	expiration int32
	isSound    func(value string) bool // of an item that is there
}

func tokenSeed(key string, expiration int32) seed {
	return seed{key, fleet.Nonce(), expiration, func(token string) bool { return len(token) == fleet.TokenSize }}
}

func (sd seed) command(v verb) command {
	return command{verb: v, item: memcache.Item{Key: sd.key}, once: true}.holding([]byte(sd.value), sd.expiration)
}

// plant adds the items that were not found, and enters in found what they then hold. It replaces those that
// are damaged.
func (s *store) plant(ctx context.Context, found items, seeds ...seed) error {
	var commands []command
	for _, sd := range seeds {
		item, v := found[sd.key], add
		if item != nil && sd.isSound(string(item.Value)) {
			continue
		}
		if item != nil {
			v = set
		}
		c := sd.command(v)
		commands, found[sd.key] = append(commands, c), &c.item
	}
	replies, err := s.conn.Call(ctx, commands...)
	if err != nil {
		return err
	}
	var taken []string // by another instance, which came first
	for i, r := range replies {
		if !r.ok {
			taken = append(taken, commands[i].item.Key)
		}
	}
	// If such an item is gone again, its seed stands in. The server never had that, so it validates nothing.
	theirs, err := s.get(ctx, taken...)
	maps.Copy(found, theirs)
	return err
}

// obtain returns the items, and adds those that are missing.
func (s *store) obtain(ctx context.Context, seeds ...seed) (items, error) {
	keys := make([]string, len(seeds))
	for i, sd := range seeds {
		keys[i] = sd.key
	}
	found, err := s.get(ctx, keys...)
	if err != nil {
		return nil, err
	}
	return found, s.plant(ctx, found, seeds...)
}
