package tier

import (
	"fmt"
	"reflect"

	"github.com/defter/defter/internal/codec"
)

// ShapeOf returns the shape that a tier gives its records of V, unless its Config.Shape names another.
// It is a hash of the names of V and the types within it, and of the names, order, types and tags of
// their fields. It does not depend on the release of defter, or on which package declares V.
//
// To go on sharing records after a change to V that your Codec tolerates, set Config.Shape to what
// ShapeOf returned before the change.
func ShapeOf[V any]() string { return fmt.Sprintf("%016x", codec.Shape(reflect.TypeFor[V]())) }
