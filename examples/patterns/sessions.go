package patterns

import (
	"crypto/rand"
	"time"

	"github.com/defter/defter"
)

type sessions = defter.Cache[string, string] // from token to user

func newSessions(limit int) (*sessions, error) {
	return defter.New(defter.Config[string, string]{
		MaxEntries: limit,
		Policy:     defter.NoEviction,
		TTL:        30 * time.Minute,
		Sliding:    true,
	})
}

// signIn returns defter.ErrFull rather than sign someone else out.
func signIn(cache *sessions, user string) (token string, err error) {
	token = rand.Text()
	return token, cache.SetWith(token, user, defter.Options{
		NotAfter: time.Now().Add(8 * time.Hour),
		Tags:     []string{user},
	})
}

func signOutEverywhere(cache *sessions, user string) {
	cache.InvalidateTag(user)
}
