package compat

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	patrickmn "github.com/patrickmn/go-cache"
	"github.com/stretchr/testify/require"

	gocache "github.com/defter/defter/compat/gocache"
)

type goCache interface {
	Set(string, any, time.Duration)
	Get(string) (any, bool)
	GetWithExpiration(string) (any, time.Time, bool)
	ItemCount() int
	OnEvicted(func(string, any))
	Save(io.Writer) error
	SaveFile(string) error
	Load(io.Reader) error
	LoadFile(string) error
}

var goCacheValues = []any{
	"text", true, []byte("bytes"), math.MaxInt, int8(127), int16(-3), int32(4), int64(math.MinInt64), uint(0),
	uintptr(7), uint8(255), uint16(9), uint32(10), uint64(math.MaxUint64), float32(1.5), math.Copysign(0, -1),
}

func goCachePair(t *testing.T, seed int) *pair {
	p := newPair(t, seed)
	p.anyOrder = []string{"DeleteExpired"}
	lifetimes := []time.Duration{-time.Second, -1, 0, 0, 1, time.Second, 3 * time.Second, time.Hour, math.MaxInt64}
	p.argument = func(param reflect.Type) any {
		switch {
		case param == reflect.TypeFor[time.Duration]():
			return pick(p.rng, lifetimes...)
		case param.Kind() == reflect.String:
			return pick(p.rng, "", "a", "b", "c", "100%d")
		case param.Kind() == reflect.Interface:
			return pick(p.rng, append([]any{nil}, goCacheValues...)...)
		case param.Kind() == reflect.Float32, param.Kind() == reflect.Float64:
			return pick(p.rng, 0, 0.1, -2.5, math.MaxFloat64)
		default:
			return pick[int64](p.rng, 0, 1, -1, 200, math.MinInt64, math.MaxInt64)
		}
	}

	lifetime, interval := pick(p.rng, lifetimes...), pick(p.rng, -1, 0, time.Second, 2500*time.Millisecond)
	originalItems, dropInItems := map[string]patrickmn.Item{}, map[string]gocache.Item{}
	for key, deadline := range map[string]int64{"": -1, "a": 0, "b": 1, "c": time.Now().Add(time.Second).UnixNano()} {
		originalItems[key] = patrickmn.Item{Object: 1, Expiration: deadline}
		dropInItems[key] = gocache.Item(originalItems[key])
		require.Equal(t, originalItems[key].Expired(), dropInItems[key].Expired())
	}
	if seed%2 == 0 {
		p.original.cache, p.dropIn.cache = patrickmn.New(lifetime, interval), gocache.New(lifetime, interval)
	} else {
		p.original.cache = patrickmn.NewFrom(lifetime, interval, originalItems)
		p.dropIn.cache = gocache.NewFrom(lifetime, interval, dropInItems)
	}
	runtime.SetFinalizer(p.original.cache, nil) // it would reach into the bubble from outside
	return p
}

// listen installs or removes a callback that reads its cache, and writes to it where order allows.
func listen(s *side, on bool) {
	c := s.cache.(goCache)
	if !on {
		c.OnEvicted(nil)
		return
	}
	c.OnEvicted(func(key string, value any) {
		s.hear(key, value, c.ItemCount())
		if key == "a" && !s.anyOrder.Load() {
			c.Set("b", value, time.Second)
		}
	})
}

