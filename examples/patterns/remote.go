package patterns

import (
	"context"
	"errors"
	"time"

	"github.com/defter/defter"
)

var (
	errUnauthorized = errors.New("the token was refused")
	errNotModified  = errors.New("not modified")
)

type tokens = defter.Cache[string, string] // from service to token

// withToken makes a call, and makes it once more with a new token if the cached one is refused.
func withToken(ctx context.Context, cache *tokens, service string, issue defter.Loader[string, string], call func(token string) error) error {
	for attempt := 1; ; attempt++ {
		token, err := cache.GetOrLoad(ctx, service, issue)
		if err != nil {
			return err
		}
		err = call(token)
		if !errors.Is(err, errUnauthorized) || attempt == 2 {
			return err
		}
		cache.DeleteIf(service, func(cached string) bool { return cached == token })
		if old, ok := cache.PeekStale(service); ok && old.Value == token {
			cache.Delete(service) // DeleteIf skips stale values
		}
	}
}

type document struct{ ETag, Body string }

type documents = defter.Cache[string, document]

// A fetcher returns errNotModified if the document still has the ETag.
type fetcher func(ctx context.Context, url, etag string) (document, error)

func newDocuments() (*documents, error) {
	return defter.New(defter.Config[string, document]{MaxBytes: 64 << 20, TTL: time.Minute, StaleIfError: time.Hour})
}

func getDocument(ctx context.Context, cache *documents, url string, fetch fetcher) (document, error) {
	return cache.GetOrLoad(ctx, url, func(ctx context.Context, url string) (document, error) {
		old, _ := cache.PeekStale(url) // with no entry, the ETag is empty
		doc, err := fetch(ctx, url, old.Value.ETag)
		if errors.Is(err, errNotModified) {
			return old.Value, nil
		}
		return doc, err
	})
}
