package contender

import (
	"fmt"

	"github.com/VictoriaMetrics/fastcache"
	"github.com/coocood/freecache"

	"github.com/defter/defter/bytecache"
)

// The contenders that copy bytes.
var (
	Bytecache = Contender{"bytecache", "bytecache", Ours}
	Fastcache = Contender{"fastcache", "fastcache", Rival}
	Freecache = Contender{"freecache", "freecache", Rival}

	ByteCaches = []Contender{Bytecache, Fastcache, Freecache}
)

// A ByteCache is one of the ByteCaches at work. Get returns the value in buf, which is empty and has room.
type ByteCache struct {
	Get func(buf, key []byte) ([]byte, bool)
	Set func(key, value []byte)
}

// NewBytes starts one of the ByteCaches.
func NewBytes(who Contender, maxBytes int) (ByteCache, error) {
	switch who {
	case Bytecache:
		c, err := bytecache.New(bytecache.Config{MaxBytes: int64(maxBytes)})
		return ByteCache{c.Get, func(key, value []byte) { _ = c.Set(key, value) }}, err
	case Fastcache:
		c := fastcache.New(maxBytes)
		return ByteCache{c.HasGet, c.Set}, nil
	case Freecache:
		c := freecache.NewCache(maxBytes)
		get := func(buf, key []byte) ([]byte, bool) {
			value, err := c.GetWithBuf(key, buf)
			return value, err == nil
		}
		return ByteCache{get, func(key, value []byte) { _ = c.Set(key, value, 0) }}, nil
	}
	return ByteCache{}, fmt.Errorf("%s is no cache of bytes", who.Name)
}
