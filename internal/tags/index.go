// Package tags finds the keys that carry a tag, and tells a slow operation which tags were invalidated
// while it ran.
package tags

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/defter/defter/internal/heapsize"
	"github.com/defter/defter/internal/list"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/words"
)

// Normalize returns the names in the form that an Index takes: sorted, and without repeats.
func Normalize(names []string) []string {
	if len(names) < 2 {
		return names
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// An Index lists keys by tag, and tags by key. Its owner's lock guards it. The methods that change
// nothing accept nil, which is an empty Index.
type Index[K comparable] struct {
	*Config[K]
	byKey  table.Table[K, *member[K]]
	byName table.Table[string, *tag[K]]
	bytes  int64
}

// A member is a key that has tags.
type member[K comparable] struct {
	key   K
	links []link[K] // in the order of their names
}

type tag[K comparable] struct {
	name  string
	links list.List[link[K], *link[K]]
}

// A link says that a member carries a tag.
type link[K comparable] struct {
	list.Links[link[K]]
	member *member[K]
	tag    *tag[K]
}

// A Config is what the indexes of one cache share.
type Config[K comparable] struct {
	keys  table.Config[K, *member[K]]
	names table.Config[string, *tag[K]]

	memberBytes, tagBytes int64 // with their share of a table
}

// NewConfig takes the function that gives the hashes which the methods of an Index are passed.
func NewConfig[K comparable](hash func(K) uint64) *Config[K] {
	seed := maphash.MakeSeed()
	c := new(Config[K])
	c.keys.Hash = hash
	c.names.Hash = func(name string) uint64 { return maphash.String(seed, name) }
	c.memberBytes = heapsize.Of[member[K]]() + table.ItemBytes(&c.keys)
	c.tagBytes = heapsize.Of[tag[K]]() + table.ItemBytes(&c.names)
	return c
}

// NewIndex returns an empty index.
func (c *Config[K]) NewIndex() *Index[K] {
	x := &Index[K]{Config: c}
	x.byKey.Init(&c.keys)
	x.byName.Init(&c.names)
	return x
}

// MaxBytes returns what an index spends on a key whose tags no other key carries.
func (c *Config[K]) MaxBytes(names []string) int64 {
	bytes := c.bytesOfMember(len(names))
	for _, name := range names {
		bytes += c.bytesOfTag(name)
	}
	return bytes
}

func (c *Config[K]) bytesOfMember(links int) int64 {
	if links == 0 {
		return 0
	}
	return c.memberBytes + heapsize.Alloc(int64(links)*int64(words.Size[link[K]]()), true)
}

func (c *Config[K]) bytesOfTag(name string) int64 {
	return c.tagBytes + heapsize.Alloc(int64(len(name)), false)
}

// Bytes returns the heap that the index takes, without what its keys point to.
func (x *Index[K]) Bytes() int64 {
	if x == nil {
		return 0
	}
	return x.bytes
}

// Len returns the number of keys that have tags.
func (x *Index[K]) Len() int {
	if x == nil {
		return 0
	}
	return x.byKey.Len()
}

func (x *Index[K]) linksOf(hash uint64, key K) []link[K] {
	if x == nil {
		return nil
	}
	if slot := x.byKey.Find(hash, key); slot.Found() {
		return slot.Value().links
	}
	return nil
}

func (x *Index[K]) tagNamed(name string) *tag[K] {
	if x == nil {
		return nil
	}
	if slot := x.byName.Find(x.names.Hash(name), name); slot.Found() {
		return slot.Value()
	}
	return nil
}

// Names returns the key's tags.
func (x *Index[K]) Names(hash uint64, key K) (names []string) {
	for _, l := range x.linksOf(hash, key) {
		names = append(names, l.tag.name)
	}
	return names
}

// Count returns the number of keys that carry the tag.
func (x *Index[K]) Count(name string) int {
	if t := x.tagNamed(name); t != nil {
		return t.links.Len()
	}
	return 0
}

// Oldest returns the key that has carried the tag longest.
func (x *Index[K]) Oldest(name string) (key K, ok bool) {
	if t := x.tagNamed(name); t != nil {
		return t.links.Oldest().member.key, true
	}
	return key, false
}

// Growth returns what Set would add to Bytes. It may be negative.
func (c *Config[K]) Growth(x *Index[K], hash uint64, key K, names []string) int64 {
	old := x.linksOf(hash, key)
	bytes := c.bytesOfMember(len(names)) - c.bytesOfMember(len(old))
	for _, name := range names {
		if x.tagNamed(name) == nil {
			bytes += c.bytesOfTag(name)
		}
	}
	for _, l := range old {
		if _, stays := slices.BinarySearch(names, l.tag.name); !stays && l.tag.links.Len() == 1 {
			bytes -= c.bytesOfTag(l.tag.name)
		}
	}
	return bytes
}

// Set gives the key these tags, or none, in place of those that it had. If they are the same, the key
// keeps its place in their order.
func (x *Index[K]) Set(hash uint64, key K, names []string) {
	old := x.linksOf(hash, key)
	if slices.EqualFunc(old, names, func(l link[K], name string) bool { return l.tag.name == name }) {
		return
	}
	if old != nil {
		x.remove(hash, key, old)
	}
	if len(names) > 0 {
		x.add(hash, key, names)
	}
}

func (x *Index[K]) add(hash uint64, key K, names []string) {
	m := &member[K]{key: key, links: make([]link[K], len(names))}
	for i, name := range names {
		t := x.tagNamed(name)
		if t == nil {
			t = &tag[K]{name: strings.Clone(name)}
			x.byName.Insert(x.names.Hash(name), t.name, t, 0, 0)
			x.bytes += x.bytesOfTag(name)
		}
		m.links[i] = link[K]{member: m, tag: t}
		t.links.Push(&m.links[i])
	}
	x.byKey.Insert(hash, key, m, 0, 0)
	x.bytes += x.bytesOfMember(len(names))
}

func (x *Index[K]) remove(hash uint64, key K, links []link[K]) {
	for i := range links {
		t := links[i].tag
		t.links.Remove(&links[i])
		if t.links.Len() == 0 {
			x.byName.Delete(x.names.Hash(t.name), t.name)
			x.bytes -= x.bytesOfTag(t.name)
		}
	}
	x.byKey.Delete(hash, key)
	x.bytes -= x.bytesOfMember(len(links))
}
