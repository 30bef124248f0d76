// Package protobuf tests that MaxBytes holds for generated protobuf messages. It is here so that the
// root module need not depend on protobuf.
package protobuf
