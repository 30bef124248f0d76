package protobuf

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/defter/defter"
)

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties pools
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func TestS3GeneratedMessages(t *testing.T) {
	document, err := structpb.NewStruct(map[string]any{
		"id": 7, "name": "A product with a name", "sizes": []any{1, 2, "large"}, "maker": map[string]any{"live": true},
	})
	require.NoError(t, err)
	api := &apipb.Api{Name: "shop.Catalogue", Version: "v1"}
	for i := range 10 {
		api.Methods = append(api.Methods, &apipb.Method{Name: fmt.Sprint("Get", i), RequestTypeUrl: "shop.catalogue.GetRequest"})
	}
	for name, message := range map[string]proto.Message{
		"numbers":         timestamppb.Now(),
		"repeated fields": api,
		"maps and oneofs": document,
		"optional fields": protodesc.ToFileDescriptorProto(structpb.File_google_protobuf_struct_proto),
	} {
		t.Run(name, func(t *testing.T) {
			const limit = 4 << 20
			wire, err := proto.Marshal(message)
			require.NoError(t, err)
			before := liveHeap()
			c, err := defter.New(defter.Config[int, proto.Message]{MaxBytes: limit})
			require.NoError(t, err)
			for i := 0; i <= 2*c.Len(); i++ {
				decoded := message.ProtoReflect().New().Interface()
				require.NoError(t, proto.Unmarshal(wire, decoded))
				require.NoError(t, c.Set(i, decoded))
			}
			ratio := (liveHeap() - before) / limit
			t.Logf("keeps %.3f of its cap alive", ratio)
			assert.InDelta(t, 0.95, ratio, 0.10)
			require.NoError(t, c.Close())
		})
	}
}

func TestDescriptorsAreFree(t *testing.T) {
	message := new(structpb.Value)
	unused := defter.SizeOf(message)
	assert.Zero(t, defter.SizeOf(message.ProtoReflect().Descriptor()))
	assert.Zero(t, defter.SizeOf(message.ProtoReflect().Type()))
	assert.Equal(t, unused, defter.SizeOf(message), "reflection has now tied the message to its type")
}
