package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Deployment is what one UniversalClient talks to.
type Deployment struct {
	Primaries []*Server
	Replica   *Server // of the first primary; nil for a single server
	Sentinel  *Server
}

const masterName = "primary"

// Deploy starts a topology: "single", "cluster" (three primaries and a replica) or "sentinel" (a
// primary, a replica and a sentinel). Only "single" can do with miniredis, the empty program.
func Deploy(program, topology string) (*Deployment, error) {
	d := new(Deployment)
	var err error
	switch {
	case topology == "single":
		err = d.addPrimary(program)
	case topology == "cluster" && program != "":
		err = d.startCluster(program)
	case topology == "sentinel" && program != "":
		err = d.startSentinel(program)
	default:
		err = fmt.Errorf("no topology %q with the server %q", topology, program)
	}
	if err != nil {
		d.Stop()
		return nil, err
	}
	return d, nil
}

// Stop kills every server.
func (d *Deployment) Stop() {
	for _, s := range append([]*Server{d.Sentinel, d.Replica}, d.Primaries...) {
		if s != nil {
			s.Kill()
		}
	}
}

// Options returns the client's defaults, with the way to the deployment. A single server is found
// again after a restart.
func (d *Deployment) Options() *redis.UniversalOptions {
	opts := &redis.UniversalOptions{Dialer: d.dial}
	for _, s := range d.Primaries {
		opts.Addrs = append(opts.Addrs, s.Addr())
	}
	if d.Sentinel != nil {
		opts.Addrs, opts.MasterName = []string{d.Sentinel.Addr()}, masterName
	}
	return opts
}

// dial connects only to the deployment's own servers, since the port of a dead one is anyone's.
func (d *Deployment) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if d.Replica == nil {
		addr = d.Primaries[0].Addr()
	}
	for _, s := range append([]*Server{d.Sentinel, d.Replica}, d.Primaries...) {
		if s != nil && addr != "" && s.Addr() == addr {
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
	}
	return nil, errRefused
}

var errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}

// storeConf keeps nothing on disk, and starts replication without delay.
func storeConf(more ...string) []string {
	return append(more, `save ""`, "repl-diskless-sync-delay 0")
}

func (d *Deployment) addPrimary(program string, conf ...string) error {
	s, err := StartServer(program, storeConf(conf...)...)
	d.Primaries = append(d.Primaries, s)
	return err
}

func (d *Deployment) startSentinel(program string) (err error) {
	if err := d.addPrimary(program); err != nil {
		return err
	}
	primary := strings.Replace(d.Primaries[0].Addr(), ":", " ", 1)
	if d.Replica, err = StartServer(program, storeConf("replicaof "+primary)...); err != nil {
		return err
	}
	if err := d.Replica.Await("master_link_status:up", "INFO", "replication"); err != nil {
		return err
	}
	d.Sentinel = &Server{program: program, args: []string{"--sentinel"}, conf: []string{
		"sentinel monitor " + masterName + " " + primary + " 1",
		"sentinel down-after-milliseconds " + masterName + " 5000",
		"sentinel failover-timeout " + masterName + " 10000",
	}}
	if err := d.Sentinel.Start(); err != nil {
		return err
	}
	return d.Sentinel.Await("master-link-status ok", "SENTINEL", "REPLICAS", masterName)
}

func (d *Deployment) startCluster(program string) (err error) {
	const primaries, slots = 3, 16384
	conf := []string{"cluster-enabled yes", "cluster-port " + anyPort, "cluster-node-timeout 5000"}
	for i := range primaries {
		if err := d.addPrimary(program, conf...); err != nil {
			return err
		}
		first, last := strconv.Itoa(i*slots/primaries), strconv.Itoa((i+1)*slots/primaries-1)
		if err := errors.Join(
			d.Primaries[i].Await("OK", "CLUSTER", "SET-CONFIG-EPOCH", i+1),
			d.Primaries[i].Await("OK", "CLUSTER", "ADDSLOTSRANGE", first, last),
		); err != nil {
			return err
		}
	}
	if d.Replica, err = StartServer(program, storeConf(conf...)...); err != nil {
		return err
	}

	// A line of CLUSTER NODES begins "id host:port@bus".
	self, err := d.Primaries[0].Do("CLUSTER", "NODES")
	if err != nil {
		return err
	}
	me := strings.FieldsFunc(self, func(r rune) bool { return strings.ContainsRune(" :@,", r) })
	id, port, bus := me[0], me[1], me[2]
	for _, s := range []*Server{d.Primaries[1], d.Primaries[2], d.Replica} {
		err = errors.Join(err, s.Await("OK", "CLUSTER", "MEET", "127.0.0.1", port, bus))
	}
	err = errors.Join(err, d.Replica.Await("OK", "CLUSTER", "REPLICATE", id), d.Replica.Await("master_link_status:up", "INFO", "replication"))
	for _, s := range append([]*Server{d.Replica}, d.Primaries...) {
		err = errors.Join(err, s.Await("cluster_state:ok", "CLUSTER", "INFO"), s.Await("slave "+id, "CLUSTER", "NODES"))
	}
	return err
}

// Do sends one command to this very server, and returns the reply as text.
func (s *Server) Do(args ...any) (string, error) {
	addr := s.Addr()
	if addr == "" {
		return "", errRefused
	}
	client := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, ReadTimeout: time.Minute})
	defer client.Close() //nolint:errcheck // the reply is in
	reply, err := client.Do(context.Background(), args...).Result()
	return fmt.Sprint(reply), err
}

// Await repeats a command until its reply contains want.
func (s *Server) Await(want string, args ...any) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		reply, err := s.Do(args...)
		if err == nil && strings.Contains(reply, want) {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("%v: no %q in %q", args, want, reply), err)
		}
	}
}
