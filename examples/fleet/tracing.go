package fleet

import (
	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"

	"github.com/defter/defter/redistier"
)

// Trace has the client trace its commands, except a tier's heartbeat.
func Trace(client redis.UniversalClient) error {
	// A filter replaces the default one, which keeps passwords out of traces.
	skip := func(cmd redis.Cmder) bool {
		return redistier.IsHeartbeat(cmd) || redisotel.DefaultCommandFilter(cmd)
	}
	return redisotel.InstrumentTracing(client, redisotel.WithCommandFilter(skip))
}
