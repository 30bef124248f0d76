package memcachetier

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

const (
	// maxPipeline is the most commands that are sent before their replies are read. Their short replies fit in
	// a socket's buffer, so neither side waits for the other to read.
	maxPipeline = 128
	// maxItem is the most that Memcached's -I allows.
	maxItem = 1 << 30
)

// errFull is Memcached's answer when it can neither find nor free the memory for a command.
var errFull = errors.New("SERVER_ERROR out of memory")

// A step is a command, and the place for its reply.
type step struct {
	*command
	reply *reply
}

// repeatable returns the steps that may be sent again, although the server may have run them. The others
// count as declined.
func repeatable(steps []step) []step {
	return slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return s.once })
}

// A connection speaks Memcached's text protocol, with pipelining. It is for one goroutine at a time.
type connection struct {
	conn     net.Conn
	in       *bufio.Reader
	out      *bufio.Writer
	timeout  time.Duration // for each command and each line of a reply
	answered bool          // a reply to the last run has begun
}

func newConnection(conn net.Conn, timeout time.Duration) *connection {
	return &connection{conn: conn, in: bufio.NewReader(conn), out: bufio.NewWriter(conn), timeout: timeout}
}

// wasClosed reports whether the error of a run shows that the server had closed the connection beforehand, as
// it does under idle_timeout or when it restarts.
func (c *connection) wasClosed(err error) bool {
	op, broken := errors.AsType[*net.OpError](err)
	return !c.answered && (errors.Is(err, io.EOF) || broken && !op.Timeout())
}

// run sends all the gets as one command, after the others.
func (c *connection) run(steps []step) error {
	c.answered = false
	var gets, others []step
	for _, s := range steps {
		if s.verb == get {
			gets = append(gets, s)
		} else {
			others = append(others, s)
		}
	}
	for pipeline := range slices.Chunk(others, maxPipeline) {
		if err := c.change(pipeline); err != nil {
			return err
		}
	}
	if len(gets) == 0 {
		return nil
	}
	return c.get(gets)
}

func (c *connection) change(steps []step) error {
	for _, s := range steps {
		c.extend()
		c.write(s.command)
	}
	if err := c.out.Flush(); err != nil {
		return err
	}
	for _, s := range steps {
		line, err := c.readLine()
		if err != nil {
			return err
		}
		*s.reply, err = parseReply(s.verb, line)
		if err != nil {
			return err
		}
	}
	return nil
}

// write leaves any error for Flush to return.
func (c *connection) write(cmd *command) {
	item := &cmd.item
	switch cmd.verb {
	case remove:
		c.printf("delete %s\r\n", item.Key)
	case touch:
		c.printf("touch %s %d\r\n", item.Key, item.Expiration)
	case incr:
		c.printf("incr %s %d\r\n", item.Key, cmd.by)
	case cas:
		c.printf("cas %s 0 %d %d %d\r\n%s\r\n", item.Key, item.Expiration, len(item.Value), item.CasID, item.Value)
	default:
		c.printf("%s %s 0 %d %d\r\n", cmd.verb, item.Key, item.Expiration, len(item.Value))
		_, _ = c.out.Write(item.Value) // which may be too large to copy
		c.printf("\r\n")
	}
}

func parseReply(v verb, line string) (reply, error) {
	switch {
	case line == "STORED" || line == "DELETED" || line == "TOUCHED":
		return reply{ok: true}, nil
	case line == "NOT_STORED" || line == "EXISTS" || line == "NOT_FOUND":
		return reply{}, nil
	case strings.HasPrefix(line, "SERVER_ERROR object too large"):
		return reply{tooLarge: true}, nil
	case v == incr && strings.Contains(line, "non-numeric value"): // a damaged counter is as good as none
		return reply{}, nil
	}
	count, err := strconv.ParseUint(line, 10, 64)
	if v != incr || err != nil {
		return reply{}, unexpected(v, line)
	}
	return reply{ok: true, count: count}, nil
}

func (c *connection) get(steps []step) error {
	found := make(items, len(steps))
	c.extend()
	c.printf("gets")
	for _, s := range steps {
		if _, asked := found[s.item.Key]; !asked {
			found[s.item.Key] = nil
			c.printf(" %s", s.item.Key)
		}
	}
	c.printf("\r\n")
	if err := c.out.Flush(); err != nil {
		return err
	}
	for {
		line, err := c.readLine()
		if err != nil {
			return err
		}
		if line == "END" {
			break
		}
		item, err := c.readItem(line)
		if err != nil {
			return err
		}
		found[item.Key] = item
	}
	for _, s := range steps {
		item := found[s.item.Key]
		*s.reply = reply{ok: item != nil, item: item}
	}
	return nil
}

// readItem reads the value that follows the line "VALUE key flags size cas".
func (c *connection) readItem(line string) (*memcache.Item, error) {
	words := strings.Fields(line)
	if len(words) != 5 || words[0] != "VALUE" {
		return nil, unexpected(get, line)
	}
	size, badSize := strconv.ParseUint(words[3], 10, 32)
	casID, badID := strconv.ParseUint(words[4], 10, 64)
	if badSize != nil || badID != nil || size > maxItem {
		return nil, unexpected(get, line)
	}
	data := make([]byte, size+2)
	if _, err := io.ReadFull(c.in, data); err != nil {
		return nil, err
	}
	if string(data[size:]) != "\r\n" {
		return nil, fmt.Errorf("the value after %q is not of that size", line)
	}
	return &memcache.Item{Key: words[1], Value: data[:size], CasID: casID}, nil
}

func (c *connection) readLine() (string, error) {
	c.extend()
	line, err := c.in.ReadSlice('\n')
	c.answered = c.answered || len(line) > 0
	return strings.TrimRight(string(line), " \r\n"), err
}

func (c *connection) printf(format string, args ...any) { _, _ = fmt.Fprintf(c.out, format, args...) }

// extend ignores its error, which the next read or write will meet too.
func (c *connection) extend() { _ = c.conn.SetDeadline(time.Now().Add(c.timeout)) }

func unexpected(v verb, line string) error {
	if strings.HasPrefix(line, errFull.Error()) {
		return fmt.Errorf("the answer to %s is %w", v, errFull)
	}
	return fmt.Errorf("the answer to %s is %q", v, line)
}
