package fleet

import (
	"context"
	"time"
)

// A Store is the protocol of one kind of server. It reaches the server through a [Conn].
type Store interface {
	// Read returns what the server holds for each key.
	Read(ctx context.Context, keys []string) ([]Reading, error)
	// TagTokens returns each tag's token, or "" if it has none.
	TagTokens(ctx context.Context, tags []string) ([]string, error)

	// Claim returns, for each bid, the lease that stands, whoever owns it.
	Claim(ctx context.Context, bids []Bid) ([]Lease, error)
	// Renew and Release leave alone a lease that has passed to another. They report nothing, since a
	// lease that they fail to reach expires, and Put finds that out.
	Renew(ctx context.Context, leases []Lease)
	Release(ctx context.Context, leases []Lease)

	// JoinTags returns each tag's token, which it makes if need be, and keeps for at least its life.
	JoinTags(ctx context.Context, tags []string, lives map[string]time.Duration) ([]string, error)
	// CheckStamps marks as outdated the drafts whose tags may have been stamped since their leases began.
	// The leases are from one Claim.
	CheckStamps(ctx context.Context, drafts []*Draft) error
	// Put stores each draft whose lease stands, and ends that lease. It sets the drafts' outcomes.
	Put(ctx context.Context, drafts []*Draft) error

	// Stamp records that the tags are being invalidated.
	Stamp(ctx context.Context, tags []string) error
	// Forget deletes the tokens that the invalidation names.
	Forget(ctx context.Context, inv Invalidation) error
	// Announce numbers the messages, and passes them to the other instances.
	Announce(ctx context.Context, messages [][]byte) error
	// Follow applies the fleet's announcements until Close. It calls tried whenever an attempt to begin
	// succeeds or fails.
	Follow(tried func())

	// Recover comes before each attempt to end an outage.
	Recover(ctx context.Context) error
}

// A DirectReader tries the first read of a single key on its caller's goroutine. If it fails, the key is
// read through the Store.
type DirectReader func(ctx context.Context, key string) (found Reading, ok bool)

// A Reading is what the server holds for a key.
type Reading struct {
	Asked time.Time // the server counted the life from later than this
	Life  int64     // in milliseconds, or one of the constants below
	Data  string
	Guard string // what a valid record names
}

// The lives that are no number of milliseconds. The first two are as Redis gives them.
const (
	Persistent = -1 // the record has no expiry
	Missing    = -2 // there is no record
	Untold     = -3 // the server cannot tell, so the record's own word counts
)

// A Bid asks for a key's lease.
type Bid struct {
	Key    string
	Head   string // of the record that was found wanting; the bid lapses if that has changed
	Force  bool   // take the lease from its holder, and invalidate the record
	Keep   bool   // with Force, leave the record valid if the server can
	Tagged bool   // the record may turn out to have tags
}

// A Lease is the right to store one key's record. Any write to the key, or Clear, takes it away.
type Lease struct {
	Key   string
	Value string // as the server holds it; empty if the bid lapsed
	Won   bool   // it is the bidder's; the fields below are set only then

	Life  time.Duration // without a renewal
	Guard string        // for the record to name
	Since Tick          // when it was granted; zero if the record can have no tags
}

// A Tick is a point in the history of tag invalidations.
type Tick struct {
	Journal string // differs once the server has lost that history
	Count   int64
}

// TokenSlack is how long a token outlives the leases and records that depend on it.
const TokenSlack = time.Minute