func TestGoCacheMatches(t *testing.T) {
	require.Equal(t, patrickmn.NoExpiration, gocache.NoExpiration)
	require.Equal(t, patrickmn.DefaultExpiration, gocache.DefaultExpiration)
	requireSameMethods(t, *patrickmn.New(0, 0), *gocache.New(0, 0))

	for seed := range 20 {
		inBubble(t, func(t *testing.T) {
			p := goCachePair(t, seed)
			methods := p.methods("OnEvicted", "Save", "SaveFile", "Load", "LoadFile")
			var originalFile, dropInFile bytes.Buffer
			for i := range 800 {
				if i%50 == 0 {
					on := p.rng.IntN(4) != 0
					listen(&p.original, on)
					listen(&p.dropIn, on)
				}
				original, dropIn := p.original.cache.(goCache), p.dropIn.cache.(goCache)
				switch p.rng.IntN(30) {
				case 0, 1, 2:
					p.sleep(pick(p.rng, 1, time.Second-1, time.Second, 2*time.Second))
				case 3:
					originalFile.Reset()
					dropInFile.Reset()
					p.agree("saves", describe(original.Save(&originalFile)), describe(dropIn.Save(&dropInFile)))
				case 4: // each reads the other's file
					p.agree("loads",
						describe(original.Load(bytes.NewReader(dropInFile.Bytes()))),
						describe(dropIn.Load(bytes.NewReader(originalFile.Bytes()))))
				}
				p.call(pick(p.rng, "Set", "Set", "Add", "Replace", "Delete", "DeleteExpired", "GetWithExpiration"))
				p.call(pick(p.rng, methods...))
				p.call(pick(p.rng, "Items", "ItemCount"))
			}
		})
	}
}

// Random calls seldom bring a typed method its own type, so this tries every pairing.
func TestGoCacheArithmeticMatches(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		p := goCachePair(t, 0)
		random := p.argument
		p.argument = func(param reflect.Type) any {
			if param.Kind() == reflect.String {
				return "key"
			}
			return random(param)
		}
		for _, method := range p.methods() {
			if !strings.Contains(method, "crement") {
				continue
			}
			for _, value := range goCacheValues {
				p.original.cache.(goCache).Set("key", value, time.Hour)
				p.dropIn.cache.(goCache).Set("key", value, time.Hour)
				for range 6 {
					p.call(method)
					p.call("GetWithExpiration")
				}
			}
		}
	})
}

type account struct {
	Name  string
	Roles []string
}

func TestGoCacheFilesAreInterchangeable(t *testing.T) {
	for name, caches := range map[string][2]goCache{
		"to the drop-in":  {patrickmn.New(0, 0), gocache.New(0, 0)},
		"to the original": {gocache.New(0, 0), patrickmn.New(0, 0)},
	} {
		t.Run(name, func(t *testing.T) {
			from, to := caches[0], caches[1]
			from.Set("struct", &account{"root", []string{"admin"}}, time.Hour)
			from.Set("number", uint8(7), -1)
			from.Set("taken", "saved", -1)
			to.Set("taken", "kept", -1)
			path := filepath.Join(t.TempDir(), "cache.gob")
			require.NoError(t, from.SaveFile(path))
			require.NoError(t, to.LoadFile(path))

			for _, key := range []string{"struct", "number"} {
				require.Equal(t, describe(from.GetWithExpiration(key)), describe(to.GetWithExpiration(key)))
			}
			require.Equal(t, describe("kept", true), describe(to.Get("taken")))
		})
	}
}

func TestGoCacheFileErrorsMatch(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, data []byte) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, data, 0o600))
		return path
	}
	var saved bytes.Buffer
	original, dropIn := patrickmn.New(0, 0), gocache.New(0, 0)
	require.NoError(t, patrickmn.NewFrom(0, 0, map[string]patrickmn.Item{"a": {Object: 1}}).Save(&saved))
	missing := filepath.Join(dir, "no", "such")
	for _, path := range []string{
		missing, dir, write("empty", nil), write("text", []byte("not a gob")), write("cut", saved.Bytes()[:saved.Len()-1]),
	} {
		require.EqualError(t, dropIn.LoadFile(path), original.LoadFile(path).Error())
		require.Zero(t, dropIn.ItemCount())
	}
	require.EqualError(t, dropIn.SaveFile(missing), original.SaveFile(missing).Error())

	for _, unencodable := range []any{nil, make(chan int), func() {}, (*account)(nil), struct{ hidden int }{1}} {
		original.Set("a", unencodable, 0)
		dropIn.Set("a", unencodable, 0)
		require.EqualError(t, dropIn.Save(io.Discard), original.Save(io.Discard).Error())
	}
}
