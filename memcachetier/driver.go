package memcachetier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// A verb is one of Memcached's commands.
type verb string

const (
	get    verb = "gets"
	add    verb = "add"
	set    verb = "set"
	cas    verb = "cas"
	touch  verb = "touch"
	remove verb = "delete"
	incr   verb = "incr"
)

type command struct {
	verb  verb
	item  memcache.Item
	by    uint64 // for incr
	route string // the name whose server gets the command, if not the item's
	once  bool   // it must not run twice
}

type reply struct {
	ok       bool           // the item was found, or stored
	item     *memcache.Item // from get
	count    uint64         // from incr
	tooLarge bool           // the server takes no item of that size
}

func on(v verb, key string) command { return command{verb: v, item: memcache.Item{Key: key}} }

// holding gives the command a value, and a life from seconds.
func (c command) holding(value []byte, expiration int32) command {
	c.item.Value, c.item.Expiration = value, expiration
	return c
}

// never is the expiration of an item that stays until it is evicted.
const never = 0

// seconds returns an expiration under which an item stays for at least d.
//
// Memcached's clock ticks once a second, so an item may go a second early. And it reads more than 30 days
// as a Unix time, which would make the life depend on its clock and end in 2038.
func seconds(d time.Duration) int32 {
	const longest = 30*24*time.Hour - time.Second
	if d > longest {
		return never
	}
	return int32((d+time.Second-1)/time.Second) + 1
}

// A driver is the fleet.Driver for Memcached.
type driver struct {
	router *router
	pool   *pool
}

func (driver) ProbeFor(c command) command {
	probe := on(get, c.item.Key)
	probe.route = c.route
	return probe
}

func (driver) IsFull(err error) bool { return errors.Is(err, errFull) }

// Exchange sends each server its commands over one connection. A server that fails holds up no other.
func (d driver) Exchange(ctx context.Context, batch []command) ([]reply, error) {
	// So the next check learns of every list that a command has used, even one that is gone by then.
	if _, err := d.router.current(); err != nil {
		return nil, err
	}
	replies := make([]reply, len(batch))
	shares := make(map[address][]step)
	for i, c := range batch {
		addr, err := d.router.selector.PickServer(cmp.Or(c.route, c.item.Key))
		if err != nil {
			return nil, err
		}
		server := addressOf(addr)
		shares[server] = append(shares[server], step{&batch[i], &replies[i]})
	}

	errs := make(chan error, len(shares))
	for server, steps := range shares {
		go func() {
			err := d.pool.exchange(ctx, server, steps)
			if err != nil {
				err = fmt.Errorf("%s: %w", server.name, err)
			}
			errs <- err
		}()
	}
	var worst error
	for range shares {
		if err := <-errs; err != nil && (worst == nil || d.IsFull(worst)) {
			worst = err
		}
	}
	return replies, worst
}
