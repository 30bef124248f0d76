// Package tags finds the keys that carry a tag, and tells a slow operation which tags were invalidated
// while it ran.
package tags

import (
	"reflect"
	"slices"
	"strings"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/heapsize"
	"github.com/defter/defter/internal/list"
	"github.com/defter/defter/internal/table"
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
type Index struct {
	*Config
	byKey  table.Table // of *member
	byName table.Table // of *tag
	bytes  int64

	held, oldest erased.Scratch
}

// A member is a key that has tags.
type member struct {
	hash  uint64
	links []link // in the order of their names
}

type tag struct {
	name  string
	links list.List[link, *link]
}

// A link says that a member carries a tag.
type link struct {
	list.Links[link]
	member *member
	tag    *tag
}

// A Config is what the indexes of one cache share.
type Config struct {
	keys, names *table.Config

	memberBytes, tagBytes int64 // with their share of a table
}

var (
	memberType = erased.TypeOf[*member]()
	tagType    = erased.TypeOf[*tag]()
	nameKeys   = erased.KeysOf[string]()
	linkBytes  = int64(reflect.TypeFor[link]().Size())
)

// NewConfig takes the Config of the table that holds the keys' values. The index keeps no string that that does not.
func NewConfig(values *table.Config) *Config {
	c := &Config{
		keys:  (&table.Config{Keys: values.Keys, Values: memberType, Texts: values.Texts}).Init(),
		names: (&table.Config{Keys: nameKeys, Values: tagType}).Init(),
	}
	c.memberBytes = heapsize.Of[member]() + c.keys.EntryBytes()
	c.tagBytes = heapsize.Of[tag]() + c.names.EntryBytes()
	return c
}

// NewIndex returns an empty index.
func (c *Config) NewIndex() *Index {
	x := &Index{Config: c}
	x.byKey.Init(c.keys)
	x.byName.Init(c.names)
	return x
}

// MaxBytes returns what an index spends on a key whose tags no other key carries.
func (c *Config) MaxBytes(names []string) int64 {
	bytes := c.bytesOfMember(len(names))
	for _, name := range names {
		bytes += c.bytesOfTag(name)
	}
	return bytes
}

func (c *Config) bytesOfMember(links int) int64 {
	if links == 0 {
		return 0
	}
	return c.memberBytes + heapsize.Alloc(int64(links)*linkBytes, true)
}

func (c *Config) bytesOfTag(name string) int64 {
	return c.tagBytes + heapsize.Alloc(int64(len(name)), false)
}

// Bytes returns the heap that the index takes, without what its keys point to.
func (x *Index) Bytes() int64 {
	if x == nil {
		return 0
	}
	return x.bytes
}

// Len returns the number of keys that have tags.
func (x *Index) Len() int {
	if x == nil {
		return 0
	}
	return x.byKey.Len()
}

func memberIn(slot table.Slot) *member { return *erased.At[*member](slot.Value()) }

func (x *Index) linksOf(key erased.Key) []link {
	if x == nil {
		return nil
	}
	if slot := x.byKey.Find(key); slot.Found() {
		return memberIn(slot).links
	}
	return nil
}

func (x *Index) tagNamed(name string) *tag {
	if x == nil {
		return nil
	}
	if slot := x.byName.Find(nameKeys.Key(erased.To(&erased.Var[string]{V: name}))); slot.Found() {
		return *erased.At[*tag](slot.Value())
	}
	return nil
}

// Names returns the tags of the key in a slot of the owner's table.
func (x *Index) Names(slot table.Slot) (names []string) {
	defer x.held.Clear(x.keys.Keys)
	for _, l := range x.linksOf(slot.BorrowKey(&x.held)) {
		names = append(names, l.tag.name)
	}
	return names
}

// Count returns the number of keys that carry the tag.
func (x *Index) Count(name string) int {
	if t := x.tagNamed(name); t != nil {
		return t.links.Len()
	}
	return 0
}

// WithOldest lends use the key that has carried the tag longest, and reports whether there is one. Use may change the
// index, and must go through erased.Keep to keep the key.
func (x *Index) WithOldest(name string, use func(erased.Key)) bool {
	t := x.tagNamed(name)
	if t == nil {
		return false
	}
	defer x.oldest.Clear(x.keys.Keys)
	m := t.links.Oldest().member
	use(x.byKey.FindFunc(m.hash, func(slot table.Slot) bool { return memberIn(slot) == m }).BorrowKey(&x.oldest))
	return true
}

// Growth returns what Set would add to Bytes. It may be negative.
func (c *Config) Growth(x *Index, key erased.Key, names []string) int64 {
	old := x.linksOf(key)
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

// Remove takes away the tags of the key in a slot of the owner's table.
func (x *Index) Remove(slot table.Slot) {
	defer x.held.Clear(x.keys.Keys)
	key := slot.BorrowKey(&x.held)
	x.remove(key, x.linksOf(key))
}

// Set gives the key, which is in a slot of the owner's table, these tags in place of those that it had. If they are
// the same, the key keeps its place in their order.
func (x *Index) Set(slot table.Slot, key erased.Key, names []string) {
	old := x.linksOf(key)
	if slices.EqualFunc(old, names, func(l link, name string) bool { return l.tag.name == name }) {
		return
	}
	if old != nil {
		x.remove(key, old)
	}
	if len(names) == 0 {
		return
	}
	if !slot.IsText() {
		defer x.held.Clear(x.keys.Keys)
		key = slot.BorrowKey(&x.held) // to share its strings
	}
	x.add(key, names)
}

func (x *Index) add(key erased.Key, names []string) {
	m := &member{hash: key.Hash, links: make([]link, len(names))}
	for i, name := range names {
		t := x.tagNamed(name)
		if t == nil {
			t = &tag{name: strings.Clone(name)}
			x.byName.Insert(nameKeys.Key(erased.To(&erased.Var[string]{V: t.name})), erased.To(&erased.Var[*tag]{V: t}), 0, 0)
			x.bytes += x.bytesOfTag(name)
		}
		m.links[i] = link{member: m, tag: t}
		t.links.Push(&m.links[i])
	}
	x.byKey.Insert(key, erased.To(&erased.Var[*member]{V: m}), 0, 0)
	x.bytes += x.bytesOfMember(len(names))
}

func (x *Index) remove(key erased.Key, links []link) {
	for i := range links {
		t := links[i].tag
		t.links.Remove(&links[i])
		if t.links.Len() == 0 {
			x.byName.Delete(nameKeys.Key(erased.To(&erased.Var[string]{V: t.name})))
			x.bytes -= x.bytesOfTag(t.name)
		}
	}
	x.byKey.Delete(key)
	x.bytes -= x.bytesOfMember(len(links))
}
