package redistier

import (
	"context"
	"log/slog"
	"strings"
)

// A primary that has restarted or been promoted may have gone back in time, and hold tokens that were deleted.
// Either gives it a new replication id, and the start of that is its identity. A token begins with "@" and the
// identity of the primary that issued it, and no other primary trusts it.
//
// A token may also have no identity: an earlier release issued it, or a server that does not answer INFO. Such
// a token belongs to its bucket's adopter, the first primary that was seen to hold one.
const identitySize = 6

// withheld stands for the identity of a real server that does not answer INFO. A stand-in for tests has none.
const withheld = "?"

// identityIn takes the reply to INFO replication.
func identityIn(info string) string {
	_, id, _ := strings.Cut(info, "master_replid:")
	return id[:min(len(id), identitySize)]
}

// trusts is the scripts' trusted, for a direct read.
func trusts(identity, token, adopter string) bool {
	if issuer, ok := strings.CutPrefix(token, "@"); ok {
		return strings.HasPrefix(issuer, identity)
	}
	return adopter == identity
}

// adopt gives every bucket an adopter. Left to the first read of each, it might be a primary that has gone back.
func (s *store) adopt(ctx context.Context) error {
	commands := make([]command, buckets)
	for bucket := range commands {
		commands[bucket] = command{script: adoptScript, keys: []string{s.keys.adopter(bucket)}}
	}
	_, err := s.conn.Call(ctx, commands...)
	return err
}

// noteIdentity acts on what the journal says of its primary and its users.
func (s *store) noteIdentity(ctx context.Context, now reading) {
	anonymous := len(now.identity) != identitySize
	was := s.direct.anonymous.Swap(anonymous)
	if now.identity == withheld && !was {
		slog.Warn("redistier: Redis does not answer INFO, so a restart or a failover may bring deleted values back; grant +info", "namespace", s.Config.Namespace)
	}
	if !anonymous && now.earlierRelease {
		s.adoption.CompareAndSwap(notNeeded, needed)
	}
	if s.adoption.Load() == needed && s.adopt(ctx) == nil {
		s.adoption.Store(complete)
	}
}

// The states of an instance's adoption.
const (
	notNeeded int32 = iota
	needed
	complete
)
