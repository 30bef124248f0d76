package defter

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/defter/defter/internal/heapsize"
	"github.com/defter/defter/internal/table"
)

// InvalidateTag deletes every entry that carries one of the tags, at a cost in proportion to their
// number. That includes the result of a load that began before it and names the tag only when it
// ends; a caller who joins such a load afterwards loads anew.
func (c *Cache[K, V]) InvalidateTag(tags ...string) {
	if len(tags) == 0 {
		return
	}
	// The log comes first. A load that lands later reads it, and one that lands sooner is found below.
	c.tagLog.append(slices.Clone(tags))
	c.eachShard(func(m *mutation[K, V], s *shard[K, V]) {
		for i := 0; i < len(tags) && s.tags != nil; i++ {
			head := s.tags.head(tags[i])
			for head != nil && head.Value.oldest != nil {
				key := *head.Value.oldest.key
				m.try(s, &change[K, V]{key: key, hash: c.hash(key), erase: true}, false)
			}
		}
	})
}

// A tagLink says that a key's entry carries a tag. Its methods take the first link of an entry, or
// nil.
type tagLink[K comparable] struct {
	name    string // once indexed, the head's copy
	key     *K
	sibling *tagLink[K] // the entry's next tag

	links[tagLink[K]] // the tag's other entries; guarded by the stripe's lock
}

func newTagLinks[K comparable](key *K, names []string) (first *tagLink[K]) {
	if len(names) > 1 {
		names = slices.Compact(slices.Sorted(slices.Values(names)))
	}
	for _, name := range slices.Backward(names) {
		first = &tagLink[K]{name: name, key: key, sibling: first}
	}
	return first
}

func (l *tagLink[K]) names() (names []string) {
	for ; l != nil; l = l.sibling {
		names = append(names, l.name)
	}
	return names
}

func (l *tagLink[K]) has(name string) bool {
	for l != nil && l.name != name {
		l = l.sibling
	}
	return l != nil
}

func (l *tagLink[K]) count() (n int64) {
	for ; l != nil; l = l.sibling {
		n++
	}
	return n
}

// A tagIndex lists one stripe's entries by tag. It is guarded by the stripe's lock.
type tagIndex[K comparable] struct {
	heads table.Table[string, tagList[K]]
}

type (
	tagList[K comparable] = list[tagLink[K], *tagLink[K]]
	tagHead[K comparable] = table.Item[string, tagList[K]]
)

func newTagIndex[K comparable](seed maphash.Seed) *tagIndex[K] {
	x := new(tagIndex[K])
	x.heads.Config = &table.Config[string, tagList[K]]{
		Hash: func(name string) uint64 { return maphash.String(seed, name) },
		Due:  func(*tagHead[K]) int64 { return never },
	}
	return x
}

// head returns nil if no entry carries the tag, or x is nil.
func (x *tagIndex[K]) head(name string) *tagHead[K] {
	if x == nil {
		return nil
	}
	head, _ := x.heads.Find(x.heads.Config.Hash(name), name)
	return head
}

// headBytes returns what a stripe spends on a tag, however many entries carry it.
func (c *Cache[K, V]) headBytes(name string) int64 {
	if c.scale == nil {
		return 0
	}
	return c.scale.tagHead + table.ItemBytes + heapsize.Alloc(int64(len(name)), false)
}

// newTagBytes returns what the index, or an empty one if it is nil, would grow by for the tags.
func (c *Cache[K, V]) newTagBytes(x *tagIndex[K], tags *tagLink[K]) (bytes int64) {
	for l := tags; l != nil; l = l.sibling {
		if x.head(l.name) == nil {
			bytes += c.headBytes(l.name)
		}
	}
	return bytes
}

// indexTags adds (+1) or removes (-1) an entry's tags. It needs s.mu.
func (m *mutation[K, V]) indexTags(s *shard[K, V], tags *tagLink[K], sign int64) {
	for l := tags; l != nil; l = l.sibling {
		if s.tags == nil {
			s.tags = newTagIndex[K](m.c.seed)
		}
		heads := &s.tags.heads
		hash := heads.Config.Hash(l.name)
		head, slot := heads.Find(hash, l.name)
		if sign < 0 {
			if head.Value.remove(l); head.Value.oldest == nil {
				heads.Remove(hash, slot)
				m.accountOverhead(-m.c.headBytes(l.name))
			}
			continue
		}
		if head == nil {
			head = &tagHead[K]{Key: strings.Clone(l.name)}
			heads.Insert(hash, head, 0, never)
			m.accountOverhead(m.c.headBytes(l.name))
		}
		l.name = head.Key // the entry is not published yet
		head.Value.push(l)
	}
}
