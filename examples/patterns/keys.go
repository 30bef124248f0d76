package patterns

import (
	"context"
	"strings"

	"github.com/defter/defter"
)

type pageKey struct {
	Tenant, Path, Language string
}

// getPage tags each page with its tenant, so that InvalidateTag(tenant) removes them all.
func getPage(ctx context.Context, cache *defter.Cache[pageKey, string], key pageKey, render defter.Loader[pageKey, string]) (string, error) {
	entry, err := cache.GetOrLoadWith(ctx, key, func(ctx context.Context, key pageKey) (string, defter.Options, error) {
		html, err := render(ctx, key)
		return html, defter.Options{Tags: []string{key.Tenant}}, err
	})
	return entry.Value, err
}

type article struct {
	ID, Revision int64 // every edit raises Revision
	Markdown     string
}

type articleKey struct{ ID, Revision int64 }

func getHTML(ctx context.Context, cache *defter.Cache[articleKey, string], a article, render func(string) string) (string, error) {
	return cache.GetOrLoad(ctx, articleKey{a.ID, a.Revision}, func(context.Context, articleKey) (string, error) {
		return render(a.Markdown), nil
	})
}

func deletePrefix[V any](cache *defter.Cache[string, V], prefix string) int {
	return cache.DeleteFunc(func(key string, _ V) bool { return strings.HasPrefix(key, prefix) })
}
