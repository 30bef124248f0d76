package memcachetest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A standIn speaks the part of Memcached's text protocol that the tier uses. It never evicts.
type standIn struct {
	mu    sync.Mutex // guards the fields below
	items map[string]item
	cas   uint64
}

type item struct {
	value   []byte
	cas     uint64
	expires time.Time // zero: never
}

const maxItem = 1 << 20

func serveStandIn(l net.Listener) (kill func()) {
	s := &standIn{items: make(map[string]item)}
	life, end := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer conn.Close() //nolint:errcheck // the client has gone, or the server
				defer context.AfterFunc(life, func() { _ = conn.Close() })()
				s.serve(conn)
			})
		}
	})
	return func() {
		_ = l.Close()
		end()
		running.Wait()
	}
}

func (s *standIn) serve(conn net.Conn) {
	in := bufio.NewReader(conn)
	for {
		line, err := in.ReadString('\n')
		if err != nil {
			return
		}
		words := strings.Fields(line)
		var data []byte
		if len(words) >= 5 && slices.Contains([]string{"set", "add", "cas"}, words[0]) {
			size := number(words[4])
			data = make([]byte, size+2)
			if _, err := io.ReadFull(in, data); err != nil {
				return
			}
			data = data[:size]
		}
		if _, err := io.WriteString(conn, s.answer(words, data)+"\r\n"); err != nil {
			return
		}
	}
}

func (s *standIn) answer(words []string, data []byte) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(words) < 2 {
		return "ERROR"
	}
	verb, key := words[0], words[1]
	it, found := s.find(key)
	switch {
	case verb == "gets":
		return s.gets(words[1:])
	case len(data) > maxItem:
		return "SERVER_ERROR object too large for cache"
	case verb == "add" && found:
		return "NOT_STORED"
	case verb == "cas" && found && it.cas != uint64(number(words[5])):
		return "EXISTS"
	case verb == "set" || verb == "add" || verb == "cas" && found:
		s.store(key, data, expiry(words[3]))
		return "STORED"
	case !found:
		return "NOT_FOUND"
	case verb == "delete":
		delete(s.items, key)
		return "DELETED"
	case verb == "touch":
		it.expires = expiry(words[2])
		s.items[key] = it
		return "TOUCHED"
	case verb == "incr":
		n, err := strconv.ParseInt(string(it.value), 10, 64)
		if err != nil {
			return "CLIENT_ERROR cannot increment or decrement non-numeric value"
		}
		sum := strconv.FormatInt(n+number(words[2]), 10)
		s.store(key, []byte(sum), it.expires)
		return sum
	}
	return "ERROR"
}

// find, store and gets need s.mu.
func (s *standIn) find(key string) (item, bool) {
	it, found := s.items[key]
	return it, found && (it.expires.IsZero() || time.Now().Before(it.expires))
}

func (s *standIn) store(key string, value []byte, expires time.Time) {
	s.cas++
	s.items[key] = item{value, s.cas, expires}
}

func (s *standIn) gets(keys []string) string {
	var out strings.Builder
	for _, key := range keys {
		if it, found := s.find(key); found {
			fmt.Fprintf(&out, "VALUE %s 0 %d %d\r\n%s\r\n", key, len(it.value), it.cas, it.value)
		}
	}
	return out.String() + "END"
}

// expiry reads an exptime as Memcached does, whose clock has whole seconds.
func expiry(word string) time.Time {
	switch n := number(word); {
	case n == 0:
		return time.Time{}
	case n > 30*24*60*60:
		return time.Unix(n, 0)
	default:
		return time.Unix(time.Now().Unix()+n, 0)
	}
}

func number(word string) int64 {
	n, _ := strconv.ParseInt(word, 10, 64)
	return n
}
