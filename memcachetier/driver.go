package memcachetier

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// The client has no pipelines, so this many goroutines share the commands of a call.
const maxWorkers = 8

// A verb is one of Memcached's commands. The client sends no command twice.
type verb int

const (
	get verb = iota
	add
	set
	cas
	touch
	remove
	incr
)

type command struct {
	verb verb
	item memcache.Item
	by   uint64 // for incr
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

// A driver is the fleet.Driver over gomemcache.
type driver struct{ client *memcache.Client }

func (driver) ProbeFor(c command) command { return on(get, c.item.Key) }

func (driver) IsFull(err error) bool { return says(err, "SERVER_ERROR out of memory") }

// says goes by the text, which is all that the client keeps of a server's error.
func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

// Exchange makes one request to each server for all the gets, and then runs the other commands.
func (d driver) Exchange(ctx context.Context, batch []command) ([]reply, error) {
	var keys []string
	var others []int
	for i, c := range batch {
		if c.verb == get {
			keys = append(keys, c.item.Key)
		} else {
			others = append(others, i)
		}
	}
	slices.Sort(keys)
	found, err := d.client.GetMulti(slices.Compact(keys))
	if err != nil {
		return nil, err
	}
	replies := make([]reply, len(batch))
	for i, c := range batch {
		if c.verb == get {
			replies[i].item, replies[i].ok = found[c.item.Key]
		}
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	work := func(first int) {
		for n := first; n < len(others) && ctx.Err() == nil; n += maxWorkers {
			var err error
			replies[others[n]], err = d.run(batch[others[n]])
			if err != nil {
				fail(err)
			}
		}
	}
	var workers sync.WaitGroup
	for first := 1; first < min(len(others), maxWorkers); first++ {
		workers.Go(func() { work(first) })
	}
	work(0)
	workers.Wait()
	return replies, context.Cause(ctx)
}

func (d driver) run(c command) (r reply, err error) {
	switch c.verb {
	case add:
		err = d.client.Add(&c.item)
	case set:
		err = d.client.Set(&c.item)
	case cas:
		err = d.client.CompareAndSwap(&c.item)
	case touch:
		err = d.client.Touch(c.item.Key, c.item.Expiration)
	case remove:
		err = d.client.Delete(c.item.Key)
	case incr:
		r.count, err = d.client.Increment(c.item.Key, c.by)
	}
	r.ok, r.tooLarge = err == nil, says(err, "SERVER_ERROR object too large")
	declined := errors.Is(err, memcache.ErrCacheMiss) || errors.Is(err, memcache.ErrNotStored) || errors.Is(err, memcache.ErrCASConflict)
	if declined || r.tooLarge || says(err, "non-numeric value") { // a damaged counter is as good as none
		return r, nil
	}
	return r, err
}
