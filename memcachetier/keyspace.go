package memcachetier

import (
	"crypto/sha256"
	"encoding/base64"
	"strconv"
)

// guards is how many guards a namespace has. It is part of the stored format. With one, every read would
// go to one server, and the loss of that server would lose every record.
const guards = 16

// A keyspace names a namespace's items, as defter:kind:digest.
//
// Memcached takes at most 250 bytes in a key, and no space or control character. So no byte of a namespace,
// key or tag reaches it: the digest is the SHA-256 of the namespace's length, the namespace and the name.
type keyspace struct {
	prefix        string // of what is hashed
	guards        [guards]string
	announcements journal
	stamps        journal
	server, mark  string // every server has one of each
}

// An entryKeys names the items that one key depends on.
type entryKeys struct{ record, token, lease, guard string }

func newKeyspace(namespace string) *keyspace {
	ks := &keyspace{prefix: strconv.Itoa(len(namespace)) + ":" + namespace}
	own, _ := ks.digest("")
	for i := range ks.guards {
		ks.guards[i] = "defter:guard:" + own + ":" + strconv.Itoa(i)
	}
	ks.announcements, ks.stamps = journal("defter:journal:"+own), journal("defter:stamps:"+own)
	ks.server, ks.mark = "defter:server:"+own, "defter:mark:"+own
	return ks
}

func (ks *keyspace) digest(name string) (text string, guard int) {
	sum := sha256.Sum256([]byte(ks.prefix + name))
	return base64.RawURLEncoding.EncodeToString(sum[:]), int(sum[0] % guards)
}

func (ks *keyspace) entry(key string) entryKeys {
	digest, guard := ks.digest(key)
	return entryKeys{"defter:record:" + digest, "defter:token:" + digest, "defter:lease:" + digest, ks.guards[guard]}
}

func (ks *keyspace) tag(tag string) string {
	digest, _ := ks.digest(tag)
	return "defter:tag:" + digest
}

func (ks *keyspace) tags(tags []string) []string {
	keys := make([]string, len(tags))
	for i, tag := range tags {
		keys[i] = ks.tag(tag)
	}
	return keys
}
