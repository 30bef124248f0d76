// Package memcachetest starts Memcached servers for tests and examples: real ones, or a stand-in that needs
// only Go.
package memcachetest

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// A Server listens on a Unix socket in a directory of its own, so its address is still its own after a
// restart. Its methods are for one goroutine.
type Server struct {
	program string // empty for the stand-in
	args    []string
	dir     string
	tcp     bool

	kill func() // nil while it is down
	pid  int    // 0 for the stand-in
}

// Start runs program with more arguments, or the stand-in if program is empty.
func Start(program string, args ...string) (*Server, error) {
	return start(&Server{program: program, args: args})
}

// StartOnTCP runs program on a free port of the loopback interface, for the options that ignore Unix sockets.
// Its address changes when it restarts.
func StartOnTCP(program string, args ...string) (*Server, error) {
	return start(&Server{program: program, args: args, tcp: true})
}

func start(s *Server) (*Server, error) {
	dir, err := os.MkdirTemp("", "mc")
	if err != nil {
		return nil, err
	}
	s.dir = dir
	if err := s.Restart(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Addr returns the address for memcache.New, which knows a socket by its slash.
func (s *Server) Addr() string {
	if !s.tcp {
		return s.dir + "/socket"
	}
	ports, _ := os.ReadFile(s.portFile()) // which is missing until the server listens
	return "127.0.0.1:" + strings.TrimSpace(strings.TrimPrefix(string(ports), "TCP INET:"))
}

func (s *Server) portFile() string { return s.dir + "/ports" }

// Kill ends the server at once, if it runs.
func (s *Server) Kill() {
	if s.kill != nil {
		s.kill()
		s.kill = nil
	}
}

// Close kills the server for good.
func (s *Server) Close() {
	s.Kill()
	_ = os.RemoveAll(s.dir)
}

// Restart starts the server empty.
func (s *Server) Restart() error {
	s.Kill()
	if s.program == "" {
		l, err := net.Listen("unix", s.Addr())
		if err == nil {
			s.kill = serveStandIn(l)
		}
		return err
	}

	listen := []string{"-s", s.Addr()}
	if s.tcp {
		listen = []string{"-l", "127.0.0.1", "-p", "-1"}
	}
	// It refuses to run as root unless it is told to, and otherwise ignores -u.
	cmd := exec.Command(s.program, slices.Concat(listen, []string{"-u", "root", "-t", "2"}, s.args)...)
	cmd.Env = append(os.Environ(), "MEMCACHED_PORT_FILENAME="+s.portFile())
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	s.pid = cmd.Process.Pid
	s.kill = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		err := s.ping()
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (s *Server) ping() error {
	client := memcache.New(s.Addr())
	defer client.Close() //nolint:errcheck // the reply is in
	return client.Ping()
}

// Signal sends a real server a signal by name, such as STOP or CONT.
func (s *Server) Signal(name string) error {
	if s.kill == nil || s.pid == 0 {
		return errors.New("there is no process to signal")
	}
	return Signal(s.pid, name)
}

// Signal sends any process a signal by name.
func Signal(pid int, name string) error {
	return exec.Command("sh", "-c", "kill -"+name+" "+strconv.Itoa(pid)).Run() // SIGSTOP would not compile on Windows
}
