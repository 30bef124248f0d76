// Package redistest starts Redis servers on loopback for tests, and puts faults between them and
// their clients.
package redistest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/alicebob/miniredis/v2"
)

// A Server is miniredis, or a process of a real server.
type Server struct {
	program string // empty for miniredis
	conf    []string
	args    []string

	mu       sync.Mutex
	addr     string // empty while it is down
	kill     func()
	pid      int // 0 for miniredis
	dir      string
	snapshot []byte // to start from, or nil
}

// StartServer runs program, or miniredis if that is empty, with more lines of configuration.
func StartServer(program string, conf ...string) (*Server, error) {
	s := &Server{program: program, conf: conf}
	return s, s.Start()
}

// Addr returns where the server listens, or "" while it is down.
func (s *Server) Addr() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addr
}

// Kill ends the server at once, if it runs.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.addr != "" {
		s.addr = ""
		s.kill()
	}
}

// Freeze stops a real server until Thaw, but leaves its connections open.
func (s *Server) Freeze() error { return s.signal("STOP") }

// Thaw lets a frozen server go on.
func (s *Server) Thaw() error { return s.signal("CONT") }

func (s *Server) signal(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.addr == "" || s.pid == 0 {
		return errors.New("there is no process to signal")
	}
	return exec.Command("sh", "-c", "kill -"+name+" "+strconv.Itoa(s.pid)).Run() // SIGSTOP would not compile on Windows
}

// Snapshot returns what SAVE writes.
func (s *Server) Snapshot() ([]byte, error) {
	if _, err := s.Do("SAVE"); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return os.ReadFile(filepath.Join(s.dir, "dump.rdb"))
}

// RestartFrom kills a real server, and starts it from a snapshot.
func (s *Server) RestartFrom(snapshot []byte) error {
	s.Kill()
	s.mu.Lock()
	s.snapshot = snapshot
	s.mu.Unlock()
	return s.Start()
}

// Start starts the server empty, and on a new port, since another process may have taken the old one.
func (s *Server) Start() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.program == "" {
		mini := miniredis.NewMiniRedis()
		mini.ClockTTL(true)
		if err = mini.Start(); err == nil {
			s.addr, s.kill = mini.Addr(), mini.Close
		}
		return err
	}
	for range 3 { // a free port may be taken before the server binds it
		if err = s.spawn(); err == nil {
			break
		}
	}
	return err
}

// spawn needs s.mu.
func (s *Server) spawn() error {
	dir, err := os.MkdirTemp("", "redistest")
	if err != nil {
		return err
	}
	port := freePort()
	conf := append([]string{"bind 127.0.0.1", "port " + port, "dir " + strconv.Quote(dir)}, s.conf...)
	text := strings.Replace(strings.Join(conf, "\n"), anyPort, freePort(), 1)
	file := filepath.Join(dir, "server.conf")

	if s.snapshot != nil {
		if err := os.WriteFile(filepath.Join(dir, "dump.rdb"), s.snapshot, 0o600); err != nil {
			return errors.Join(err, os.RemoveAll(dir))
		}
	}

	cmd := exec.Command(s.program, append([]string{file}, s.args...)...)
	out, err := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if err = errors.Join(err, os.WriteFile(file, []byte(text), 0o600)); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	kill := func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		_ = os.RemoveAll(dir)
	}

	var log strings.Builder
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if line := lines.Text(); strings.Contains(line, "Ready to accept") || strings.Contains(line, "+monitor") {
			go io.Copy(io.Discard, out) //nolint:errcheck // it ends with the process
			s.addr, s.kill, s.pid, s.dir = "127.0.0.1:"+port, kill, cmd.Process.Pid, dir
			return nil
		}
		fmt.Fprintln(&log, lines.Text())
	}
	kill()
	return fmt.Errorf("%s did not start:\n%s", s.program, &log)
}

// anyPort stands for a second free port in a server's configuration.
const anyPort = "$PORT"

func freePort() string {
	l := listen()
	defer l.Close() //nolint:errcheck // nothing was sent
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func listen() net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	return l
}
