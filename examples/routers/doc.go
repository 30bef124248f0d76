// Package routers tests pagecache and loaders in real routers, and holds the recipes that docs/pagecache.md
// lists. It is a module of its own so that the cache's users do not depend on those routers. Do not import it.
package routers
