package memcachetier

import (
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strconv"
	"sync"

	"github.com/bradfitz/gomemcache/memcache"
)

// selectorOf returns the client's selector, or nil if it has none.
//
// The client keeps it in a private field, and its methods reach a server only by an item's name. Clients with
// two servers in opposite orders send every name to different servers, so through those methods they could
// never learn of each other. The field is written only when the client is made, so reading it is no race.
func selectorOf(client *memcache.Client) memcache.ServerSelector {
	for _, field := range reflect.ValueOf(client).Elem().Fields() {
		if field.Type() == reflect.TypeFor[memcache.ServerSelector]() {
			return *(*memcache.ServerSelector)(field.Addr().UnsafePointer())
		}
	}
	return nil
}

// checkClient refuses a client that can reach no server.
func checkClient(client *memcache.Client) error {
	if client == nil {
		return errors.New("client is nil")
	}
	selector := selectorOf(client)
	if selector == nil {
		return errors.New("client has no ServerSelector; make it with memcache.New or NewFromSelector")
	}
	// A selector may list servers and pick none, as when all are down, or pick servers that it does not list.
	if _, err := selector.PickServer(probeKey(0)); err != nil && len(listOf(selector)) == 0 {
		return fmt.Errorf("client has no servers; memcache.New leaves out all if one name does not resolve: %w", err)
	}
	return nil
}

// An address is a net.Addr that can be compared.
type address struct{ network, name string }

func addressOf(addr net.Addr) address { return address{addr.Network(), addr.String()} }

func listOf(selector memcache.ServerSelector) []address {
	var list []address
	_ = selector.Each(func(addr net.Addr) error { // the only errors are the function's own
		list = append(list, addressOf(addr))
		return nil
	})
	return list
}

// probes is how many names are tried to learn what a selector does. It is part of the stored format. Among
// 100 servers of equal weight, a given one gets none of them with a chance of 1 in 30,000.
const probes = 1024

var probeKeys = sync.OnceValue(func() []string {
	keys := make([]string, probes)
	for i := range keys {
		keys[i] = probeKey(i)
	}
	return keys
})

func probeKey(i int) string { return "defter:probe:" + strconv.Itoa(i) }

// A layout is how a selector spread the probes at one time. It never changes.
type layout struct {
	servers []address
	routes  []string // for each server, a name that goes to it
	picks   []int    // for each probe, the index of its server
}

func layoutOf(selector memcache.ServerSelector) (*layout, error) {
	l := &layout{picks: make([]int, probes)}
	for i, key := range probeKeys() {
		addr, err := selector.PickServer(key)
		if err != nil {
			return nil, err
		}
		l.picks[i] = slices.Index(l.servers, addressOf(addr))
		if l.picks[i] < 0 {
			l.picks[i] = len(l.servers)
			l.servers, l.routes = append(l.servers, addressOf(addr)), append(l.routes, key)
		}
	}
	return l, nil
}

// onEach returns the command once for each server.
func (l *layout) onEach(c command) []command {
	commands := make([]command, len(l.routes))
	for i, route := range l.routes {
		commands[i] = c
		commands[i].route = route
	}
	return commands
}

// A router follows a selector, whose servers may change at any time. It returns the same *layout for as long
// as it sees no change, and never again after one.
type router struct {
	selector memcache.ServerSelector

	mu     sync.Mutex // guards the fields below
	list   []address  // the selector's, when the layout was last confirmed
	layout *layout
}

// current returns the layout, and probes only if the selector's list has changed.
func (r *router) current() (*layout, error) {
	r.mu.Lock()
	list, l := r.list, r.layout
	r.mu.Unlock()
	if l != nil && slices.Equal(list, listOf(r.selector)) {
		return l, nil
	}
	return r.probe()
}

// probe also notices a selector that picks differently from the same list, as to avoid a dead server.
func (r *router) probe() (*layout, error) {
	list := listOf(r.selector)
	l, err := layoutOf(r.selector)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.layout == nil || !slices.Equal(l.servers, r.layout.servers) || !slices.Equal(l.picks, r.layout.picks) {
		r.layout = l
	}
	r.list = list
	return r.layout, nil
}
