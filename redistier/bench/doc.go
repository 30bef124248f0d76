// Package bench measures redistier beside go-redis/cache. It is a module of its own so that users of
// redistier do not inherit what it depends on. docs/redis.md has the figures and the command.
package bench
