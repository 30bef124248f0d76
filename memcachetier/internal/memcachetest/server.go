// Package memcachetest starts Memcached servers for tests and examples: real ones, or a stand-in that needs
// only Go.
package memcachetest

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// A Server listens on a Unix socket in a directory of its own, so its address is still its own after a
// restart. Its methods are for one goroutine.
type Server struct {
	program string // empty for the stand-in
	args    []string
	dir     string

	kill func() // nil while it is down
	pid  int    // 0 for the stand-in
}

// Start runs program with more arguments, or the stand-in if program is empty.
func Start(program string, args ...string) (*Server, error) {
	dir, err := os.MkdirTemp("", "mc")
	if err != nil {
		return nil, err
	}
	s := &Server{program: program, args: args, dir: dir}
	if err := s.Restart(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Addr returns the address for memcache.New, which knows a socket by its slash.
func (s *Server) Addr() string { return s.dir + "/socket" }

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

	// It refuses to run as root unless it is told to, and otherwise ignores -u.
	cmd := exec.Command(s.program, append([]string{"-s", s.Addr(), "-u", "root", "-t", "2"}, s.args...)...)
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	s.pid = cmd.Process.Pid
	s.kill = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	client := memcache.New(s.Addr())
	defer client.Close() //nolint:errcheck // the reply is in
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		err := client.Ping()
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// Signal sends a real server a signal by name, such as STOP or CONT.
func (s *Server) Signal(name string) error {
	if s.kill == nil || s.pid == 0 {
		return errors.New("there is no process to signal")
	}
	return exec.Command("sh", "-c", "kill -"+name+" "+strconv.Itoa(s.pid)).Run() // SIGSTOP would not compile on Windows
}
