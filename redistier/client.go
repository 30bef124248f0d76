package redistier

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/redis/go-redis/v9"
)

var heartbeatSource = withHelpers(positionSource)

// IsHeartbeat reports whether cmd is the script by which a tier checks that it has missed no write. An
// idle tier sends nothing else through its client's hooks, so a filter on it keeps traces quiet.
func IsHeartbeat(cmd redis.Cmder) bool {
	args := cmd.Args()
	if len(args) < 2 {
		return false
	}
	return cmd.Name() == "evalsha" && args[1] == positionScript.Hash() || cmd.Name() == "eval" && args[1] == heartbeatSource
}

func checkClient(client redis.UniversalClient) error {
	v := reflect.ValueOf(client)
	if client == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return errors.New("client is nil")
	}
	return checkServers(v)
}

// checkServers refuses a client that spans independent servers, where a delete reaches only one. It looks
// inside an AutoPipeliner and any struct that embeds a client. go-redis has no method for that.
func checkServers(client reflect.Value) error {
	for client.Kind() == reflect.Pointer || client.Kind() == reflect.Interface {
		client = client.Elem()
	}
	if client.Kind() != reflect.Struct {
		return nil
	}
	t := client.Type()
	if t == reflect.TypeFor[redis.Ring]() || t == reflect.TypeFor[redis.MultiDBClient]() {
		return fmt.Errorf("a %s moves keys between independent servers, which would bring deleted records back; use a cluster or Sentinel", t.Name())
	}
	for f, inner := range client.Fields() {
		wrapped := f.Anonymous || t == reflect.TypeFor[redis.AutoPipeliner]() && f.Type.Kind() == reflect.Interface
		if !wrapped || !f.Type.Implements(reflect.TypeFor[redis.UniversalClient]()) {
			continue
		}
		if err := checkServers(inner); err != nil {
			return err
		}
	}
	return nil
}
