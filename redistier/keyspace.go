package redistier

import (
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// These are part of the stored format.
const (
	// A namespace is spread over this many buckets. Each is a hash tag, and so lies in one slot of a
	// cluster, with a guard of its own that can be read together with any of its records.
	buckets = 1024
	// The journal remembers tag invalidations in this many fields, by hash.
	tagStripes = 4096
	// It logs this many announcements, each of at most maxLogged bytes.
	logLength, maxLogged = 4096, 1024
)

// A keyspace names a namespace's Redis keys, as defter:{bucket}:length:namespace:kind:name.
//
// Redis looks only at the first pair of braces, and the length says where the namespace ends, so no
// byte in a namespace, key or tag has any meaning.
type keyspace struct {
	infix   string
	journal string // also the name of the channel, which puts subscribers on the journal's node
}

func newKeyspace(namespace string) keyspace {
	ks := keyspace{infix: "}:" + strconv.Itoa(len(namespace)) + ":" + namespace + ":"}
	ks.journal = ks.name(bucketOf(namespace), "journal", "")
	return ks
}

func bucketOf(name string) int { return int(xxhash.Sum64String(name) % buckets) }

func stripeOf(tag string) string { return strconv.FormatUint(xxhash.Sum64String(tag)%tagStripes, 10) }

const (
	recordKind, guardKind, adopterKind = "record:", "guard", "adopter"

	nameRoom = 256 // of stack, in which most names are built
)

func (ks keyspace) appendPrefix(b []byte, bucket int) []byte {
	return append(strconv.AppendInt(append(b, "defter:{"...), int64(bucket), 10), ks.infix...)
}

func (ks keyspace) name(bucket int, kind, name string) string {
	return string(ks.appendPrefix(make([]byte, 0, nameRoom), bucket)) + kind + name
}

func (ks keyspace) record(key string) string { return ks.name(bucketOf(key), recordKind, key) }
func (ks keyspace) lease(key string) string  { return ks.name(bucketOf(key), "lease:", key) }
func (ks keyspace) tag(tag string) string    { return ks.name(bucketOf(tag), "tag:", tag) }
func (ks keyspace) guard(bucket int) string  { return ks.name(bucket, guardKind, "") }

func (ks keyspace) adopter(bucket int) string { return ks.name(bucket, adopterKind, "") }

// forRead names a key's record, guard and adopter, in one allocation.
func (ks keyspace) forRead(key string) (record, guard, adopter string) {
	b := ks.appendPrefix(make([]byte, 0, nameRoom), bucketOf(key))
	prefix := b[:len(b):len(b)]
	b = append(b, guardKind...)
	guardEnd := len(b)
	b = append(append(b, prefix...), adopterKind...)
	adopterEnd := len(b)
	all := string(append(append(append(b, prefix...), recordKind...), key...))
	return all[adopterEnd:], all[:guardEnd], all[guardEnd:adopterEnd]
}

// forEntry and forTag return the keys that the scripts about one entry or tag take.

func (ks keyspace) forEntry(key string) []string {
	record, guard, adopter := ks.forRead(key)
	return []string{record, ks.lease(key), guard, adopter}
}

func (ks keyspace) forTag(tag string) []string {
	return []string{ks.tag(tag), ks.adopter(bucketOf(tag))}
}
