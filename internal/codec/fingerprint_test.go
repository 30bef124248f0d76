package codec

import (
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
)

func shapeOf[T any]() uint64 { return Shape(reflect.TypeFor[T]()) }

// Each block declares its own types, as another release would.
func TestShapeChangesWithAnythingThatACodecCouldSee(t *testing.T) {
	type money struct{ cents int } //nolint:unused // only its structure matters
	type Product struct {
		Name  string
		price money //nolint:unused // likewise
	}
	first := shapeOf[Product]()
	{
		type Product struct {
			Name  string
			price money //nolint:unused // likewise
		}
		assert.Equal(t, first, shapeOf[Product]())
	}
	{
		type Product struct {
			Name  string `json:"title"`
			price money  //nolint:unused // likewise
		}
		assert.NotEqual(t, first, shapeOf[Product](), "a tag")
	}
	{
		type money struct{ euros int } //nolint:unused // likewise
		type Product struct {
			Name  string
			price money //nolint:unused // likewise
		}
		assert.NotEqual(t, first, shapeOf[Product](), "an unexported field")
	}
}

// Shapes are stored data.
func TestShapeIsTheHashOfThisText(t *testing.T) {
	type Node struct {
		Next *Node       `json:"next"`
		mu   *sync.Mutex //nolint:unused // only its structure matters
		at   time.Time   //nolint:unused // likewise
		n    int         //nolint:unused // likewise
	}
	want := `shape Node={Next *#0 "json:\"next\"";mu *Mutex={};at time.Time;n int;}`
	assert.Equal(t, xxhash.Sum64String(want), shapeOf[Node]())
}
