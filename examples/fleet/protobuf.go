// Package fleet holds the recipes that the manual gives for the shared tiers. It is a module of its own,
// so that users of a tier do not inherit what the recipes depend on.
package fleet

import (
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
)

// ProtoCodec encodes values that are pointers to generated messages.
type ProtoCodec struct{}

// Marshal gets the message.
func (ProtoCodec) Marshal(v any) ([]byte, error) {
	message, ok := v.(proto.Message)
	if !ok || !message.ProtoReflect().IsValid() {
		return nil, fmt.Errorf("%T is nil, or no protobuf message", v)
	}
	return proto.Marshal(message)
}

// Unmarshal gets a pointer to a nil message.
func (ProtoCodec) Unmarshal(data []byte, v any) error {
	target := reflect.ValueOf(v).Elem()
	target.Set(reflect.New(target.Type().Elem()))
	return proto.Unmarshal(data, target.Interface().(proto.Message))
}
