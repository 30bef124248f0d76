package redistier

import (
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// These two are part of the stored format.
const (
	// A namespace is spread over this many buckets. Each is a hash tag, and so lies in one slot of a
	// cluster, with a guard of its own that can be read together with any of its records.
	buckets = 1024
	// The journal remembers tag invalidations in this many fields, by hash.
	tagStripes = 4096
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

func (ks keyspace) name(bucket int, kind, name string) string {
	digits := strconv.AppendInt(make([]byte, 0, 4), int64(bucket), 10) // unlike Itoa's, these stay on the stack
	return "defter:{" + string(digits) + ks.infix + kind + name
}

func (ks keyspace) record(key string) string { return ks.name(bucketOf(key), "record:", key) }
func (ks keyspace) lease(key string) string  { return ks.name(bucketOf(key), "lease:", key) }
func (ks keyspace) tag(tag string) string    { return ks.name(bucketOf(tag), "tag:", tag) }
func (ks keyspace) guard(bucket int) string  { return ks.name(bucket, "guard", "") }

// entry returns the keys that the scripts about one entry take.
func (ks keyspace) entry(key string) []string {
	return []string{ks.record(key), ks.lease(key), ks.guard(bucketOf(key))}
}
